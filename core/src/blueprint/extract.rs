//! How a blueprint's typed handle or result is read from what its nodes left.

use std::any::Any;
use std::sync::Arc;

/// One node's handle or result.
pub(crate) type Slot = Option<Box<dyn Any + Send>>;

type Reader<V> = dyn Fn(&mut [Slot]) -> V + Send + Sync;

/// Reads a `V` from a run's slots, of which there is one for each node.
pub(crate) struct Extract<V> {
    base: usize,
    reader: Arc<Reader<V>>,
}

impl Extract<()> {
    pub(crate) fn unit() -> Self {
        Self::new(|_| ())
    }
}

impl<V: 'static> Extract<V> {
    pub(crate) fn new(reader: impl Fn(&mut [Slot]) -> V + Send + Sync + 'static) -> Self {
        Self { base: 0, reader: Arc::new(reader) }
    }

    /// The value that `node` left.
    pub(crate) fn of(node: usize) -> Self {
        Self::new(move |slots| {
            let value = slots[node].take().expect("a node leaves the value its blueprint names");
            *value.downcast().expect("blueprints are typed")
        })
    }

    /// The same value, after its graph was appended to another at `base`.
    pub(crate) fn moved(self, base: usize) -> Self {
        Self { base: self.base + base, ..self }
    }

    pub(crate) fn read(&self, slots: &mut [Slot]) -> V {
        (self.reader)(&mut slots[self.base..])
    }

    pub(crate) fn map<W: 'static>(self, f: impl Fn(V) -> W + Send + Sync + 'static) -> Extract<W> {
        Extract::new(move |slots| f(self.read(slots)))
    }

    pub(crate) fn combine<W: 'static, X: 'static>(
        self,
        other: Extract<W>,
        f: impl Fn(V, W) -> X + Send + Sync + 'static,
    ) -> Extract<X> {
        Extract::new(move |slots| f(self.read(slots), other.read(slots)))
    }
}

impl<V> Clone for Extract<V> {
    fn clone(&self) -> Self {
        Self { base: self.base, reader: self.reader.clone() }
    }
}
