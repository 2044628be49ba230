//! The settings that every capturing source has.

use millstream_connect::bad_setting;
use millstream_connect_sql::OFFSETS_TABLE;
use regex_lite::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Outcome, TableName};

const MAX_CONNECTIONS: usize = 64;
const MAX_TRANSACTION_BYTES: usize = 256 << 20;

/// How values are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "documented variants would lose their names in the manual")]
pub enum ValueFormat {
    #[default]
    Readable,
    Debezium,
}

/// Names with `*` and `?` in them, or regular expressions between slashes.
#[derive(Clone, Debug)]
pub struct Filter(Vec<(String, Regex)>);

impl Filter {
    /// A full name has `parts` parts, and a pattern may leave the first ones out.
    pub fn new(setting: &str, patterns: &[String], parts: usize) -> Outcome<Self> {
        let compile = |pattern: &String| {
            let expression = match pattern.strip_prefix('/').and_then(|it| it.strip_suffix('/')) {
                Some(expression) => format!("(?i)^(?:{expression})$"),
                None => {
                    let is_partial = pattern.split('.').count() < parts;
                    let rest = regex_lite::escape(pattern).replace(r"\*", ".*").replace(r"\?", ".");
                    format!("(?s)^{}{rest}$", if is_partial { r".*\." } else { "" })
                }
            };
            let unfit = |cause| bad_setting(setting, format_args!("{pattern:.80}: {cause}"));
            Ok((pattern.clone(), Regex::new(&expression).map_err(unfit)?))
        };
        patterns.iter().map(compile).collect::<Outcome<_>>().map(Self)
    }

    pub(crate) fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|(_, regex)| regex.is_match(name))
    }

    fn allows(&self, name: &str) -> bool {
        self.0.is_empty() || self.matches(name)
    }

    /// The patterns that match none of `names`.
    pub(crate) fn unmatched<'a>(&'a self, names: &'a [String]) -> impl Iterator<Item = &'a str> {
        let unmatched = self.0.iter().filter(|(_, it)| !names.iter().any(|name| it.is_match(name)));
        unmatched.map(|(pattern, _)| pattern.as_str())
    }
}

/// What to capture, and how.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "`capture_settings!` documents them")]
pub struct Capture {
    pub schemas: Filter,
    pub tables: Filter,
    pub exclude_tables: Filter,
    pub columns: Filter,
    pub exclude_columns: Filter,
    pub copy_again: Filter,
    pub topic_prefix: String,
    pub value_format: ValueFormat,
    pub tombstones: bool,
    pub truncates: bool,
    pub snapshot: bool,
    pub snapshot_connections: usize,
    pub snapshot_rate: Option<u32>,
    pub transaction_bytes: usize,
    pub copy_after_gap: bool,
}

impl Capture {
    /// Refuses what cannot work.
    pub fn checked(self) -> Outcome<Self> {
        millstream_connect::kit::check_topic_name(&self.topic_prefix)
            .map_err(|problem| bad_setting("topic_prefix", problem))?;
        if !(1..=MAX_CONNECTIONS).contains(&self.snapshot_connections) {
            let problem = format_args!("it takes 1 to {MAX_CONNECTIONS}");
            return Err(bad_setting("snapshot_connections", problem));
        } else if self.snapshot_rate == Some(0) {
            return Err(bad_setting(
                "snapshot_rate",
                "it takes 1 or more; leave it out for no limit",
            ));
        } else if self.transaction_bytes > MAX_TRANSACTION_BYTES {
            return Err(bad_setting("transaction_size", "it takes up to 256MiB"));
        }
        Ok(self)
    }

    /// Whether the table is captured. The sinks' own never is, or a copy could feed itself.
    pub fn selects(&self, name: &TableName) -> bool {
        let full = name.to_string();
        name.table != OFFSETS_TABLE
            && self.schemas.allows(&name.schema)
            && self.tables.allows(&full)
            && !self.exclude_tables.matches(&full)
    }

    /// Whether the column is in the events' rows.
    pub fn shows(&self, table: &TableName, column: &str) -> bool {
        let full = format!("{table}.{column}");
        self.columns.allows(&full) && !self.exclude_columns.matches(&full)
    }

    pub(crate) fn topic(&self, table: &TableName) -> String {
        millstream_connect::kit::topic_part(&format!("{}.{table}", self.topic_prefix))
    }
}

/// Declares the struct of a source's settings, with those of [`Capture`] after its own.
#[macro_export]
macro_rules! capture_settings {
    ($(#[$attribute:meta])* pub struct $name:ident { $($own:tt)* }) => {
        $(#[$attribute])*
        #[derive(Clone, serde::Deserialize, schemars::JsonSchema)]
        pub struct $name {
            $($own)*
            /// The tables, as `schema.table` or `table`. `*` stands for any text and `?` for one character, and `/…/` is a regular expression. The default is all.
            #[serde(default)]
            tables: Vec<String>,
            /// Only tables in these schemas, which in MySQL are databases.
            #[serde(default)]
            schemas: Vec<String>,
            /// Tables to leave out.
            #[serde(default)]
            exclude_tables: Vec<String>,
            /// The columns, as `schema.table.column` or its end. The default is all. A record's key always has its own.
            #[serde(default)]
            columns: Vec<String>,
            /// Columns to leave out.
            #[serde(default)]
            exclude_columns: Vec<String>,
            /// Topics are named `PREFIX.schema.table`. The default is the connector's name.
            topic_prefix: Option<String>,
            /// How decimals, times and bits are written.
            #[serde(default)]
            value_format: $crate::ValueFormat,
            /// Whether a tombstone follows each deletion, so that compaction forgets the key.
            #[serde(default = "yes")]
            tombstones: bool,
            /// Whether a `TRUNCATE` is an event. One that is skipped is logged. A table that is copied anew always begins with one.
            #[serde(default = "yes")]
            truncates: bool,
            /// Whether to copy the rows that exist at the first start. Tables that come later are always copied.
            #[serde(default = "yes")]
            snapshot: bool,
            /// How many tables are copied at once at the first start, up to 64.
            #[serde(default = "default_connections")]
            snapshot_connections: usize,
            /// The most rows to copy in a second.
            snapshot_rate: Option<u32>,
            /// Tables to copy once more, each time that they are added here.
            #[serde(default)]
            copy_again: Vec<String>,
            /// Whether to truncate and copy every table again when changes have been lost, instead of stopping.
            #[serde(default)]
            copy_after_gap: bool,
            /// A transaction with up to this much of events becomes visible all at once. Up to 256MiB.
            #[serde(default = "default_transaction_size")]
            transaction_size: millstream_connect::Size,
            #[serde(skip)]
            name: String,
        }

        fn yes() -> bool {
            true
        }

        fn default_connections() -> usize {
            4
        }

        fn default_transaction_size() -> millstream_connect::Size {
            millstream_connect::Size(16 << 20)
        }

        impl $name {
            fn capture(&self) -> $crate::Outcome<$crate::Capture> {
                use $crate::Filter;
                $crate::Capture {
                    schemas: Filter::new("schemas", &self.schemas, 1)?,
                    tables: Filter::new("tables", &self.tables, 2)?,
                    exclude_tables: Filter::new("exclude_tables", &self.exclude_tables, 2)?,
                    columns: Filter::new("columns", &self.columns, 3)?,
                    exclude_columns: Filter::new("exclude_columns", &self.exclude_columns, 3)?,
                    copy_again: Filter::new("copy_again", &self.copy_again, 2)?,
                    topic_prefix: self.topic_prefix.as_ref().unwrap_or(&self.name).clone(),
                    value_format: self.value_format,
                    tombstones: self.tombstones,
                    truncates: self.truncates,
                    snapshot: self.snapshot,
                    snapshot_connections: self.snapshot_connections,
                    snapshot_rate: self.snapshot_rate,
                    transaction_bytes: self.transaction_size.0,
                    copy_after_gap: self.copy_after_gap,
                }
                .checked()
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).field("tables", &self.tables).finish_non_exhaustive()
            }
        }
    };
}
