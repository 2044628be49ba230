//! What happens to each record between the two ends: unwrap, jq, key, route and mask, in that order.

use std::rc::Rc;

use bytes::Bytes;
use jaq_core::data::JustLut;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Filter, Vars};
use jaq_json::Val;
use millstream_core::Error;
use millstream_protocol::topic_names::is_own_topic;

use crate::config::TransformSettings;
use crate::kit::json::{self, Cell, Row};
use crate::kit::{Template, check_topic_name, topic_part, types};
use crate::{Message, bad_setting};

const MAX_OUTPUTS: usize = 10_000;
const MAX_OUTPUT_BYTES: usize = 64 << 20;
const MAX_PROGRAM_BYTES: usize = 16 << 10;
const MAX_PROGRAM_DEPTH: i32 = 64;
/// Where sinks keep their state, beside the folders that a route names.
const OWN_FOLDERS: [&str; 2] = [".millstream", "_millstream"];
const VARIABLES: [&str; 3] = ["$topic", "$key", "$timestamp"];

pub(crate) struct Transforms {
    unwrap: bool,
    jq: Option<Filter<JustLut<Val>>>,
    key: Vec<String>,
    route: Option<Template>,
    mask: Vec<String>,
}

impl Transforms {
    pub(crate) fn new(settings: &TransformSettings) -> Result<Self, Error> {
        let TransformSettings { unwrap, jq, key, route, mask } = settings;
        let jq = jq.as_deref().map(compile).transpose();
        let route = route.clone().map(Template::try_from).transpose();
        Ok(Self {
            unwrap: *unwrap,
            jq: jq.map_err(|problem| bad_setting("transform.jq", problem))?,
            key: key.clone(),
            route: route.map_err(|problem| bad_setting("transform.route", problem))?,
            mask: mask.clone(),
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        let Self { unwrap, jq, key, route, mask } = self;
        !unwrap && jq.is_none() && key.is_empty() && route.is_none() && mask.is_empty()
    }

    /// Appends what becomes of `message`, or nothing if that fails.
    pub(crate) fn apply(&self, message: &Message, outputs: &mut Vec<Message>) -> Result<(), Error> {
        let start = outputs.len();
        let applied = self
            .reshape(message, outputs)
            .and_then(|()| outputs[start..].iter_mut().try_for_each(|it| self.finish(it)));
        applied.map_err(|problem| {
            outputs.truncate(start);
            message.reject(problem)
        })
    }

    fn reshape(&self, message: &Message, outputs: &mut Vec<Message>) -> Result<(), String> {
        let mut value = message.value.clone();
        if let Some(event) = message.value.as_ref().filter(|_| self.unwrap) {
            let row =
                Row::parse(event).map_err(|problem| format!("transform.unwrap: {problem}"))?;
            value = match row.change() {
                Some('t') => return Ok(()),
                Some('d') if message.key.is_none() => return Ok(()),
                Some('d') => None,
                Some(_) => {
                    let after = row.get("after").filter(|&after| after != Cell::NULL);
                    Some(event.slice_ref(
                        after.ok_or("transform.unwrap: it has no `after`")?.0.as_bytes(),
                    ))
                }
                None => return Err("transform.unwrap: it is not a change event".into()),
            };
        }
        let (Some(filter), Some(input)) = (&self.jq, &value) else {
            outputs.push(Message { value, ..message.clone() });
            return Ok(());
        };
        let values =
            run(filter, message, input).map_err(|problem| format!("transform.jq: {problem}"))?;
        let mut untyped = message.clone();
        types::forget(&mut untyped, |_| true);
        outputs.extend(values.into_iter().map(|it| Message { value: Some(it), ..untyped.clone() }));
        Ok(())
    }

    fn finish(&self, message: &mut Message) -> Result<(), String> {
        let (value, key) = (message.value.clone(), message.key.clone());
        let needs_row = !self.key.is_empty()
            || self.route.iter().flat_map(Template::names).any(|it| it != "topic");
        // A tombstone has only its key to be routed by.
        let row = match (&value, &key) {
            (Some(value), _) if needs_row => {
                Row::parse(value).map_err(|it| format!("transform: {it}"))?
            }
            (None, Some(key)) if needs_row => Row::parse(key).unwrap_or_default(),
            _ => Row::default(),
        };
        let field = |setting, name: &str| {
            row.find(name).ok_or_else(|| format!("transform.{setting}: it has no field {name}"))
        };
        match &self.key[..] {
            [] => {}
            _ if value.is_none() && row.0.is_empty() => {}
            [name] => {
                message.key = field("key", name)?.text()?.map(|text| text.into_owned().into())
            }
            names => {
                let pair = |name: &String| {
                    Ok(format!("{}:{}", serde_json::json!(name), field("key", name)?.0))
                };
                let pairs = names.iter().map(pair).collect::<Result<Vec<_>, String>>()?;
                message.key = Some(format!("{{{}}}", pairs.join(",")).into());
            }
        }
        if let Some(route) = &self.route {
            let topic = route.fill(|name| match name {
                "topic" => Ok::<_, String>(message.topic.to_string()),
                _ => {
                    let text = field("route", name)?.text()?.unwrap_or("null".into());
                    Ok(topic_part(&text))
                }
            })?;
            check_topic_name(&topic).map_err(|problem| format!("transform.route: {problem}"))?;
            if *topic != *message.topic && (is_own_topic(&topic) || OWN_FOLDERS.contains(&&*topic))
            {
                return Err(format!("transform.route: {topic} is an internal name"));
            }
            message.topic = topic.into();
        }
        if !self.key.is_empty() || self.route.is_some() {
            message.partition = None;
        }
        if let Some(value) = value.filter(|_| !self.mask.is_empty()) {
            let mut value =
                parse(&value).map_err(|problem| format!("transform.mask: {problem}"))?;
            self.mask.iter().for_each(|path| mask(&mut value, path));
            message.value = Some(value.to_string().into());
            let is_masked =
                |name: &str| self.mask.iter().any(|path| path.rsplit('.').next() == Some(name));
            types::forget(message, is_masked);
        }
        Ok(())
    }
}

fn parse(bytes: &[u8]) -> Result<Val, String> {
    jaq_json::read::parse_single(json::check(bytes)?.as_bytes()).map_err(|cause| cause.to_string())
}

/// A path leads through arrays, into both rows of a change event, and into the wrapper of Kafka
/// Connect's JSON.
fn mask(value: &mut Val, path: &str) {
    match value {
        Val::Arr(items) => Rc::make_mut(items).iter_mut().for_each(|item| mask(item, path)),
        Val::Obj(fields) => {
            let (fields, name) = (Rc::make_mut(fields), |text: &str| Val::from(text.to_owned()));
            if let Some(field) = fields.get_mut(&name(path)) {
                *field = if matches!(field, Val::TStr(_)) { name("****") } else { Val::Null };
            }
            let rows = ["before", "after"].map(|row| (row, path));
            let rows = rows.into_iter().filter({
                let is_change = fields.contains_key(&name("op"));
                move |_| is_change
            });
            let wrapped = fields.contains_key(&name("schema")).then_some(("payload", path));
            for (first, rest) in rows.chain(wrapped).chain(path.split_once('.')) {
                fields.get_mut(&name(first)).into_iter().for_each(|inner| mask(inner, rest));
            }
        }
        _ => {}
    }
}

fn compile(program: &str) -> Result<Filter<JustLut<Val>>, String> {
    let mut depths = program.bytes().scan(0, |depth, byte| {
        *depth += i32::from(b"([{".contains(&byte)) - i32::from(b")]}".contains(&byte));
        Some(*depth)
    });
    if program.len() > MAX_PROGRAM_BYTES || depths.any(|depth| depth > MAX_PROGRAM_DEPTH) {
        return Err("a program is up to 16 KiB long, and nests up to 64 deep".into());
    }
    let definitions = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs());
    let arena = Arena::default();
    let modules = Loader::new(definitions).load(&arena, File { code: program, path: () });
    let modules = modules.map_err(|errors| {
        let (expected, found) = match &errors[0].1 {
            load::Error::Lex(all) => (all[0].0.as_str(), all[0].1),
            load::Error::Parse(all) => (all[0].0.as_str(), all[0].1),
            load::Error::Io(_) => return "it cannot import modules".to_owned(),
        };
        match found {
            "" => format!("expected {expected} at its end"),
            _ => format!("expected {expected} at {found:.30?}"),
        }
    })?;
    // The environment holds the secrets of other connectors.
    let functions = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs());
    let functions = functions.filter(|(name, ..)| *name != "env");
    let compiled =
        Compiler::default().with_funs(functions).with_global_vars(VARIABLES).compile(modules);
    compiled.map_err(|errors| {
        let (name, undefined) = &errors[0].1[0];
        format!("there is no {} {name}", undefined.as_str())
    })
}

fn run(
    filter: &Filter<JustLut<Val>>,
    message: &Message,
    input: &[u8],
) -> Result<Vec<Bytes>, String> {
    let variables = [
        Val::from(message.topic.to_string()),
        message.key.clone().map_or(Val::Null, Val::utf8_str),
        message.timestamp.map_or(Val::Null, |time| Val::from(time.as_millis() as isize)),
    ];
    let context = Ctx::<JustLut<Val>>::new(&filter.lut, Vars::new(variables));
    let (mut outputs, mut bytes) = (Vec::new(), 0);
    for output in filter.id.run((context, parse(input)?)) {
        let failed = |stop: jaq_core::Exn<'_, Val>| {
            stop.get_err().map_or("it halted".into(), |it| format!("{:.300}", it.to_string()))
        };
        let text = output.map_err(failed)?.to_string();
        // The language has values that JSON lacks, such as NaN.
        json::check(text.as_bytes())
            .map_err(|problem| format!("in its output {text:.40}, {problem}"))?;
        bytes += text.len();
        if outputs.len() == MAX_OUTPUTS || bytes > MAX_OUTPUT_BYTES {
            return Err("it makes over 10,000 records or 64 MiB of one".into());
        }
        outputs.push(text.into());
    }
    Ok(outputs)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{self, Values};

    fn transforms(settings: &[(&str, &str)]) -> Result<Transforms, Error> {
        let values = Values::from_iter(settings.iter().map(|&(key, it)| (key.into(), it.into())));
        Transforms::new(&config::read(&values, &[]).unwrap())
    }

    /// Each output as `topic key value`, or the error.
    fn apply(settings: &[(&str, &str)], value: &str) -> String {
        let (message, mut outputs) =
            (Message::new("t", value.to_owned()).with_key("k"), Vec::new());
        if let Err(error) = transforms(settings).and_then(|it| it.apply(&message, &mut outputs)) {
            assert!(outputs.is_empty());
            return error.to_string();
        }
        let text = |bytes: &Option<Bytes>| {
            String::from_utf8_lossy(bytes.as_deref().unwrap_or(b"-")).into_owned()
        };
        Vec::from_iter(
            outputs.iter().map(|it| format!("{} {} {}", it.topic, text(&it.key), text(&it.value))),
        )
        .join("; ")
    }

    #[test]
    fn jq_reshapes_filters_and_splits_and_keeps_every_digit() {
        let row = r#"{"z":9007199254740993,"a":[1.10,12345678901234567890123456789012345678901]}"#;
        assert_eq!(apply(&[("jq", ".")], row), format!("t k {row}"));
        assert_eq!(apply(&[("jq", "select(.z < 0)")], row), "");
        assert_eq!(apply(&[("jq", "$topic, $key")], row), r#"t k "t"; t k "k""#);
    }

    #[test]
    fn a_program_cannot_stop_the_worker_or_read_its_environment() {
        for (program, problem) in [
            ("1, halt", "it halted"),
            ("repeat(1)", "over 10,000 records"),
            ("nan", "it is not JSON"),
            ("env", "there is no filter env"),
            (".a |", "at its end"),
            (&"[".repeat(100), "nests up to 64 deep"),
        ] {
            let error = apply(&[("jq", program)], "{}");
            assert!(error.starts_with("transform.jq: ") && error.contains(problem), "{error}");
        }
        assert!(apply(&[("jq", ".")], &"[".repeat(100_000)).ends_with("it nests over 128 deep"));
    }

    #[test]
    fn the_shorthands_set_the_key_route_and_mask() {
        let row = r#"{"id":7,"to":{"land":"../Côte"},"cards":[{"n":"4111"}],"pin":1}"#;
        let settings = [("key", "id"), ("route", "{topic}-{to.land}"), ("mask", "cards.n,pin")];
        let masked = r#"{"id":7,"to":{"land":"../Côte"},"cards":[{"n":"****"}],"pin":null}"#;
        assert_eq!(apply(&settings, row), format!("t-.._C_te 7 {masked}"));
        assert_eq!(
            apply(&[("key", "a, b")], r#"{"a":1,"b":"x"}"#),
            r#"t {"a":1,"b":"x"} {"a":1,"b":"x"}"#
        );
        assert_eq!(apply(&[("key", "nope")], row), "transform.key: it has no field nope");
    }

    #[test]
    fn a_change_event_is_unwrapped_or_masked_on_both_sides() {
        let event = |op| {
            format!(r#"{{"before":{{"a":"x"}},"after":{{"a":"y"}},"source":{{}},"op":"{op}"}}"#)
        };
        assert_eq!(apply(&[("unwrap", "true")], &event("u")), r#"t k {"a":"y"}"#);
        assert_eq!(apply(&[("unwrap", "true")], &event("d")), "t k -");
        assert_eq!(apply(&[("mask", "a")], &event("u")).matches("****").count(), 2);
    }
}
