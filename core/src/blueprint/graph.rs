//! The untyped graph behind every blueprint.

use std::collections::BTreeMap;
use std::sync::Arc;

use tracing::Span;

use super::Node;
use super::owners::Anchor;
use crate::{Error, ErrorKind, Supervision};

/// Where a node's input comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Port {
    /// From whatever the flow or sink is later attached to.
    Inlet,
    /// From an earlier node.
    Output {
        /// The node's index in the graph.
        node: usize,
        /// Which of its outputs.
        output: usize,
    },
}

impl Port {
    /// The first output of `node`.
    pub fn of(node: usize) -> Self {
        Port::Output { node, output: 0 }
    }

    /// This port after its graph was appended at `base`, fed by `inlet`.
    pub(crate) fn moved(self, base: usize, inlet: Port) -> Self {
        match self {
            Port::Inlet => inlet,
            Port::Output { node, output } => Port::Output { node: node + base, output },
        }
    }
}

/// A node at its place in a graph.
#[derive(Clone)]
pub struct Placed {
    node: Arc<Node>,
    inputs: Vec<Port>,
    name: Option<Arc<str>>,
    supervision: Option<Supervision>,
    pub(super) anchor: Option<Anchor>,
}

impl Placed {
    /// The operator.
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// Where its inputs come from.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// How errors refer to it.
    pub fn label(&self) -> String {
        match &self.name {
            Some(name) => format!("{name} ({})", self.node.operator()),
            None => self.node.operator().to_owned(),
        }
    }

    /// The span of a named stage.
    pub(crate) fn span(&self) -> Span {
        let operator = self.node.operator();
        let span = |name: &str| tracing::debug_span!("stage", name, operator);
        self.name.as_deref().map_or_else(Span::none, span)
    }

    /// What it does with a failed element.
    pub fn supervision(&self) -> Supervision {
        self.supervision.unwrap_or_default()
    }

    fn blame(&self, error: Error) -> Error {
        error.in_stage(&self.label().into())
    }
}

/// Nodes in an order where each comes after those that feed it.
#[derive(Clone, Default)]
pub struct Graph {
    pub(super) nodes: Vec<Placed>,
}

impl Graph {
    /// The nodes, inputs first.
    pub fn nodes(&self) -> &[Placed] {
        &self.nodes
    }

    /// Adds a node, giving its index.
    pub fn push(&mut self, node: Node, inputs: Vec<Port>) -> usize {
        self.nodes.push(Placed {
            node: Arc::new(node),
            inputs,
            name: None,
            supervision: None,
            anchor: None,
        });
        self.nodes.len() - 1
    }

    /// Adds all of `other`, feeding its inlet from `inlet`. Gives the index of its first node.
    pub fn append(&mut self, other: Graph, inlet: Port) -> usize {
        let base = self.nodes.len();
        self.nodes.extend(other.nodes.into_iter().map(|mut placed| {
            let anchor = placed.anchor.as_mut().map(|anchor| &mut anchor.port);
            placed.inputs.iter_mut().chain(anchor).for_each(|port| *port = port.moved(base, inlet));
            placed
        }));
        base
    }

    /// Presents an operator that was just added under the name of the one built from it.
    pub(crate) fn rename_last(&mut self, operator: &'static str) {
        let last = self.nodes.last_mut().and_then(|placed| Arc::get_mut(&mut placed.node));
        last.expect("a node just added is not shared").operator = operator;
    }

    /// Replaces the node at `index` with what `change` makes of it.
    pub fn change(&mut self, index: usize, change: impl FnOnce(Node) -> Node) {
        let node = &mut self.nodes[index].node;
        *node = Arc::new(change(Node::clone(node)));
    }

    pub(crate) fn name_unnamed(&mut self, name: &str) {
        let name: Arc<str> = name.into();
        for placed in &mut self.nodes {
            placed.name.get_or_insert_with(|| name.clone());
        }
    }

    pub(crate) fn supervise_unsupervised(&mut self, supervision: Supervision) {
        for placed in &mut self.nodes {
            placed.supervision.get_or_insert(supervision);
        }
    }

    pub(crate) fn commits_offsets(&self) -> bool {
        self.nodes.iter().any(|placed| placed.node.commits_offsets)
    }

    /// Fails if an operator was given an argument that makes no sense.
    pub fn check_arguments(&self) -> Result<(), Error> {
        let problem = |placed: &Placed| Some(placed.blame(placed.node.problem.clone()?));
        self.nodes.iter().find_map(problem).map_or(Ok(()), Err)
    }

    /// Fails if an operator cannot keep the barrier guarantee.
    ///
    /// A substream is drained before a barrier passes, so any source may feed it. Its side sinks
    /// would never see the barrier.
    pub fn check_durable(&self, is_substream: bool) -> Result<(), Error> {
        for placed in &self.nodes {
            let advice = match placed.node.refusal {
                _ if is_substream && placed.node.is_sink => {
                    "a sink inside a substream is outside the commit; attach it after the substream"
                }
                Some(advice) if !is_substream => advice,
                _ => continue,
            };
            let message = format!("this cannot run in a pipeline that commits offsets: {advice}");
            return Err(placed.blame(Error::new(ErrorKind::Invalid, message)));
        }
        Ok(())
    }

    /// Fails if a graph that is started inside another would commit offsets, since the barriers
    /// of the outer one say nothing about its elements.
    pub(crate) fn check_substream(&self) -> Result<(), Error> {
        let Some(placed) = self.nodes.iter().find(|placed| placed.node.commits_offsets) else {
            return Ok(());
        };
        let problem = "a source that commits offsets cannot run inside another stream; \
                       make it the pipeline's own source, and run the whole pipeline again to restart";
        Err(placed.blame(Error::new(ErrorKind::Invalid, problem)))
    }

    /// Feeds each node that has no input yet from the port that `feeder` gives for it.
    pub(super) fn connect(&mut self, mut feeder: impl FnMut(&Node) -> Option<Port>) {
        for placed in self.nodes.iter_mut().filter(|placed| placed.inputs.is_empty()) {
            placed.inputs.extend(feeder(&placed.node));
        }
    }

    /// The node behind a port. The inlet counts as a node after the last.
    pub(crate) fn feeder(&self, port: Port) -> usize {
        match port {
            Port::Inlet => self.nodes.len(),
            Port::Output { node, .. } => node,
        }
    }

    /// The nodes without an input whose elements can get to `node`.
    pub fn sources_of(&self, node: usize) -> impl Iterator<Item = usize> {
        let mut leads_there = vec![false; self.nodes.len() + 1];
        leads_there[node] = true;
        (0..=node).rev().filter(move |&node| {
            let inputs = &self.nodes[node].inputs;
            inputs.iter().for_each(|&port| leads_there[self.feeder(port)] |= leads_there[node]);
            leads_there[node] && inputs.is_empty()
        })
    }

    /// Gives connected nodes the same number, ignoring the inputs of nodes that `separates`
    /// picks. The inlet has the last entry, and is joined to `outlet`.
    pub(crate) fn groups(
        &self,
        separates: impl Fn(&Node) -> bool,
        outlet: Option<Port>,
    ) -> Vec<usize> {
        let mut groups: Vec<usize> = (0..=self.nodes.len()).collect();
        let joined = self.nodes.iter().enumerate().filter(|(_, placed)| !separates(&placed.node));
        let edges = joined.flat_map(|(node, placed)| placed.inputs.iter().map(move |&p| (p, node)));
        for (port, node) in edges.chain(outlet.map(|port| (port, self.nodes.len()))) {
            let (a, b) = (groups[self.feeder(port)], groups[node]);
            groups.iter_mut().filter(|group| **group == a.max(b)).for_each(|g| *g = a.min(b));
        }
        groups
    }

    /// Replaces each node for whose index `halves` gives a sink and a source with those two, and
    /// returns the closed graphs that this leaves, in the order of their first nodes.
    pub fn cut(&self, mut halves: impl FnMut(usize) -> Option<(Node, Node)>) -> Vec<Graph> {
        let mut whole = Graph::default();
        let mut moved_to = Vec::with_capacity(self.nodes.len());
        for (index, placed) in self.nodes.iter().enumerate() {
            let mut placed = placed.renumbered(&moved_to);
            if let Some((sink, source)) = halves(index) {
                let inputs = std::mem::take(&mut placed.inputs);
                whole.nodes.push(Placed { node: Arc::new(sink), inputs, ..placed.clone() });
                placed.node = Arc::new(source);
            }
            moved_to.push(whole.nodes.len());
            whole.nodes.push(placed);
        }

        let mut parts = BTreeMap::<usize, Graph>::new();
        moved_to.clear();
        for (placed, group) in whole.nodes.iter().zip(whole.groups(|_| false, None)) {
            let part = parts.entry(group).or_default();
            part.nodes.push(placed.renumbered(&moved_to));
            moved_to.push(part.nodes.len() - 1);
        }
        parts.into_values().collect()
    }
}

impl Placed {
    fn renumbered(&self, moved_to: &[usize]) -> Placed {
        // An anchor may lie on the far side of a cut.
        let mut placed = Placed { anchor: None, ..self.clone() };
        for port in &mut placed.inputs {
            if let Port::Output { node, .. } = port {
                *node = moved_to[*node];
            }
        }
        placed
    }
}

impl std::fmt::Debug for Graph {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.nodes.iter().map(Placed::label)).finish()
    }
}
