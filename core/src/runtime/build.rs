//! Materialization: turns a graph's nodes into stages, island by island.

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use futures::task::AtomicWaker;
use tracing::Span;

use super::backpressure::{Backpressure, Timed};
use super::guard::Oversight;
use super::island::{Parts, SinkEnd, SinkPlace, Terminal};
use super::side_sinks::SideSinks;
use super::{
    BarrierInjector, Cx, Event, Guard, Junction, JunctionId, Keeper, Run, Stage, Supervised,
    Upstream,
};
use crate::blueprint::{Fragment, Graph, Owner, Port, Slot};
use crate::{Error, Supervision};

/// An `Upstream<T>` whose `T` only the nodes on either side know.
type AnyUpstream = Box<dyn Any + Send>;

/// What a node's factory works with.
pub struct Build<'a> {
    graph: &'a Graph,
    run: &'a Arc<Run>,
    guard: Guard,
    span: Span,
    node: usize,
    in_substream: bool,
    inputs: std::vec::IntoIter<AnyUpstream>,
    outputs: Vec<AnyUpstream>,
    handle: Slot,
    islands: &'a mut BTreeMap<usize, Parts>,
    island: usize,
    /// Differs from `island` only for an async boundary.
    input_island: usize,
    /// For a side sink with an owner: where it reports, and whether it is waited for.
    reports_to: Option<(Arc<SideSinks>, bool)>,
    /// For their owner: the side sinks.
    side_sinks: Option<Arc<SideSinks>>,
}

impl Build<'_> {
    /// The run being built.
    pub fn run(&self) -> &Arc<Run> {
        self.run
    }

    /// Whether commit barriers pass this node. None enter a substream.
    pub(crate) fn carries_barriers(&self) -> bool {
        self.run.is_durable() && !self.in_substream
    }

    /// What tells a source of offsets when to emit a barrier, and when to stop.
    pub fn barrier_injector(&self) -> BarrierInjector {
        BarrierInjector::new(self.carries_barriers().then_some(self.node))
    }

    /// Has the sources before this node emit only barriers once `thrown` is set.
    pub(crate) fn stop_sources_when(&self, thrown: &Arc<AtomicBool>) {
        for source in self.graph.sources_of(self.node) {
            self.run.barriers().stop_source_when(source, thrown.clone());
        }
    }

    /// The stage's identity.
    pub fn guard(&self) -> Guard {
        self.guard.clone()
    }

    /// The node's index in its graph, unless that is a substream.
    pub fn place(&self) -> Option<usize> {
        (!self.in_substream).then_some(self.node)
    }

    /// What keeps the node's state, if it was given a name to keep it under.
    pub(crate) fn keeper(&self) -> Result<Option<Box<dyn Keeper>>, Error> {
        self.graph.nodes()[self.node].node().keeper.as_ref().map_or(Ok(None), |make| make(self))
    }

    pub(crate) fn has_input(&self) -> bool {
        self.inputs.len() > 0
    }

    /// Takes the node's next input.
    pub fn input<T: 'static>(&mut self) -> Upstream<T> {
        let input = self.inputs.next().expect("a node takes no more inputs than it was given");
        *input.downcast().expect("blueprints are typed")
    }

    /// Takes the input of a node that handles failures. It also fails when a side sink does.
    pub(crate) fn input_with_side_sinks<T: 'static>(&mut self) -> Upstream<T> {
        let input = self.input();
        with_side_sinks(input, self.side_sinks.take())
    }

    /// Supplies the node's next output.
    pub fn output(&mut self, stage: impl Stage) {
        self.forward(Upstream::new(stage));
    }

    /// Supplies the node's next output from an input, adding no stage.
    pub fn forward<T: 'static>(&mut self, input: Upstream<T>) {
        let mut output = self.traced(input);
        let is_shown = !self.in_substream && self.graph.nodes()[self.node].is_drawn();
        if let Some(host) = self.run.host::<Backpressure>().filter(|_| is_shown) {
            output =
                Upstream::new(Timed::new(output, host.stopwatch(self.node, self.guard.label())));
        }
        self.outputs.push(Box::new(output));
    }

    /// Supplies the handle that the user gets when the stream starts.
    pub fn handle(&mut self, handle: impl Any + Send) {
        self.handle = Some(Box::new(handle));
    }

    /// Ends the chain in `sink`, which emits its result, if it has one, and then completes.
    /// It forwards a barrier once everything before it has taken effect.
    pub fn sink(&mut self, sink: impl Stage<Out: Send>) {
        let place = (!self.in_substream)
            .then(|| SinkPlace { node: self.node, barrier_slot: self.run.barriers().add_sink() });
        let end = SinkEnd { sink: self.traced(Upstream::new(sink)), place };
        let end: Box<dyn Terminal> = match self.reports_to.take() {
            Some((sinks, is_awaited)) => Box::new(sinks.adopt(end, is_awaited)),
            None => Box::new(end),
        };
        self.parts(self.island).new_terminals.push(end);
    }

    /// Ends the input's island in `sender`, which hands events on to this node's output.
    pub fn send_across(&mut self, sender: impl Stage<Out = ()>) {
        let end = SinkEnd { sink: Upstream::new(sender), place: None };
        self.parts(self.input_island).new_terminals.push(Box::new(end));
    }

    pub(crate) fn junction<J: Junction>(&mut self, junction: J) -> JunctionId<J> {
        self.parts(self.island).junctions.insert(junction)
    }

    /// Wakes the node's island from places that have no context, such as `Drop`.
    pub(crate) fn island_waker(&mut self) -> Arc<AtomicWaker> {
        self.parts(self.island).wake.clone()
    }

    /// The same, for the island on the input's side of a boundary.
    pub(crate) fn input_island_waker(&mut self) -> Arc<AtomicWaker> {
        self.parts(self.input_island).wake.clone()
    }

    /// Adds no stage unless a subscriber wants the span, or the node has dead letters.
    fn traced<T: 'static>(&self, stage: Upstream<T>) -> Upstream<T> {
        let stage = self.guard.counting(stage);
        if self.span.is_disabled() {
            stage
        } else {
            Upstream::new(Traced(stage, self.span.clone()))
        }
    }

    fn parts(&mut self, island: usize) -> &mut Parts {
        self.islands.entry(island).or_default()
    }
}

fn with_side_sinks<T: 'static>(input: Upstream<T>, sinks: Option<Arc<SideSinks>>) -> Upstream<T> {
    match sinks {
        Some(sinks) => sinks.beside(input),
        None => input,
    }
}

struct Traced<T>(Upstream<T>, Span);

impl<T: 'static> Stage for Traced<T> {
    type Out = T;

    fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        self.1.in_scope(|| self.0.pull(cx))
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.1.in_scope(|| self.0.progress(cx))
    }
}

/// One graph on its way to becoming stages.
struct Assembly<'a> {
    graph: &'a Graph,
    run: &'a Arc<Run>,
    in_substream: bool,
    /// Each node's island. The entry after the last node is the island of the inlet.
    island_of: Vec<usize>,
    islands: BTreeMap<usize, Parts>,
    /// Outputs that no node has taken yet. Dropping one cancels it.
    loose: HashMap<Port, AnyUpstream>,
    /// The owner of each side sink, and the sinks built so far for each owner.
    owners: HashMap<usize, Owner>,
    side_sinks: BTreeMap<usize, Arc<SideSinks>>,
}

impl<'a> Assembly<'a> {
    /// A substream has an `outlet`, which shares an island with its inlet.
    fn new(graph: &'a Graph, run: &'a Arc<Run>, outlet: Option<Port>) -> Result<Self, Error> {
        graph.check_arguments()?;
        if outlet.is_some() {
            graph.check_substream()?;
        }
        if run.is_durable() {
            graph.check_durable(outlet.is_some())?;
        }
        let island_of = graph.groups(|node| node.is_boundary(), outlet);
        let (in_substream, owners) = (outlet.is_some(), graph.owners(outlet));
        let (islands, loose, side_sinks) = Default::default();
        Ok(Self { graph, run, in_substream, island_of, islands, loose, owners, side_sinks })
    }

    fn side_sinks_of(&mut self, owner: usize) -> Arc<SideSinks> {
        let island = self.islands.entry(self.island_of[owner]).or_default();
        let sinks = || SideSinks::new(island.wake.clone(), self.run.clone());
        self.side_sinks.entry(owner).or_insert_with(sinks).clone()
    }

    fn build_nodes(&mut self) -> Result<Vec<Slot>, Error> {
        (0..self.graph.nodes().len()).map(|node| self.build_node(node)).collect()
    }

    fn build_node(&mut self, node: usize) -> Result<Slot, Error> {
        let placed = &self.graph.nodes()[node];
        let take = |port| self.loose.remove(port).expect("an output feeds one input");
        let inputs: Vec<_> = placed.inputs().iter().map(take).collect();
        let feeder = placed.inputs().first().map_or(node, |&port| self.graph.feeder(port));
        let owner = self.owners.get(&node).copied();
        let may_set_aside =
            placed.supervision() == Supervision::DeadLetter || placed.node().rejects;
        let oversight = self.run.host::<Supervised>().map(|host| Oversight {
            supervisor: host.0.clone(),
            passed: (may_set_aside && !self.in_substream).then(AtomicU64::default),
        });
        let mut build = Build {
            reports_to: owner.map(|owner| (self.side_sinks_of(owner.node), owner.awaits)),
            side_sinks: self.side_sinks.remove(&node),
            graph: self.graph,
            run: self.run,
            guard: Guard::new(placed.label().into(), placed.supervision(), oversight),
            span: placed.span(),
            node,
            in_substream: self.in_substream,
            inputs: inputs.into_iter(),
            outputs: Vec::new(),
            handle: None,
            islands: &mut self.islands,
            island: self.island_of[node],
            input_island: self.island_of[feeder],
        };
        catch_unwind(AssertUnwindSafe(|| placed.node().build(&mut build)))
            .unwrap_or_else(|panic| Err(Error::from_panic(panic)))
            .map_err(|error| build.guard.blame(error))?;
        for (output, stage) in build.outputs.into_iter().enumerate() {
            self.loose.insert(Port::Output { node, output }, stage);
        }
        Ok(build.handle)
    }

    fn spawn_islands(self) {
        drop(self.loose);
        let islands = self.islands.into_values().filter(|parts| !parts.new_terminals.is_empty());
        islands.for_each(|parts| self.run.spawn(parts));
    }
}

/// Builds and starts a closed graph, giving each node's handle.
pub(super) fn materialize(graph: &Graph, run: &Arc<Run>) -> Result<Vec<Slot>, Error> {
    let mut assembly = Assembly::new(graph, run, None)?;
    let handles = assembly.build_nodes()?;
    assembly.spawn_islands();
    Ok(handles)
}

impl Cx {
    /// Starts a source inside this island, for the calling stage to pull.
    pub fn start_source<T: 'static>(&mut self, source: &Fragment) -> Result<Upstream<T>, Error> {
        self.start_flow(source, Upstream::<()>::finished())
    }

    /// Has the island drive `sink` from now on, whatever becomes of the calling stage.
    pub(crate) fn drive_aside(&mut self, sink: impl Stage<Out = ()>) {
        self.parts.new_terminals.push(Box::new(SinkEnd { sink: Upstream::new(sink), place: None }));
    }

    /// Starts a flow inside this island, fed by `input`, for the calling stage to pull. The
    /// failures of its sinks come to that stage too.
    pub fn start_flow<In: 'static, Out: 'static>(
        &mut self,
        flow: &Fragment,
        input: Upstream<In>,
    ) -> Result<Upstream<Out>, Error> {
        let mut assembly = Assembly::new(&flow.graph, &self.run, Some(flow.outlet))?;
        let here = assembly.island_of[flow.graph.feeder(Port::Inlet)];
        assembly.loose.insert(Port::Inlet, Box::new(input));
        assembly.islands.insert(here, std::mem::take(&mut self.parts));
        let built = assembly.build_nodes();
        self.parts = assembly.islands.remove(&here).expect("inserted above");
        built?;
        let outlet = assembly.loose.remove(&flow.outlet).expect("a fragment's outlet is open");
        let side_sinks = assembly.side_sinks.remove(&flow.graph.nodes().len());
        assembly.spawn_islands();
        Ok(with_side_sinks(*outlet.downcast().expect("blueprints are typed"), side_sinks))
    }
}
