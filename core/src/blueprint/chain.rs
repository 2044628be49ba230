//! What `Source` and `Flow` have in common: an open end to add operators to.

use super::{Flow, Graph, Node, Port};
use crate::Supervision;

/// A graph with one open output.
#[derive(Clone)]
pub struct Fragment {
    /// The nodes so far.
    pub graph: Graph,
    /// Where the next operator attaches.
    pub outlet: Port,
}

impl Fragment {
    /// Attaches a node with one input, giving its index.
    pub fn push(&mut self, node: Node) -> usize {
        let index = self.graph.push(node, vec![self.outlet]);
        self.outlet = Port::of(index);
        index
    }

    /// Attaches a node whose inputs are the outlet and then `sources`.
    pub fn join(&mut self, sources: impl IntoIterator<Item = Fragment>, node: Node) {
        let mut inputs = vec![self.outlet];
        for source in sources {
            let base = self.graph.append(source.graph, Port::Inlet);
            inputs.push(source.outlet.moved(base, Port::Inlet));
        }
        self.outlet = Port::of(self.graph.push(node, inputs));
    }

    /// The index of the last operator that the user wrote, if there is one.
    pub fn last_operator(&self) -> Option<usize> {
        match self.graph.listed_feeder(self.outlet) {
            Port::Output { node, .. } => Some(node),
            Port::Inlet => None,
        }
    }

    /// Attaches a flow, giving the index of its first node.
    pub fn append(&mut self, flow: Fragment) -> usize {
        let base = self.graph.append(flow.graph, self.outlet);
        self.outlet = flow.outlet.moved(base, self.outlet);
        base
    }
}

/// A `Source` or a `Flow`, for code that takes either. Only they implement it.
pub trait Chain: Sized {
    /// What it emits.
    type Item: Send + 'static;
    /// The same kind of blueprint, emitting `U`.
    type With<U: Send + 'static>: Chain<Item = U>;

    /// The graph behind it.
    #[doc(hidden)]
    fn fragment(&mut self) -> &mut Fragment;

    /// Declares that the fragment now emits `U`.
    #[doc(hidden)]
    fn retype<U: Send + 'static>(self) -> Self::With<U>;

    /// Attaches a node that takes `Self::Item` and emits `U`.
    #[doc(hidden)]
    fn then<U: Send + 'static>(mut self, node: Node) -> Self::With<U> {
        self.fragment().push(node);
        self.retype()
    }

    /// Presents the operator just added as a part of `operator`, which is what the user wrote.
    #[doc(hidden)]
    fn part_of(mut self, operator: &'static str) -> Self {
        self.fragment().graph.rename_last(operator);
        self
    }
}

/// Defines methods on both `Source<T, M>` and `Flow<In, T, M>`.
///
/// Inside, `Out![U]` is the same kind of blueprint emitting `U`, and `Out![U, H]` also has the
/// handle `H`. Call it with parentheses, or rustfmt skips the contents.
macro_rules! operators {
    ($($methods:tt)*) => {
        const _: () = {
            #[allow(unused_macros)]
            macro_rules! Out {
                ($item:ty) => { $crate::Source<$item, M> };
                ($item:ty, $handle:ty) => { $crate::Source<$item, $handle> };
            }
            impl<T: Send + 'static, M: Send + 'static> $crate::Source<T, M> {
                $($methods)*
            }
        };
        const _: () = {
            #[allow(unused_macros)]
            macro_rules! Out {
                ($item:ty) => { $crate::Flow<In, $item, M> };
                ($item:ty, $handle:ty) => { $crate::Flow<In, $item, $handle> };
            }
            impl<In: Send + 'static, T: Send + 'static, M: Send + 'static> $crate::Flow<In, T, M> {
                $($methods)*
            }
        };
    };
}

operators!(
    /// Sends the elements through `flow`, keeping this blueprint's handle.
    ///
    /// ```
    /// # use millstream_core::{Flow, Sink, Source};
    /// # #[tokio::main] async fn main() -> Result<(), millstream_core::Error> {
    /// let double = Flow::new().map(|n: u32| n * 2);
    /// let numbers = Source::from_iter([1, 2]).via(double.clone()).via(double);
    /// assert_eq!(numbers.run_with(Sink::collect()).await?, [4, 8]);
    /// # Ok(()) }
    /// ```
    pub fn via<U: Send + 'static, H>(mut self, flow: Flow<T, U, H>) -> Out![U] {
        self.fragment.append(flow.fragment);
        self.retype()
    }

    /// Like [`via`](Self::via), making one handle from this blueprint's and the flow's.
    ///
    /// ```
    /// # use millstream_core::*;
    /// # testkit::run(async {
    /// let queued = Source::queue(8, Overflow::Backpressure);
    /// let both = queued.via_with(Flow::new().kill_switch(), |queue, switch| (queue, switch));
    /// let ((queue, switch), running) = both.to(Sink::ignore()).start()?;
    /// assert!(queue.offer(1).await.is_accepted());
    /// switch.shutdown();
    /// running.await
    /// # }).unwrap();
    /// ```
    pub fn via_with<U: Send + 'static, H: Send + 'static, N: Send + 'static>(
        mut self,
        flow: Flow<T, U, H>,
        combine: impl Fn(M, H) -> N + Send + Sync + 'static,
    ) -> Out![U, N] {
        let base = self.fragment.append(flow.fragment);
        let handle = self.handle.combine(flow.handle.moved(base), combine);
        <Out![U, N]>::assemble(self.fragment, handle)
    }

    /// Changes the handle that [`Pipeline::start`](crate::Pipeline::start) gives.
    ///
    /// ```
    /// # use millstream_core::*;
    /// # testkit::run(async {
    /// let endless = Source::repeat(1).kill_switch().map_handle(|switch| move || switch.shutdown());
    /// let (stop, running) = endless.to(Sink::ignore()).start()?;
    /// stop();
    /// running.await
    /// # }).unwrap();
    /// ```
    pub fn map_handle<N: Send + 'static>(
        self,
        f: impl Fn(M) -> N + Send + Sync + 'static,
    ) -> Out![T, N] {
        <Out![T, N]>::assemble(self.fragment, self.handle.map(f))
    }

    /// Names every stage so far that has no name yet. Errors and diagrams quote it, and the
    /// stages run in a `tracing` span at the debug level, which costs nothing while that is off.
    ///
    /// ```
    /// # use millstream_core::{Sink, Source};
    /// # #[tokio::main] async fn main() {
    /// let ages = Source::from_iter(["x"]).try_map(|text| Ok(text.parse::<u8>()?)).named("ages");
    /// let error = ages.run_with(Sink::ignore()).await.unwrap_err();
    /// assert_eq!(error.to_string(), "in ages (try_map): invalid digit found in string");
    /// # }
    /// ```
    pub fn named(mut self, name: &str) -> Self {
        self.fragment.graph.name_unnamed(name);
        self
    }

    /// Says what happens when a closure fails or panics on an element, for every stage so far
    /// that has not been told yet.
    ///
    /// ```
    /// # use millstream_core::{Sink, Source, Supervision};
    /// # #[tokio::main] async fn main() -> Result<(), millstream_core::Error> {
    /// let numbers = Source::from_iter(["1", "x", "3"])
    ///     .try_map(|text| Ok(text.parse::<u8>()?))
    ///     .supervise(Supervision::Resume);
    /// assert_eq!(numbers.run_with(Sink::collect()).await?, [1, 3]);
    /// # Ok(()) }
    /// ```
    pub fn supervise(mut self, supervision: Supervision) -> Self {
        self.fragment.graph.supervise_unsupervised(supervision);
        self
    }
);
