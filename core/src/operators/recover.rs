//! Operators that act on a failure from upstream.

use std::sync::Arc;

use crate::blueprint::{Chain, Fragment, Node};
use crate::runtime::{Cx, Event, Guard, Stage, Upstream};
use crate::{BoxError, Error, Source};

/// Why nothing may carry on past a failure in a pipeline that commits offsets.
pub(super) const LOSES_ELEMENTS: &str = "a failure loses elements, which would then be committed; \
    use `retry_with_backoff` or `supervise`, or run the pipeline again from its last commit";

operators!(
    /// Replaces a failure from upstream with `f` of it.
    ///
    /// - **Barrier:** passes.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let loading = Source::<u8>::failed("no luck").map_error(|error| Error::new(ErrorKind::Unavailable, error));
    /// assert_eq!(testkit::try_collect(loading).unwrap_err().kind(), ErrorKind::Unavailable);
    /// ```
    pub fn map_error<E: Into<BoxError>>(
        self,
        f: impl Fn(Error) -> E + Send + Sync + 'static,
    ) -> Self {
        self.then(on_failure::<T>("map_error", 1, move |error| Err(f(error).into().into())))
    }

    /// On a failure for which `f` gives an element, emits that and completes. Elements that were
    /// held upstream are lost.
    ///
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let numbers = Source::from_iter(["1", "x", "3"]).try_map(|text| Ok(text.parse::<i8>()?));
    /// assert_eq!(testkit::collect(numbers.recover(|_| Some(-1))), [1, -1]);
    /// ```
    pub fn recover(self, f: impl Fn(&Error) -> Option<T> + Send + Sync + 'static) -> Self {
        let last = move |error| {
            let element = f(&error).ok_or(error)?;
            Ok(Source::try_from_future(std::future::ready(Ok(element))).fragment)
        };
        self.then(on_failure::<T>("recover", 1, last).refused_when_durable(LOSES_ELEMENTS))
    }

    /// On a failure for which `f` gives a source, carries on with that source, up to `retries`
    /// times.
    ///
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let cached = Source::failed("offline").recover_with_retries(1, |_| Some(Source::from_iter(1..=2)));
    /// assert_eq!(testkit::collect(cached), [1, 2]);
    /// ```
    pub fn recover_with_retries<H>(
        self,
        retries: u32,
        f: impl Fn(&Error) -> Option<Source<T, H>> + Send + Sync + 'static,
    ) -> Self {
        let next = move |error| Ok(f(&error).ok_or(error)?.fragment);
        let node = on_failure::<T>("recover_with_retries", retries, next);
        self.then(node.refused_when_durable(LOSES_ELEMENTS))
    }
);

/// Gives the source to carry on with, or the failure to pass on.
type Handler = dyn Fn(Error) -> Result<Fragment, Error> + Send + Sync;

fn on_failure<T: 'static>(
    operator: &'static str,
    times: u32,
    handler: impl Fn(Error) -> Result<Fragment, Error> + Send + Sync + 'static,
) -> Node {
    let handler: Arc<Handler> = Arc::new(handler);
    Node::new(operator, move |build| {
        let (upstream, guard) = (build.input_with_side_sinks(), build.guard());
        build.output(OnFailure::<T> { upstream, handler: handler.clone(), times, guard });
        Ok(())
    })
    .handles_failures()
}

struct OnFailure<T> {
    upstream: Upstream<T>,
    handler: Arc<Handler>,
    times: u32,
    guard: Guard,
}

impl<T: 'static> OnFailure<T> {
    fn handle(&mut self, error: Error, cx: &mut Cx) -> Result<(), Error> {
        if self.times == 0 {
            return Err(error);
        }
        self.times -= 1;
        let source = self.guard.call(cx, || (self.handler)(error))??;
        self.upstream.cancel();
        self.upstream = cx.start_source(&source)?;
        cx.pull_again();
        Ok(())
    }
}

impl<T: 'static> Stage for OnFailure<T> {
    type Out = T;

    fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        loop {
            match self.upstream.pull(cx) {
                Event::Failed(error) => or_fail!(self.handle(error, cx)),
                event => return event,
            }
            if !cx.spend() {
                return Event::Pending;
            }
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.upstream.progress(cx).or_else(|error| self.handle(error, cx))
    }
}
