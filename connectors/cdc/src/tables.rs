//! How far each table has been copied, and which of its changes the copy has already.

use std::collections::{BTreeMap, BTreeSet};

use millstream_connect::{SourceBatch, SourceContext};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Capture, Gap, Outcome, Shape, Table, TableName};

const POSITION_PREFIX: &str = "table/";

/// The position of a table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TableState<C> {
    /// `None` once the table has gone.
    pub(crate) id: Option<u32>,
    /// `None` once it is copied.
    pub(crate) copy: Option<CopyState>,
    /// The transactions that its copy began with.
    pub(crate) cut: Option<C>,
    /// Whether `copy_again` has been heeded since it last matched the table.
    is_asked: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CopyState {
    /// Whether a truncate must come first, since the topic may have rows that the table has not.
    pub(crate) must_empty: bool,
    /// Whether the topic has the table's rows already, and so needs every change that follows them.
    pub(crate) is_repeat: bool,
    pub(crate) rows: u64,
    /// The columns of the key, and their values in the last row so far.
    pub(crate) key: String,
    pub(crate) after: Vec<String>,
}

pub(crate) fn position_name(table: &str) -> String {
    format!("{POSITION_PREFIX}{table}")
}

/// Every table that is captured, or once was.
pub struct Tables<C> {
    states: BTreeMap<String, TableState<C>>,
    unsaved: BTreeSet<String>,
}

impl<C: Serialize + DeserializeOwned + Clone> Tables<C> {
    pub(crate) fn load(context: &SourceContext) -> Outcome<Self> {
        let mut states = BTreeMap::new();
        for name in context.position_names() {
            let table = name.strip_prefix(POSITION_PREFIX);
            if let Some(table) = table {
                states.extend(context.position(name)?.map(|state| (table.to_owned(), state)));
            }
        }
        Ok(Self { states, unsaved: BTreeSet::new() })
    }

    /// Whether a change of the table `id` becomes an event. `is_in` tells whether a cut has it.
    #[inline]
    pub fn admits(&self, shape: &Shape, id: u32, is_in: impl FnOnce(&C) -> bool) -> bool {
        // A row of a table with a key may come both ways, since the later event replaces the other.
        let Some(state) = self.states.get(&shape.name) else { return shape.is_keyed() };
        state.id.is_none_or(|it| it == id)
            && (state.copy.is_none() || shape.is_keyed())
            && !state.cut.as_ref().is_some_and(is_in)
    }

    /// Whether a table of this name is captured, or once was.
    pub fn has(&self, name: &TableName) -> bool {
        self.states.contains_key(&name.to_string())
    }

    pub(crate) fn is_captured(&self, table: &Table) -> bool {
        self.states.get(&table.name.to_string()).is_some_and(|it| it.id == Some(table.id))
    }

    pub(crate) fn state(&self, table: &Table) -> TableState<C> {
        self.states[&table.name.to_string()].clone()
    }

    /// Takes a state that a copier has saved.
    pub(crate) fn set(&mut self, table: &Table, state: TableState<C>) {
        self.states.insert(table.name.to_string(), state);
    }

    /// Has every table copied again, behind a truncate.
    pub(crate) fn start_over(&mut self) {
        self.states.values_mut().for_each(|state| state.id = None);
    }

    /// Fails if one of `tables` has been missing from the stream since it was captured.
    pub(crate) fn check_are_published(&self, tables: &[Table]) -> Outcome {
        let dropped = tables.iter().find(|it| !it.is_published && self.is_captured(it));
        dropped.map_or(Ok(()), |Table { name, .. }| {
            Err(Gap::error(format_args!("{name} has been taken out of the publication")))
        })
    }

    /// Comes to terms with the tables that there are now, and gives those that are to be copied.
    pub(crate) fn reconcile(
        &mut self,
        capture: &Capture,
        tables: Vec<Table>,
        copies_new: bool,
    ) -> Vec<Table> {
        let present = BTreeSet::from_iter(tables.iter().map(|table| table.name.to_string()));
        for (name, state) in self.states.iter_mut().filter(|(name, _)| !present.contains(*name)) {
            if state.id.take().is_some() {
                state.copy = None;
                self.unsaved.insert(name.clone());
            }
        }
        let is_uncopied = |table: &Table| {
            let name = table.name.to_string();
            let is_asked = capture.copy_again.matches(&name);
            let copy = |must_empty| TableState {
                id: Some(table.id),
                copy: Some(CopyState { must_empty, ..CopyState::default() }),
                cut: None,
                is_asked,
            };
            let changed = match self.states.get(&name) {
                None if copies_new || is_asked => Some(copy(false)),
                None => Some(TableState { copy: None, ..copy(false) }),
                Some(old) if old.id != Some(table.id) => Some(copy(true)),
                Some(old) if is_asked && !old.is_asked && !table.is_keyed => Some(copy(true)),
                Some(old) if is_asked && !old.is_asked => {
                    let must_empty = old.copy.as_ref().is_some_and(|it| it.must_empty);
                    let again = CopyState { must_empty, is_repeat: true, ..CopyState::default() };
                    Some(TableState { copy: Some(again), is_asked, ..old.clone() })
                }
                Some(old) if old.is_asked != is_asked => {
                    Some(TableState { is_asked, ..old.clone() })
                }
                Some(_) => None,
            };
            if let Some(state) = changed {
                self.states.insert(name.clone(), state);
                self.unsaved.insert(name.clone());
            }
            self.states[&name].copy.is_some()
        };
        let mut uncopied = tables;
        uncopied.retain(is_uncopied);
        uncopied.sort_by_key(|table| table.rows);
        uncopied
    }

    pub(crate) fn has_unsaved(&self) -> bool {
        !self.unsaved.is_empty()
    }

    pub(crate) fn save(&mut self, batch: SourceBatch) -> SourceBatch {
        let unsaved = std::mem::take(&mut self.unsaved).into_iter();
        unsaved.fold(batch, |batch, it| batch.position(&position_name(&it), &self.states[&it]))
    }
}

impl<C> TableState<C> {
    /// Whether its user has agreed to a truncate and a new copy.
    pub(crate) fn is_asked(&self) -> bool {
        self.is_asked
    }
}
