//! Runs an operator's logic over its state, in an app or in memory, keeping the rules for
//! watermarks, barriers and failures on its behalf.

mod both;
mod clock;
mod scope;
mod spec;
mod stage;

use std::sync::Arc;

pub(crate) use both::{Both, Side, Sides};
pub(crate) use clock::Clock;
use millstream_core::host::{Build, Chain, Node, Upstream};
use millstream_core::{Error, ErrorKind, Flow, Sink};
pub(crate) use scope::Scope;
pub(crate) use spec::{Layout, StoreSpec, Turn};
pub(crate) use stage::stored_watermark;

use crate::state::State;
use crate::task::TaskHost;

/// What one stateful operator does.
///
/// When `on_element` fails, the element may be skipped, so it must then have changed nothing: call
/// users' code first, and write afterwards. Its outputs are taken back for it.
#[allow(unused_variables)]
pub(crate) trait Logic: Send + 'static {
    type In: Send + 'static;
    type Out: Send + 'static;

    /// Whether, in an app, it may hold its outputs back until `flush`, and emit only the latest.
    const COALESCES: bool = false;

    fn on_element(&mut self, element: Self::In, scope: &mut Scope<Self::Out>) -> Result<(), Error>;

    /// Whether time has brought work. It is asked when time moves, or the scope asks for attention.
    fn is_due(&mut self, scope: &Scope<Self::Out>) -> Result<bool, Error> {
        Ok(false)
    }

    /// Does a little of that work, and gives how many entries it touched. It must get on even if
    /// it fails.
    fn on_due(&mut self, scope: &mut Scope<Self::Out>) -> Result<usize, Error> {
        Ok(0)
    }

    /// When, by the clock, there will be work.
    fn next_alarm(&mut self, state: &State) -> Result<Option<i64>, Error> {
        Ok(None)
    }

    /// Writes what it has cached to the state.
    fn flush(&mut self, scope: &mut Scope<Self::Out>) -> Result<(), Error> {
        Ok(())
    }

    /// The memory that `flush` would free.
    fn changed_bytes(&self) -> usize {
        0
    }

    /// How far behind the watermark its outputs can be without being late.
    fn hold_back(&self) -> i64 {
        0
    }

    /// How long after its end a window stays open, which an upgrade may change.
    fn grace(&self) -> i64 {
        0
    }
}

/// The node of an operator with one input.
pub(crate) fn node<L: Logic>(
    operator: &'static str,
    spec: StoreSpec,
    logic: impl Fn() -> L + Send + Sync + 'static,
) -> Node {
    node_fed_by(operator, spec, logic, |build| build.input())
}

/// The node of an operator with two inputs.
pub(crate) fn pair_node<A: Send + 'static, B: Send + 'static, L: Logic<In = Side<A, B>>>(
    operator: &'static str,
    spec: StoreSpec,
    sides: Sides,
    logic: impl Fn() -> L + Send + Sync + 'static,
) -> Node {
    let spec = StoreSpec { second_input: Some(sides), ..spec };
    node_fed_by(operator, spec, logic, move |build| {
        Upstream::new(Both::new(build.input(), build.input(), sides))
    })
}

fn node_fed_by<L: Logic>(
    operator: &'static str,
    spec: StoreSpec,
    logic: impl Fn() -> L + Send + Sync + 'static,
    input: impl Fn(&mut Build<'_>) -> Upstream<L::In> + Send + Sync + 'static,
) -> Node {
    let name = spec.name.clone();
    let node = Node::new(operator, move |build| {
        let task = keeper_of_state(build)?;
        let engine = stage::Engine::new(input(build), logic(), &name, task, build.guard())?;
        build.output(engine);
        Ok(())
    });
    node.with_extension(Arc::new(spec))
}

/// The task that keeps the state of the node being built, or `None` if memory does.
pub(crate) fn keeper_of_state(build: &Build<'_>) -> Result<Option<Arc<TaskHost>>, Error> {
    match (build.place(), build.run().host()) {
        (Some(_), None) if build.run().is_durable() => {
            let problem = "its state would be lost in a crash; run this pipeline in an `App`";
            Err(Error::new(ErrorKind::Invalid, problem))
        }
        // A substream ends before the next barrier, and its state with it.
        (place, task) => Ok(place.and(task)),
    }
}

/// Follows an operator that emits `Result<T, L>`: its late elements go to `sink`, and the rest
/// downstream.
pub(crate) fn divert_late<T: Send + 'static, L: Send + 'static, C: Chain>(
    mut chain: C,
    sink: Option<Sink<L>>,
) -> C::With<T> {
    let mut flow = Flow::<Result<T, L>, _>::new();
    if let Some(sink) = sink {
        let late = unlisted(Flow::new().filter_map(Result::err)).to(sink);
        flow = flow.divert_to(late, Result::is_err);
    }
    chain.fragment().append(unlisted(flow.filter_map(Result::ok)).fragment().clone());
    chain.retype()
}

/// Leaves the operator just added out of diagrams.
pub(crate) fn unlisted<C: Chain>(mut chain: C) -> C {
    let graph = &mut chain.fragment().graph;
    graph.change(graph.nodes().len() - 1, Node::unlisted);
    chain
}
