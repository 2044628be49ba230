//! A sink's task: each batch is one transaction, with its offsets.

use std::borrow::Cow;
use std::collections::HashMap;

use indexmap::IndexMap;
use millstream_connect::kit::fenced;
use millstream_connect::kit::json::Cell;
use millstream_connect::kit::types::{self, ColumnType};
use millstream_connect::{Claim, Message, SinkBatch, SinkTask, bad_setting};
use millstream_core::Error;
use uuid::Uuid;

use crate::changes::{self, Action, Run};
use crate::{Column, Inferred, Mapping, NewColumn, NewType, Rows, Table};

/// The table that holds the sinks' offsets.
pub const OFFSETS_TABLE: &str = "millstream_offsets";

type Outcome<T = ()> = Result<T, Error>;

/// A connection to a database, in the words of one dialect.
pub trait Database: Send + 'static {
    /// The longest name of a table or a column, in bytes.
    const MAX_NAME_BYTES: usize;
    /// Names that no column of a user's can have.
    const RESERVED_COLUMNS: &[&str] = &[];

    /// The form in which two names of one column are equal.
    fn fold(name: &str) -> Cow<'_, str>;

    /// Makes `owner` the only one that may write a partition, and gives its stored mark.
    fn claim(
        &mut self,
        partition: (&str, u32),
        owner: &str,
    ) -> impl Future<Output = Outcome<Option<String>>> + Send;

    /// Stores a mark in the open transaction, and gives whether `owner` still may.
    fn advance(
        &mut self,
        partition: (&str, u32),
        owner: &str,
        mark: &str,
    ) -> impl Future<Output = Outcome<bool>> + Send;

    /// The table, if there is one.
    fn describe(&mut self, table: &str) -> impl Future<Output = Outcome<Option<Table>>> + Send;

    /// The statement that creates `table`, or with `existing` adds and widens its columns.
    fn definition(
        &self,
        table: &str,
        existing: Option<&Table>,
        columns: &[NewColumn<'_>],
    ) -> String;

    /// Runs a statement from `definition`.
    fn define(&mut self, statement: &str) -> impl Future<Output = Outcome> + Send;

    /// Runs `BEGIN`, `COMMIT` or `ROLLBACK`.
    fn transaction(&mut self, word: &str) -> impl Future<Output = Outcome> + Send;

    /// Writes rows in the open transaction.
    fn write(&mut self, table: &Table, rows: &Rows<'_>) -> impl Future<Output = Outcome> + Send;
}

/// The task of any SQL sink.
pub struct SqlTask<D> {
    database: D,
    mapping: Mapping,
    owner: String,
    tables: HashMap<String, Table>,
}

impl<D: Database> SqlTask<D> {
    /// One that has claimed nothing yet.
    pub fn new(database: D, mapping: Mapping) -> Self {
        Self {
            database,
            mapping,
            owner: Uuid::new_v4().simple().to_string(),
            tables: HashMap::new(),
        }
    }

    /// Makes the table fit the rows of `run`. Gives `false` if there is none, and nothing to add.
    async fn fit_table(&mut self, run: &Run<'_>) -> Outcome<bool> {
        let (name, first) = (&run.table, &run.changes[0]);
        if first.action != Action::Upsert && check_name::<D>(name).is_err() {
            return Ok(false);
        }
        let (fields, declared) =
            (fields_of(run), types::declared(run.changes.iter().map(|it| it.message))?);
        for is_fresh in [false, true] {
            if is_fresh || !self.tables.contains_key(name) {
                check_name::<D>(name)
                    .map_err(|problem| first.message.reject(format!("{problem}; set `table`")))?;
                self.tables.remove(name);
                self.tables
                    .extend(self.database.describe(name).await?.map(|table| (name.clone(), table)));
            }
            let existing = self.tables.get(name);
            if first.action != Action::Upsert {
                return Ok(existing.is_some());
            }
            let own_key = first.key_fields();
            let key = match &self.mapping.key[..] {
                [] => Vec::from_iter(own_key.0.iter().map(|(name, _)| &**name)),
                key => key.iter().map(String::as_str).collect(),
            };
            let columns = self.missing_columns(existing, (&fields, &declared), &key, &own_key);
            if columns.is_empty() && existing.is_some() {
                break;
            } else if columns.is_empty() {
                return Err(first.message.reject("it has no value from which to create a table"));
            } else if !is_fresh {
                continue;
            }
            for NewColumn { name, .. } in &columns {
                let reserved = || {
                    format!(
                        "the database keeps the name {name} for itself; rename it with `transform.jq`"
                    )
                };
                check_name::<D>(name)
                    .and_then(|()| {
                        if D::RESERVED_COLUMNS.contains(name) { Err(reserved()) } else { Ok(()) }
                    })
                    .map_err(|it| fields.get(name).map_or(first.message, |it| it.1).reject(it))?;
            }
            let statement = self.database.definition(name, existing, &columns);
            match existing {
                None if !self.mapping.create => {
                    return Err(bad_setting(
                        "create",
                        format_args!("it is off, and the table is missing; run: {statement}"),
                    ));
                }
                Some(_) if !self.mapping.add_columns => {
                    let problem = format!(
                        "it does not fit its table, and `add_columns` is off; run: {statement}"
                    );
                    return Err(fields[columns[0].name].1.reject(problem));
                }
                _ => self.database.define(&statement).await?,
            }
            self.tables
                .extend(self.database.describe(name).await?.map(|table| (name.clone(), table)));
        }
        self.check_chosen_key(name).map(|()| true)
    }

    fn missing_columns<'a>(
        &'a self,
        existing: Option<&Table>,
        (fields, declared): (&Fields<'a>, &[(String, ColumnType)]),
        key: &[&'a str],
        own_key: &millstream_connect::kit::json::Row<'_>,
    ) -> Vec<NewColumn<'a>> {
        let mut wanted = IndexMap::<Cow<'_, str>, (&str, Option<Inferred>)>::new();
        // A table's own order is kept where it is known.
        for (name, (inferred, _)) in fields.iter().filter(|_| !declared.is_empty()) {
            wanted.insert(D::fold(name), (name, *inferred));
        }
        for &name in key.iter().filter(|_| existing.is_none()) {
            let in_row = fields.get(name).and_then(|it| it.0);
            wanted.insert(
                D::fold(name),
                (
                    name,
                    in_row.or(own_key.get(name).and_then(Inferred::of)).or(Some(Inferred::Text)),
                ),
            );
        }
        for (name, (inferred, _)) in fields {
            wanted.entry(D::fold(name)).or_insert((name, *inferred));
        }
        let known: HashMap<_, _> =
            existing.iter().flat_map(|it| &it.columns).map(|it| (D::fold(&it.name), it)).collect();
        let needed = |(folded, (name, inferred)): (Cow<'_, str>, (&'a str, Option<Inferred>))| {
            let declared = declared.iter().find(|it| it.0 == name).map(|it| it.1);
            let sql_type = match (known.get(&folded), self.mapping.types.get(name), declared) {
                (None, Some(chosen), _) => NewType::Chosen(chosen),
                (None, None, Some(declared)) => NewType::Declared(declared),
                // A field that has only been null has no type yet.
                (None, None, None) => NewType::Inferred(inferred?),
                (Some(Column { declared: Some(was), .. }), _, Some(now)) => {
                    NewType::Declared(Some(was.and(now)).filter(|wider| wider != was)?)
                }
                (Some(was), ..) => NewType::Inferred(inferred.filter(|it| {
                    it.is_number() && was.inferred.is_some_and(|was| was.is_number() && was < *it)
                })?),
            };
            Some(NewColumn { name, sql_type, is_key: existing.is_none() && key.contains(&name) })
        };
        wanted.into_iter().filter_map(needed).collect()
    }

    fn check_chosen_key(&self, name: &str) -> Outcome {
        let table = self
            .tables
            .get(name)
            .ok_or_else(|| millstream_connect::kit::outage(format!("the table {name} has gone")))?;
        let mut own = table.key.iter().map(|&place| D::fold(&table.columns[place].name));
        let chosen = &self.mapping.key;
        if !chosen.is_empty()
            && (own.len() != chosen.len()
                || !own.all(|it| chosen.iter().any(|name| D::fold(name) == it)))
        {
            return Err(bad_setting(
                "key",
                format_args!("it is not the primary key of the table {name}; change one of them"),
            ));
        }
        Ok(())
    }

    async fn commit(&mut self, batch: &SinkBatch<'_>, runs: &[Run<'_>]) -> Outcome {
        // First, so that the offsets' rows keep every other owner out until the end.
        for part in batch.parts() {
            if !self
                .database
                .advance((&part.topic, part.partition), &self.owner, &part.mark.to_string())
                .await?
            {
                return Err(fenced(&part.topic, part.partition));
            }
        }
        for run in runs {
            let table = &self.tables[&run.table];
            let changes = run.changes.iter().filter(|_| table.key.len() == 1);
            let plain_keys = Vec::from_iter(changes.map(|change| plain_key(change.message)));
            for rows in changes::statements(run, table, &plain_keys, D::fold)? {
                self.database.write(table, &rows).await?;
            }
        }
        self.database.transaction("COMMIT").await
    }
}

fn plain_key(message: &Message) -> Option<String> {
    let text = str::from_utf8(message.key.as_deref()?).ok().filter(|it| !it.starts_with('{'))?;
    let is_json_string = text.starts_with('"') && serde_json::from_str::<String>(text).is_ok();
    Some(if is_json_string { text.into() } else { serde_json::json!(text).to_string() })
}

fn check_name<D: Database>(name: &str) -> Result<(), String> {
    match name.is_empty() || name.len() > D::MAX_NAME_BYTES || name.contains('\0') {
        true => Err(format!(
            "{name:.80?} cannot name a table or a column, which takes 1 to {} bytes",
            D::MAX_NAME_BYTES
        )),
        false => Ok(()),
    }
}

/// Each field's type, and the first record that needs that type.
type Fields<'a> = IndexMap<&'a str, (Option<Inferred>, &'a Message)>;

fn fields_of<'a>(run: &'a Run<'a>) -> Fields<'a> {
    let mut fields = Fields::new();
    for change in &run.changes {
        for (index, (name, cell)) in change.row.0.iter().enumerate() {
            let inferred =
                Inferred::of(if change.is_unavailable(*cell) { Cell::NULL } else { *cell });
            let known = match fields.get_index_mut(index).filter(|(known, _)| *known == name) {
                Some((_, known)) => known,
                None => fields.entry(name).or_insert((None, change.message)),
            };
            if inferred.is_some() && inferred != known.0 {
                let wider = known.0.zip(inferred).map(|(a, b)| a.and(b)).or(inferred);
                *known = if wider == known.0 { *known } else { (wider, change.message) };
            }
        }
    }
    fields
}

#[doc(hidden)]
impl<D: Database> SinkTask for SqlTask<D> {
    async fn claim(&mut self, claims: &mut [Claim]) -> Outcome {
        for claim in claims {
            if let Some(stored) =
                self.database.claim((claim.topic(), claim.partition()), &self.owner).await?
            {
                claim.resume_from(stored.parse()?);
            }
        }
        Ok(())
    }

    async fn write(&mut self, batch: &SinkBatch<'_>) -> Outcome {
        let mut runs = Vec::new();
        for mut run in changes::runs(&self.mapping, batch.messages())? {
            if self.fit_table(&run).await? {
                runs.push(run);
            } else if let Some(table) = run.captured_table(&self.mapping) {
                run.table = table;
                runs.extend(self.fit_table(&run).await?.then_some(run));
            }
        }
        self.database.transaction("BEGIN").await?;
        let committed = self.commit(batch, &runs).await;
        if committed.is_err() {
            self.database.transaction("ROLLBACK").await?;
            // The tables may have been changed by hand, to make the record fit.
            self.tables.clear();
        }
        committed
    }
}
