//! Finds the stage that each side sink's failure goes to.
//!
//! A side sink is one whose result nobody reads, as in `also_to`. Its failure counts as one of the
//! stream beside it, and so belongs to the next stage there that acts on failures.

use std::collections::HashMap;

use super::{Fragment, Graph, Port};

/// The place in a stream that a side sink is beside.
#[derive(Clone, Copy)]
pub(super) struct Anchor {
    pub(super) port: Port,
    ends_with_stream: bool,
}

/// Who is told of a side sink's failure.
#[derive(Clone, Copy)]
pub(crate) struct Owner {
    /// A node that handles failures. The one after the last is whoever started a substream.
    pub(crate) node: usize,
    /// Whether the sink is sure to end once the owner's input has, so that it can be waited for.
    pub(crate) awaits: bool,
}

impl Fragment {
    /// Puts the sinks that were just added beside the outlet.
    pub(crate) fn anchor_sinks(&mut self, ends_with_stream: bool) {
        for placed in self.graph.nodes.iter_mut().filter(|placed| placed.node().is_sink) {
            placed.anchor.get_or_insert(Anchor { port: self.outlet, ends_with_stream });
        }
    }
}

impl Graph {
    /// The owner of each sink that has one. A substream has an `outlet`.
    pub(crate) fn owners(&self, outlet: Option<Port>) -> HashMap<usize, Owner> {
        let mut owners = HashMap::new();
        if self.nodes.iter().all(|placed| placed.anchor.is_none()) {
            return owners;
        }
        let starter = |awaits| outlet.map(|_| Owner { node: self.nodes.len(), awaits });
        // Where a failure goes from each port.
        let mut ways: HashMap<_, _> =
            outlet.map(|port| (port, starter(true))).into_iter().collect();
        for (node, placed) in self.nodes.iter().enumerate().rev() {
            let way = if placed.node().handles_failures {
                Some(Owner { node, awaits: true })
            } else if let Some(Anchor { port, ends_with_stream }) = placed.anchor {
                let owner = ways.get(&port).copied().flatten();
                let owner = owner.map(|it| Owner { awaits: it.awaits && ends_with_stream, ..it });
                owners.extend(owner.map(|owner| (node, owner)));
                owner
            } else {
                let outputs = (0..).map_while(|output| ways.get(&Port::Output { node, output }));
                outputs.copied().reduce(shared).flatten().or(starter(false))
            };
            ways.extend(placed.inputs().iter().map(|&port| (port, way)));
        }
        owners
    }
}

/// A stage on one branch alone cannot answer for a failure that goes down both.
fn shared(left: Option<Owner>, right: Option<Owner>) -> Option<Owner> {
    let (left, right) = left.zip(right).filter(|(left, right)| left.node == right.node)?;
    Some(Owner { awaits: left.awaits && right.awaits, ..left })
}
