//! An app's topology, as far as tools and later versions of the app need to know it.

use millstream_protocol::{PartitionId, TopicPartition};
use serde::{Deserialize, Serialize};

use super::Notice;

/// The topology that last ran.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// A task is named by its section's place here, and its partition.
    pub sections: Vec<Section>,
    /// Topics that every instance loads whole.
    pub globals: Vec<String>,
    /// Where records that fail go.
    pub dead_letters: Option<String>,
    /// The topology as a Mermaid flowchart.
    pub mermaid: String,
    /// Stores of earlier versions, whose changelogs remain.
    pub retired_stores: Vec<Store>,
    /// Repartition topics of earlier versions.
    pub retired_repartitions: Vec<String>,
}

impl Notice for Manifest {
    const KIND: &str = "manifest";
}

/// The part of a pipeline between two changes of key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Section {
    /// How many partitions each input has.
    pub tasks: u32,
    /// The group assigns the partitions of the first.
    pub inputs: Vec<Input>,
    /// The topics it writes, other than the app's own.
    pub outputs: Vec<String>,
    /// Patterns of the topics that it chooses among for each record.
    pub routed_outputs: Vec<String>,
    /// Its state.
    pub stores: Vec<Store>,
}

/// A topic that a section reads.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    /// Its name.
    pub topic: String,
    /// Whether it fills a table, which is only whole if it is read from its beginning.
    pub is_table: bool,
    /// Whether it is one of the app's repartition topics.
    pub is_repartition: bool,
}

/// Named state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Store {
    /// Its name.
    pub name: String,
    /// What its keys mean, in words.
    pub kind: String,
    /// The topic that backs it up.
    pub changelog: String,
    /// The topics whose partitions its own follow.
    pub partitioned_like: Vec<String>,
}

impl Manifest {
    /// The inputs of all sections.
    pub fn inputs(&self) -> impl Iterator<Item = &Input> {
        self.sections.iter().flat_map(|section| &section.inputs)
    }

    /// Every partition that a task reads.
    pub fn input_partitions(&self) -> Vec<TopicPartition> {
        let of_section = |section: &Section| {
            let all = section.inputs.iter().flat_map(|input| section.partitions(input));
            all.collect::<Vec<_>>()
        };
        self.sections.iter().flat_map(of_section).collect()
    }

    /// Every store that has a changelog, retired or not.
    pub fn stores(&self) -> impl Iterator<Item = &Store> {
        self.sections.iter().flat_map(|section| &section.stores).chain(&self.retired_stores)
    }

    /// Every repartition topic, retired or not.
    pub fn repartitions(&self) -> impl Iterator<Item = &String> {
        let read = self.inputs().filter(|input| input.is_repartition);
        read.map(|input| &input.topic).chain(&self.retired_repartitions)
    }

    /// Makes this the successor of `earlier`, by remembering the topics that it leaves behind.
    #[must_use]
    pub fn succeeding(mut self, earlier: &Self) -> Self {
        let is_gone = |store: &&Store| self.stores().all(|kept| kept.name != store.name);
        let stores: Vec<_> = earlier.stores().filter(is_gone).cloned().collect();
        let is_gone = |topic: &&String| self.repartitions().all(|kept| kept != *topic);
        let repartitions: Vec<_> = earlier.repartitions().filter(is_gone).cloned().collect();
        self.retired_stores.extend(stores);
        self.retired_repartitions.extend(repartitions);
        self
    }
}

impl Section {
    /// The partitions of `input`, in the order of the tasks that read them.
    pub fn partitions(&self, input: &Input) -> impl Iterator<Item = TopicPartition> + use<> {
        let topic: std::sync::Arc<str> = input.topic.as_str().into();
        (0..self.tasks)
            .map(move |id| TopicPartition { topic: topic.clone(), partition: PartitionId(id) })
    }
}
