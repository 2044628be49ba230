//! Descriptions of a connector's settings, made from the JSON Schema of its type.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

const MAX_DEPTH: usize = 8;

/// The settings of a connector. They print as a Markdown table.
#[derive(Clone, Debug, Default)]
pub struct Settings(Vec<Setting>);

/// One setting.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Setting {
    /// With dots for nesting, and `*` where any name may stand.
    pub key: String,
    /// What it takes, in a word or as a list of choices.
    pub takes: String,
    /// Whether it must be given.
    pub is_required: bool,
    /// What it is if it is not given.
    pub default: Option<String>,
    /// What it does.
    pub description: String,
}

impl Settings {
    /// Those of a struct with this JSON Schema, such as `schemars::schema_for!(Self)`.
    pub fn from_json_schema(schema: impl Serialize) -> Self {
        let (root, mut settings) = (serde_json::to_value(schema).unwrap_or_default(), Vec::new());
        describe(&root, &root, "", &mut settings);
        settings.sort_by_key(|setting| !setting.is_required);
        Self(settings)
    }

    /// Those that every connector has.
    #[doc(hidden)]
    pub fn common() -> Self {
        Self::from_json_schema(schemars::schema_for!(super::Common))
    }

    /// The required ones first, and then by key.
    pub fn all(&self) -> &[Setting] {
        &self.0
    }
}

/// Looks through references and `Option`s.
fn target<'a>(root: &'a Value, mut schema: &'a Value) -> &'a Value {
    for _ in 0..MAX_DEPTH {
        let referred = schema["$ref"].as_str().and_then(|path| root.pointer(path.get(1..)?));
        schema = referred.or_else(|| schema["anyOf"].get(0)).unwrap_or(schema);
    }
    schema
}

fn describe(root: &Value, object: &Value, prefix: &str, settings: &mut Vec<Setting>) {
    for (name, property) in object["properties"].as_object().into_iter().flatten() {
        let (mut key, mut schema) = (format!("{prefix}{name}"), target(root, property));
        if schema["properties"].is_object() && prefix.matches('.').count() < MAX_DEPTH {
            describe(root, schema, &format!("{key}."), settings);
            continue;
        } else if schema["additionalProperties"].is_object() {
            (key, schema) = (key + ".*", target(root, &schema["additionalProperties"]));
        }
        let default = match &property["default"] {
            Value::String(text) => Some(text.clone()),
            default @ (Value::Bool(_) | Value::Number(_)) => Some(default.to_string()),
            _ => None,
        };
        settings.push(Setting {
            key,
            takes: takes(schema),
            is_required: object["required"]
                .as_array()
                .is_some_and(|all| all.contains(&name.as_str().into())),
            default,
            description: property["description"].as_str().unwrap_or_default().replace('\n', " "),
        });
    }
}

fn takes(schema: &Value) -> String {
    if let Some(choices) = schema["enum"].as_array() {
        return Vec::from_iter(choices.iter().filter_map(Value::as_str)).join(", ");
    }
    let name = match schema["type"].as_str().or(schema["type"][0].as_str()) {
        Some("array") => "list",
        Some("boolean") => "flag",
        Some("integer") => "integer",
        Some("number") => "number",
        _ => schema["format"].as_str().unwrap_or("text"),
    };
    name.to_owned()
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("| Key | Takes | Default | Meaning |\n|---|---|---|---|\n")?;
        self.0.iter().try_for_each(|Setting { key, takes, is_required, default, description }| {
            let unset = if *is_required { "required" } else { "" };
            let default = default.as_ref().map_or(unset.to_owned(), |it| format!("`{it}`"));
            writeln!(f, "| `{key}` | {takes} | {default} | {} |", description.replace('|', "\\|"))
        })
    }
}
