//! A source over something that blocks.

use std::sync::Arc;

use futures::stream;
use parking_lot::Mutex;

use crate::blueprint::{Node, source_from_node};
use crate::bridges::Polled;
use crate::bridges::pipe::interruption;
use crate::runtime::Run;
use crate::{BoxError, Error, Source};

impl<T: Send + 'static> Source<T> {
    /// Emits what `read` gets from a resource, until it gives `None`. All three closures run on
    /// tokio's blocking threads, so they may block.
    ///
    /// Each run calls `open` on first demand, and then `close` however it ends. Its result waits
    /// for that, and so for a `read` that has begun.
    ///
    /// - **Barrier:** refused as the input of a durable pipeline.
    ///
    /// ```
    /// # use {millstream_core::*, std::io::{BufRead, Cursor}};
    /// let lines = Source::unfold_resource(
    ///     || Ok(Cursor::new("a\nb").lines()),
    ///     |lines| Ok(lines.next().transpose()?),
    ///     |_| Ok(()),
    /// );
    /// assert_eq!(testkit::collect(lines), ["a", "b"]);
    /// ```
    pub fn unfold_resource<R: Send + 'static>(
        open: impl Fn() -> Result<R, BoxError> + Send + Sync + 'static,
        read: impl Fn(&mut R) -> Result<Option<T>, BoxError> + Send + Sync + 'static,
        close: impl Fn(R) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        let close: Arc<Close<R>> = Arc::new(close);
        let step = Arc::new(move |slot: &mut Slot<R>| {
            let resource = match &mut slot.resource {
                Some(resource) => resource,
                empty => empty.insert(open()?),
            };
            let element = read(resource)?;
            if element.is_none() {
                slot.close()?;
            }
            Ok::<_, BoxError>(element)
        });
        source_from_node(Node::source("unfold_resource", move |build| {
            let slot = Arc::new(Mutex::new(Slot { resource: None, close: close.clone() }));
            let (owner, step) =
                (Owner { slot: Some(slot), run: build.run().clone() }, step.clone());
            let elements = stream::try_unfold(owner, move |owner| {
                let (slot, step) = (owner.slot.clone(), step.clone());
                let reading = owner.run.spawn_blocking(move || slot.map(|s| step(&mut s.lock())));
                async move {
                    let element = reading.await.map_err(|stopped| {
                        stopped
                            .try_into_panic()
                            .map_or_else(|_| interruption(None), Error::from_panic)
                    })?;
                    Ok(element.transpose()?.flatten().map(|element| (element, owner)))
                }
            });
            Ok(Polled::new::<T>(elements, build.guard()))
        }))
    }
}

type Close<R> = dyn Fn(R) -> Result<(), BoxError> + Send + Sync;

/// Whichever blocking task lets go of it last closes the resource.
struct Slot<R> {
    resource: Option<R>,
    close: Arc<Close<R>>,
}

impl<R> Slot<R> {
    fn close(&mut self) -> Result<(), BoxError> {
        self.resource.take().map_or(Ok(()), &*self.close)
    }
}

impl<R> Drop for Slot<R> {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::warn!("could not close a resource after its stream stopped: {error}");
        }
    }
}

/// The stream's share of the slot, which it must not drop on its own thread.
struct Owner<R: Send + 'static> {
    slot: Option<Arc<Mutex<Slot<R>>>>,
    run: Arc<Run>,
}

impl<R: Send + 'static> Drop for Owner<R> {
    fn drop(&mut self) {
        let slot = self.slot.take();
        self.run.spawn_blocking(move || drop(slot));
    }
}
