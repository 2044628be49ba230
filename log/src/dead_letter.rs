//! The headers that say where a dead letter came from, and why.

use bytes::Bytes;
use millstream_core::Origin;

use crate::Record;

/// Kafka Connect has others that begin like this.
const PREFIX: &str = "__connect.errors.";
const TOPIC: &str = "__connect.errors.topic";
const PARTITION: &str = "__connect.errors.partition";
const OFFSET: &str = "__connect.errors.offset";
const CONNECTOR: &str = "__connect.errors.connector.name";
const CAUSE: &str = "__connect.errors.exception.message";

const MAX_CAUSE_CHARS: usize = 1000;

/// What the headers of a dead letter say, whether an app or a connector set it aside. They have
/// Kafka Connect's names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The topic that it was read from, or that a source was to write it to.
    pub topic: Option<String>,
    /// Its record, if it was read from the log.
    pub origin: Option<Origin>,
    /// The connector, if it was not an app.
    pub connector: Option<String>,
    /// Why it failed.
    pub cause: Option<String>,
}

impl DeadLetter {
    /// Reads the headers of a record of a dead-letter topic.
    pub fn of<K, V>(record: &Record<K, V>) -> Self {
        Self::read(|name| record.header(name))
    }

    /// Reads the headers of a fetched record, and takes them off.
    #[doc(hidden)]
    pub fn take_from(headers: &mut Vec<(Bytes, Option<Bytes>)>) -> Self {
        let own =
            Vec::from_iter(headers.extract_if(.., |(name, _)| name.starts_with(PREFIX.as_bytes())));
        Self::read(|wanted| own.iter().rfind(|(name, _)| name == wanted)?.1.as_ref())
    }

    fn read<'a>(header: impl Fn(&str) -> Option<&'a Bytes>) -> Self {
        let text = |name| Some(String::from_utf8_lossy(header(name)?).into_owned());
        let origin = || {
            Some(Origin::new(
                text(TOPIC)?,
                text(PARTITION)?.parse().ok()?,
                text(OFFSET)?.parse().ok()?,
            ))
        };
        Self {
            topic: text(TOPIC),
            origin: origin(),
            connector: text(CONNECTOR),
            cause: text(CAUSE),
        }
    }

    /// The headers to write.
    #[doc(hidden)]
    pub fn headers(
        topic: Option<&str>,
        origin: Option<&Origin>,
        connector: Option<&str>,
        cause: &str,
    ) -> Vec<(&'static str, String)> {
        let headers = [
            (TOPIC, topic.map(str::to_owned)),
            (PARTITION, origin.map(|origin| origin.partition().to_string())),
            (OFFSET, origin.map(|origin| origin.offset().to_string())),
            (CONNECTOR, connector.map(str::to_owned)),
            (CAUSE, Some(format!("{cause:.MAX_CAUSE_CHARS$}"))),
        ];
        headers.into_iter().filter_map(|(name, text)| Some((name, text?))).collect()
    }
}
