//! Operators that report what passes, and how it ends.

use std::fmt::Debug;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::channel::oneshot;

use crate::Error;
use crate::blueprint::{Chain, Extract, Node};
use crate::bridges::pipe::interruption;
use crate::runtime::{Build, Cx, Event, Run, Stage, Upstream};

/// A future of how a stream ended at one point: `Ok` if it completed or downstream had enough, and
/// otherwise its failure. Dropping it does nothing.
#[derive(Debug)]
pub struct Termination(oneshot::Receiver<Result<(), Error>>);

impl Future for Termination {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(task).map(|end| end.unwrap_or_else(|_| Err(interruption(None))))
    }
}

operators!(
    /// Gives each run a [`Termination`] as its handle, in place of the handle so far.
    ///
    /// - **Barrier:** passes.
    ///
    /// ```
    /// # use millstream_core::*;
    /// # testkit::run(async {
    /// let watched = Source::<u8>::failed("no luck").watch_termination().recover(|_| Some(0));
    /// let (termination, running) = watched.to(Sink::ignore()).start().unwrap();
    /// assert!(running.await.is_ok() && termination.await.is_err());
    /// # });
    /// ```
    pub fn watch_termination(mut self) -> Out![T, Termination] {
        let node = self.fragment.push(Node::new("watch_termination", |build| {
            let (sender, receiver) = oneshot::channel();
            watch(build, |_: &T| {}, move |end| drop(sender.send(end)));
            build.handle(Termination(receiver));
            Ok(())
        }));
        <Out![T, Termination]>::assemble(self.fragment, Extract::of(node))
    }

    /// Logs each element and the end of the stream through `tracing`, at the debug level, and a
    /// failure as an error.
    ///
    /// - **Barrier:** passes.
    ///
    /// ```
    /// # use millstream_core::*;
    /// assert_eq!(testkit::collect(Source::single(1).log("numbers")), [1]);
    /// ```
    pub fn log(self, name: &str) -> Self
    where
        T: Debug,
    {
        let name: Arc<str> = name.into();
        self.then(Node::new("log", move |build| {
            let (name, at_end) = (name.clone(), name.clone());
            let log_element = move |element: &T| tracing::debug!("{name}: {element:?}");
            watch(build, log_element, move |end| match end {
                Ok(()) => tracing::debug!("{at_end}: finished"),
                Err(error) => tracing::error!("{at_end}: failed: {error:#}"),
            });
            Ok(())
        }))
    }
);

fn watch<T: 'static>(
    build: &mut Build<'_>,
    on_element: impl Fn(&T) + Send + 'static,
    on_end: impl FnOnce(Result<(), Error>) + Send + 'static,
) {
    let ending = Ending { report: Some(Box::new(on_end)), run: build.run().clone() };
    let stage = Watched { upstream: build.input(), on_element, ending };
    build.output(stage);
}

type Report = dyn FnOnce(Result<(), Error>) + Send;

struct Ending {
    report: Option<Box<Report>>,
    run: Arc<Run>,
}

impl Ending {
    fn report(&mut self, end: Result<(), Error>) {
        if let Some(report) = self.report.take() {
            report(end);
        }
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        self.report(self.run.outcome());
    }
}

struct Watched<T, F> {
    upstream: Upstream<T>,
    on_element: F,
    ending: Ending,
}

impl<T: 'static, F: Fn(&T) + Send + 'static> Stage for Watched<T, F> {
    type Out = T;

    fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        let event = self.upstream.pull(cx);
        match &event {
            Event::Element(element) => (self.on_element)(element),
            Event::Done => self.ending.report(Ok(())),
            Event::Failed(error) => self.ending.report(Err(error.clone())),
            _ => {}
        }
        event
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.upstream.progress(cx).inspect_err(|error| self.ending.report(Err(error.clone())))
    }
}
