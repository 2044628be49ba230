//! Where a log is: a directory or a cluster.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use millstream_core::{Error, ErrorKind};

/// Where a log is. [`Log::open`](crate::Log::open) makes one from a string or a path.
///
/// | Given | Means |
/// |---|---|
/// | `"host:9092"`, `"a:9092,b:9092"` | A cluster, Millstream or Kafka |
/// | `"./data"`, `"/var/lib/data"`, any `Path` | A directory |
/// | `"data"` | That directory if it exists. Otherwise it could be a host, so it is refused |
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location(Given);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Given {
    Text(String),
    Path(PathBuf),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Resolved {
    Directory(PathBuf),
    /// Addresses between commas.
    Cluster(String),
}

impl Location {
    pub(crate) fn resolve(&self) -> Result<Resolved, Error> {
        match &self.0 {
            Given::Path(path) if !path.as_os_str().is_empty() => {
                Ok(Resolved::Directory(path.clone()))
            }
            Given::Path(_) => interpret(""),
            Given::Text(text) => interpret(text),
        }
        .map_err(|problem| Error::new(ErrorKind::Invalid, problem))
    }
}

fn interpret(text: &str) -> Result<Resolved, String> {
    if text.trim().is_empty() {
        return Err("no log is named: give a directory such as ./data, or HOST:PORT".into());
    }
    if let Some((scheme, rest)) = text.split_once("://") {
        return Err(format!("a log is a path or HOST:PORT, without {scheme}://; try {rest}"));
    }
    if text.starts_with("~/") {
        return Err(format!("the ~ in {text} was not expanded by a shell: give the full path"));
    }
    if text.contains('/') {
        return Ok(Resolved::Directory(text.into()));
    }
    match text.split(',').map(str::trim).find(|address| !is_address(address)) {
        None => Ok(Resolved::Cluster(text.into())),
        Some(_) if Path::new(text).is_dir() => Ok(Resolved::Directory(text.into())),
        Some(address) if text.contains([':', ',']) => {
            Err(format!("{address:?} is not HOST:PORT, with a port from 1 to 65535"))
        }
        Some(_) => Err(format!(
            "{text:?} is not an existing directory: write ./{text} for a directory, \
             or {text}:9092 for a cluster"
        )),
    }
}

fn is_address(text: &str) -> bool {
    text.rsplit_once(':').is_some_and(|(host, port)| {
        let is_bracketed = host.starts_with('[') && host.ends_with(']');
        let is_name = !host.is_empty() && !host.contains([':', ' ']);
        (is_bracketed || is_name) && port.parse::<u16>().is_ok_and(|port| port != 0)
    })
}

macro_rules! locations_from {
    ($variant:ident: $($given:ty),*) => {$(
        impl From<$given> for Location {
            fn from(given: $given) -> Self {
                Self(Given::$variant(given.into()))
            }
        }
    )*};
}

locations_from!(Text: &str, String, &String);
locations_from!(Path: &Path, PathBuf, &PathBuf);

/// Refuses at once what opening would refuse for its spelling.
impl FromStr for Location {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let location = Self::from(text);
        location.resolve().map(|_| location)
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Given::Text(text) => text.fmt(f),
            Given::Path(path) => path.display().fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_clusters_and_paths_are_directories() {
        let cluster = Location::from("a:9092, [::1]:1").resolve().unwrap();
        assert_eq!(cluster, Resolved::Cluster("a:9092, [::1]:1".into()));
        for text in ["./new", "/var/a:9092", "new/", ".", "src"] {
            assert_eq!(Location::from(text).resolve().unwrap(), Resolved::Directory(text.into()));
        }
        let path = Path::new("a:9092");
        assert_eq!(Location::from(path).resolve().unwrap(), Resolved::Directory(path.into()));
    }

    #[test]
    fn what_could_be_either_is_refused_with_the_fix() {
        for (text, advice) in [
            ("kafka", "./kafka for a directory, or kafka:9092"),
            ("a:9092,b", r#""b" is not HOST:PORT"#),
            ("a:99999", "port from 1 to 65535"),
            ("PLAINTEXT://a:9092", "try a:9092"),
            ("~/data", "give the full path"),
            ("", "no log is named"),
        ] {
            let error = Location::from(text).resolve().unwrap_err();
            assert!(error.to_string().contains(advice), "{error}");
        }
    }
}
