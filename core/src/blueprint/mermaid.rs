//! Blueprints as Mermaid flowcharts.

use super::{Flow, Graph, Pipeline, Placed, Port, Sink, Source};

impl Placed {
    /// Whether diagrams show it.
    pub fn is_drawn(&self) -> bool {
        self.node().is_listed || self.inputs().is_empty()
    }
}

impl Graph {
    /// A Mermaid flowchart of the graph, which leads to an open end if there is an `outlet`.
    pub fn to_mermaid(&self, outlet: Option<Port>) -> String {
        let (mut nodes, mut edges) = (String::new(), String::new());
        let mut has_inlet = false;
        let mut connect = |port, to: &str| {
            let from = match self.listed_feeder(port) {
                Port::Output { node, .. } => format!("n{node}"),
                Port::Inlet => {
                    has_inlet = true;
                    "inlet".to_owned()
                }
            };
            edges += &format!("    {from} --> {to}\n");
        };
        for (index, placed) in self.nodes().iter().enumerate() {
            if placed.is_drawn() {
                nodes += &format!("    n{index}[\"{}\"]\n", as_text(&placed.label()));
                placed.inputs().iter().for_each(|&port| connect(port, &format!("n{index}")));
            }
        }
        if let Some(port) = outlet {
            nodes += "    outlet((out))\n";
            connect(port, "outlet");
        }
        let inlet = if has_inlet { "    inlet((in))\n" } else { "" };
        format!("flowchart LR\n{inlet}{nodes}{edges}")
    }

    /// The port behind `port`, past the nodes that diagrams leave out.
    pub fn listed_feeder(&self, mut port: Port) -> Port {
        while let Port::Output { node, .. } = port
            && let [input] = self.nodes()[node].inputs()
            && !self.nodes()[node].node().is_listed
        {
            port = *input;
        }
        port
    }
}

/// Writes whatever Mermaid could take for syntax or markup as a character code.
pub fn as_text(label: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || " _-.()".contains(c);
    label.chars().map(|c| if is_plain(c) { c.into() } else { format!("#{};", c as u32) }).collect()
}

impl<T, M> Source<T, M> {
    /// The blueprint as a Mermaid flowchart.
    pub fn to_mermaid(&self) -> String {
        self.fragment.graph.to_mermaid(Some(self.fragment.outlet))
    }
}

impl<In, Out, M> Flow<In, Out, M> {
    /// The blueprint as a Mermaid flowchart.
    pub fn to_mermaid(&self) -> String {
        self.fragment.graph.to_mermaid(Some(self.fragment.outlet))
    }
}

impl<T, R, M> Sink<T, R, M> {
    /// The blueprint as a Mermaid flowchart.
    pub fn to_mermaid(&self) -> String {
        self.graph.to_mermaid(None)
    }
}

impl<R, M> Pipeline<R, M> {
    /// The blueprint as a Mermaid flowchart.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let chart = Source::single(1).named("one").to(Sink::count()).to_mermaid();
    /// assert_eq!(chart, "flowchart LR\n    n0[\"one (single)\"]\n    n1[\"count\"]\n    n0 --> n1\n");
    /// ```
    pub fn to_mermaid(&self) -> String {
        self.graph.to_mermaid(None)
    }
}
