//! The settings that every SQL sink has.

use std::collections::BTreeMap;

use millstream_connect::bad_setting;
use millstream_connect::kit::Template;
use millstream_core::Error;

/// How records map to tables.
#[derive(Clone, Debug)]
pub struct Mapping {
    /// The table's name.
    pub table: Template,
    /// The key of a table that is created.
    pub key: Vec<String>,
    /// Whether missing tables are created.
    pub create: bool,
    /// Whether missing columns are added.
    pub add_columns: bool,
    /// SQL types for new columns.
    pub types: BTreeMap<String, String>,
}

impl Mapping {
    /// Checks what goes into statements unquoted.
    pub fn checked(self) -> Result<Self, Error> {
        if let Some(name) = self.table.names().find(|name| !matches!(*name, "topic" | "table")) {
            return Err(bad_setting(
                "table",
                format_args!("it can have {{topic}} and {{table}} in it, not {{{name}}}"),
            ));
        }
        for (column, name) in &self.types {
            let mut depths = name.chars().scan(0, |depth, c| {
                *depth += i32::from(c == '(') - i32::from(c == ')');
                Some((c, *depth))
            });
            if name.is_empty()
                || !depths.all(|(c, depth)| {
                    depth >= 0
                        && (c.is_ascii_alphanumeric()
                            || " _()[]".contains(c)
                            || (c == ',' && depth > 0))
                })
            {
                return Err(bad_setting(
                    &format!("types.{column}"),
                    "it takes an SQL type, such as numeric(10,2)",
                ));
            }
        }
        Ok(self)
    }
}

/// Declares the struct of a sink's settings, with those of [`Mapping`] after its own.
#[macro_export]
macro_rules! sink_settings {
    ($(#[$attribute:meta])* pub struct $name:ident { $($own:tt)* }) => {
        $(#[$attribute])*
        #[derive(Clone, serde::Deserialize, schemars::JsonSchema)]
        pub struct $name {
            $($own)*
            /// The table. `{topic}` stands for the topic, and `{table}` for a change event's table, which its topic's name must end in, or else the topic.
            #[serde(default = "default_table")]
            table: String,
            /// The primary key of a table that is created. The default is the fields of a JSON record key, or none.
            #[serde(default)]
            key: Vec<String>,
            /// Whether to create a missing table.
            #[serde(default = "yes")]
            create: bool,
            /// Whether to add a column for a new field, and widen one that was created too narrow.
            #[serde(default = "yes")]
            add_columns: bool,
            /// The SQL type of a column that is created. The default follows its values.
            #[serde(default)]
            types: std::collections::BTreeMap<String, String>,
        }

        fn default_table() -> String {
            "{table}".into()
        }

        fn yes() -> bool {
            true
        }

        impl $name {
            fn mapping(&self) -> Result<$crate::Mapping, millstream_core::Error> {
                let Self { table, key, create, add_columns, types, .. } = self.clone();
                let table = table.try_into().map_err(|it| millstream_connect::bad_setting("table", it))?;
                $crate::Mapping { table, key, create, add_columns, types }.checked()
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).field("table", &self.table).finish_non_exhaustive()
            }
        }
    };
}
