//! Connector files, in TOML or YAML.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;
use millstream_core::{Error, ErrorKind};
use saphyr_parser::{Event, Parser, ScalarStyle};
use toml::de::{DeTable, DeValue};

use super::{Config, Kind, Place};
use crate::invalid;

const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 16;

/// A key with its line, and its text unless it is a table.
struct Entry {
    path: Vec<String>,
    line: usize,
    text: Option<String>,
}

/// A line, and what is wrong there.
type Problem = (usize, String);

pub(super) fn read(path: &Path) -> Result<Vec<Config>, Error> {
    let file = path.display().to_string();
    let read = |it| io::read_to_string(DecodeReaderBytes::new(it).take(MAX_FILE_BYTES as u64 + 1));
    let text = File::open(path).and_then(read);
    let text =
        text.map_err(|cause| Error::new(ErrorKind::Io, format!("cannot read {file}: {cause}")))?;
    if text.len() > MAX_FILE_BYTES {
        return Err(invalid(format!("{file} is over the limit of 1 MiB for a connector file")));
    }
    let is_yaml = path.extension().is_some_and(|it| it == "yaml" || it == "yml");
    let entries = if is_yaml { from_yaml(&text) } else { from_toml(&text) };
    match entries.and_then(|entries| connectors(&file, entries)) {
        Ok(configs) if configs.is_empty() => {
            Err(invalid(format!("{file} has no connector; add one under `sources` or `sinks`")))
        }
        Ok(configs) => Ok(configs),
        Err((line, problem)) => Err(invalid(format!("{file}: line {line}: {problem}"))),
    }
}

fn connectors(file: &str, mut entries: Vec<Entry>) -> Result<Vec<Config>, Problem> {
    entries.sort_by_key(|entry| entry.line);
    let mut configs = Vec::<Config>::new();
    for Entry { path, line, text } in entries {
        let kind = match path[0].as_str() {
            "sources" => Kind::Source,
            "sinks" => Kind::Sink,
            other => return Err((line, format!("{other:.100} is neither `sources` nor `sinks`"))),
        };
        if path.len() < 3 && text.is_some() {
            let advice = format!("give each connector a table of its own, as {}.NAME", path[0]);
            return Err((line, format!("{} is not a connector; {advice}", path.join("."))));
        }
        let Some(name) = path.get(1) else { continue };
        let index = configs.iter().position(|it| it.kind == kind && it.name == *name);
        let index = index.unwrap_or_else(|| {
            let place = Place { file: file.into(), lines: [(String::new(), line)].into() };
            configs.push(Config { place: Some(place), ..Config::new(kind, name, "") });
            configs.len() - 1
        });
        let (Config { type_name, values, place: Some(place), .. }, Some(text)) =
            (&mut configs[index], text)
        else {
            continue;
        };
        let key = path[2..].join(".");
        if let Some(first) = place.lines.insert(key.clone(), line) {
            return Err((line, format!("{key} is set on line {first} too")));
        } else if key == "type" {
            *type_name = text;
        } else {
            values.insert(key, text);
        }
    }
    Ok(configs)
}

fn list_text(items: &[String]) -> String {
    let is_plain = |it: &String| !it.is_empty() && !it.contains([',', '[']) && it.trim() == it;
    match items.iter().all(is_plain) {
        true => items.join(","),
        false => serde_json::to_string(items).expect("text always encodes"),
    }
}

const NOT_A_LIST: &str = "a list here holds plain values only; name each table instead";

fn from_toml(text: &str) -> Result<Vec<Entry>, Problem> {
    let line_ends = Vec::from_iter(memchr::memchr_iter(b'\n', text.as_bytes()));
    let line_at = |at: usize| line_ends.partition_point(|&end| end < at) + 1;
    let root = DeTable::parse(text).map_err(|error| {
        (line_at(error.span().map_or(0, |it| it.start)), error.message().into())
    })?;
    let (mut entries, mut tables) = (Vec::new(), vec![(Vec::new(), root.get_ref())]);
    while let Some((parent, table)) = tables.pop() {
        for (key, value) in table {
            let path = [&parent[..], &[key.get_ref().to_string()]].concat();
            let line = line_at(key.span().start);
            let plain = |value: &toml::Spanned<DeValue<'_>>| match value.get_ref() {
                DeValue::String(text) => Ok(text.to_string()),
                DeValue::Array(_) | DeValue::Table(_) => Err((line, NOT_A_LIST.to_owned())),
                _ => Ok(text[value.span()].replace('_', "")),
            };
            let text = match value.get_ref() {
                DeValue::Table(table) => {
                    tables.push((path.clone(), table));
                    None
                }
                DeValue::Array(items) => {
                    Some(list_text(&items.iter().map(plain).collect::<Result<Vec<_>, _>>()?))
                }
                _ => Some(plain(value)?),
            };
            entries.push(Entry { path, line, text });
        }
    }
    Ok(entries)
}

/// Every scalar is taken as it is written, so `007` and `no` stay text.
fn from_yaml(text: &str) -> Result<Vec<Entry>, Problem> {
    let (mut entries, mut path) = (Vec::new(), Vec::new());
    let (mut key, mut list) = (None::<(String, usize)>, None::<Vec<String>>);
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| (error.marker().line(), error.info().into()))?;
        let refuse = |problem: &str| Err((span.start.line(), problem.to_owned()));
        let text = match (event, &mut list, &key) {
            (Event::Alias(_), ..) => return refuse("aliases are not supported; write it out"),
            (Event::Scalar(text, ..), Some(items), _) => {
                items.push(text.into());
                continue;
            }
            (Event::Scalar(text, ..), None, None) => {
                key = Some((text.into(), span.start.line()));
                continue;
            }
            (Event::Scalar(text, ScalarStyle::Plain, ..), ..)
                if matches!(&*text, "" | "~" | "null") =>
            {
                None
            }
            (Event::Scalar(text, ..), ..) => Some(text.into()),
            (Event::SequenceStart(..), None, Some(_)) => {
                list = Some(Vec::new());
                continue;
            }
            (Event::SequenceStart(..), ..) | (Event::MappingStart(..), Some(_), _) => {
                return refuse(NOT_A_LIST);
            }
            (Event::SequenceEnd, ..) => list.take().map(|items| list_text(&items)),
            (Event::MappingStart(..), ..) if path.len() >= MAX_DEPTH => {
                return refuse("it is nested over 16 deep");
            }
            (Event::MappingStart(..), ..) => {
                if let Some((key, line)) = key.take() {
                    path.push(key);
                    entries.push(Entry { path: path.clone(), line, text: None });
                }
                continue;
            }
            (Event::MappingEnd, ..) => {
                path.pop();
                continue;
            }
            _ => continue,
        };
        let (key, line) = key.take().expect("a value follows a key");
        entries.push(Entry { path: [&path[..], &[key]].concat(), line, text });
    }
    Ok(entries)
}
