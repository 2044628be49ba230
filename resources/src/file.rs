//! Files of declarations, in YAML or TOML.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytes;
use millstream_security::Secret;

use crate::{Declared, DeclaredUser, Error, Password, invalid};

const MAX_FILE_BYTES: usize = 16 << 20;
/// Enough for a file of that size.
const MAX_YAML_NODES: usize = 4_000_000;

/// How a file is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileFormat {
    /// YAML, which takes JSON too.
    Yaml,
    /// TOML.
    Toml,
}

impl Declared {
    /// What the files say together. A name that ends in `.toml` is TOML, and any other YAML.
    pub fn read(paths: &[PathBuf]) -> Result<Self, Error> {
        let mut all = Self::default();
        for path in paths {
            let merged = read_one(path).and_then(|one| {
                merge(&mut all.topics, one.topics, "topic")?;
                merge(&mut all.users, one.users, "user")?;
                one.acls.into_iter().for_each(|more| all.acls.get_or_insert_default().extend(more));
                one.quotas
                    .into_iter()
                    .for_each(|more| all.quotas.get_or_insert_default().extend(more));
                Ok(())
            });
            merged.map_err(|error| invalid(format!("{}: {error}", path.display())))?;
        }
        Ok(all)
    }

    /// Without passwords.
    pub fn to_text(&self, format: FileFormat) -> String {
        match format {
            FileFormat::Yaml => serde_saphyr::to_string(self).expect("it is plain data"),
            FileFormat::Toml => toml::to_string(self).expect("it is plain data"),
        }
    }
}

fn merge<T>(
    all: &mut Option<BTreeMap<String, T>>,
    more: Option<BTreeMap<String, T>>,
    what: &str,
) -> Result<(), Error> {
    let Some(more) = more else { return Ok(()) };
    let all = all.get_or_insert_default();
    if let Some(name) = more.keys().find(|name| all.contains_key(*name)) {
        return Err(invalid(format!("{what} {name} is in an earlier file too")));
    }
    all.extend(more);
    Ok(())
}

fn read_one(path: &Path) -> Result<Declared, Error> {
    let read = |it| io::read_to_string(DecodeReaderBytes::new(it).take(MAX_FILE_BYTES as u64 + 1));
    let text = File::open(path).and_then(read).map_err(|cause| invalid(cause.to_string()))?;
    if text.len() > MAX_FILE_BYTES {
        return Err(invalid("it is over the limit of 16 MiB"));
    }
    let is_toml = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("toml"));
    let mut declared = parse(&text, if is_toml { FileFormat::Toml } else { FileFormat::Yaml })?;
    if declared == Declared::default() {
        return Err(invalid("it declares nothing; add `topics`, `users`, `acls` or `quotas`"));
    }
    for (name, user) in declared.users.iter_mut().flatten() {
        let Some(user) = user else { continue };
        let found = find_password(user, path.parent().unwrap_or(path));
        user.password =
            found.map_err(|problem| invalid(format!("user {name}: {problem}")))?.map(Password);
    }
    Ok(declared)
}

/// Its errors quote no line, which may hold a password.
fn parse(text: &str, format: FileFormat) -> Result<Declared, Error> {
    match format {
        FileFormat::Toml => toml::from_str(text).map_err(|error: toml::de::Error| {
            let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
            let message = &rephrased(error.message());
            let expected =
                message.rsplit_once(", expected ").filter(|_| message.starts_with("invalid type"));
            invalid(format!(
                "line {line}: {}",
                expected.map_or(message.into(), |it| format!("expected {}", it.1))
            ))
        }),
        FileFormat::Yaml => {
            let budget =
                serde_saphyr::budget! { max_nodes: MAX_YAML_NODES, max_events: 2 * MAX_YAML_NODES };
            let options = serde_saphyr::options! { with_snippet: false, strict_booleans: true, budget: budget };
            let parsed: Result<Option<_>, _> = serde_saphyr::from_str_with_options(text, options);
            parsed
                .map(Option::unwrap_or_default)
                .map_err(|error| invalid(rephrased(&error.to_string())))
        }
    }
}

fn rephrased(message: &str) -> String {
    // A slip in a password's line makes a key of it.
    let user_key = message.split_once("unknown field ").zip(message.rsplit_once(", expected "));
    match user_key.filter(|(_, (_, expected))| expected.contains("password_file")) {
        Some(((before, _), (_, expected))) => format!("{before}unknown field, expected {expected}"),
        None if message.contains("from_str_multiple") => {
            "it has several YAML documents; join them, or give each its own -f".into()
        }
        None => message.into(),
    }
}

fn find_password(user: &mut DeclaredUser, directory: &Path) -> Result<Option<Secret>, String> {
    let secret = match (user.password.take(), user.password_file.take()) {
        (Some(_), Some(_)) => return Err("give either `password` or `password_file`".into()),
        (None, Some(path)) => {
            Secret::from_file(&directory.join(path)).map_err(|it| it.to_string())?
        }
        (Some(Password(text)), None) => {
            match text.expose().strip_prefix("${").and_then(|it| it.strip_suffix('}')) {
                Some(name) => Secret::new(
                    std::env::var(name).map_err(|_| format!("the variable {name} is not set"))?,
                ),
                None if text.expose().starts_with('$') || text.expose().contains("${") => {
                    return Err("write a variable as the whole password, as ${NAME}; a password that begins with $ goes in a variable or a `password_file`".into());
                }
                None => text,
            }
        }
        (None, None) => return Ok(None),
    };
    if secret.expose().is_empty() { Err("the password is empty".into()) } else { Ok(Some(secret)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const YAML: &str = "
topics:
  orders: { partitions: 3, replicas: 1, configs: { retention.ms: -1, cleanup.policy: [compact, delete] } }
  007: { partitions: 1, replicas: 1 }
users:
  no: {}
acls:
  - { user: no, allow: [Read, describe_configs], topic: shop., prefix: true }
quotas:
  - { user: '*', produce: 1MiB }
";

    #[test]
    fn both_formats_say_the_same_and_read_back() {
        let declared = parse(YAML, FileFormat::Yaml).unwrap();
        let topics = declared.topics.as_ref().unwrap();
        assert_eq!(Vec::from_iter(topics.keys()), ["007", "orders"]);
        assert_eq!(
            topics["orders"].as_ref().unwrap().configs["cleanup.policy"].0,
            "compact,delete"
        );
        let acls = declared.acls.as_ref().unwrap()[0].acls().unwrap();
        assert_eq!(
            acls[1].to_string(),
            "allow no describe-configs on every topic that begins with shop."
        );
        assert_eq!(declared.quotas.as_ref().unwrap()[0].produce, Some(crate::Rate(1 << 20)));
        for format in [FileFormat::Yaml, FileFormat::Toml] {
            assert_eq!(parse(&declared.to_text(format), format).unwrap(), declared);
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line_and_without_a_password() {
        for (text, format, advice) in [
            ("topics:\n  a:\n    partition: 3", FileFormat::Yaml, "line 3"),
            ("topics:\n  a:\n  a:", FileFormat::Yaml, "duplicate"),
            ("users:\n  a: { password: '31337', pasword: x }", FileFormat::Yaml, "line 2"),
            ("users:\n  a: {password:31337}", FileFormat::Yaml, "unknown field"),
            ("users:\n  a: {password: x,31337}", FileFormat::Yaml, "unknown field"),
            ("users:\n  a:\n    password: #31337", FileFormat::Yaml, "a password is text"),
            ("topics: {}\n---\nusers: {}", FileFormat::Yaml, "its own -f"),
            ("users:\n  a: '31337'", FileFormat::Yaml, "line 2"),
            ("[users]\na = '31337'", FileFormat::Toml, "line 2"),
            ("[users.a]\npassword = 31337", FileFormat::Toml, "line 2: a password is text"),
            ("[topics.a.configs]\nretention.ms = 1", FileFormat::Toml, "dots in quotes"),
        ] {
            let problem = parse(text, format).unwrap_err().to_string();
            assert!(problem.contains(advice) && !problem.contains("31337"), "{problem}");
        }
    }
}
