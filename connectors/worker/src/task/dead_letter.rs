//! Records that are set aside, with where they came from and why.

use std::sync::Arc;

use bytes::Bytes;
use millstream_core::{Error, Origin};

use crate::Message;
use crate::config::secrets;
use crate::prepared::Prepared;

const PREFIX: &str = "__connect.errors.";
const MAX_CAUSE_CHARS: usize = 1000;

/// What the headers of a dead letter say. They have Kafka Connect's names.
#[derive(Clone, Debug, PartialEq, Eq)]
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
    /// Reads the headers of `message`, and takes them off.
    pub fn take_from(message: &mut Message) -> Self {
        let headers =
            message.headers.extract_if(.., |(name, _)| name.starts_with(PREFIX.as_bytes()));
        let headers = Vec::from_iter(headers);
        let text = |name: &str| {
            let (_, value) =
                headers.iter().rfind(|(it, _)| it[PREFIX.len()..] == *name.as_bytes())?;
            Some(String::from_utf8_lossy(value.as_ref()?).into_owned())
        };
        let origin = || {
            Some(Origin::new(
                text("topic")?,
                text("partition")?.parse().ok()?,
                text("offset")?.parse().ok()?,
            ))
        };
        let (topic, connector) = (text("topic"), text("connector.name"));
        Self { topic, origin: origin(), connector, cause: text("exception.message") }
    }
}

/// The dead letter for `original`, or `error` if the connector keeps none.
pub(super) fn of(
    connector: &Prepared,
    mut original: Message,
    error: Error,
) -> Result<Message, Error> {
    let Some(topic) = &connector.common.dead_letters else {
        let problem =
            format!("{error:#}; to set such records aside, name a topic in `dead_letters`");
        return Err(Error::new(millstream_core::ErrorKind::Failed, problem));
    };
    let mut cause = format!("{error:#}");
    let mut headers = vec![("topic", original.topic.to_string())];
    if let Some(origin) = &original.origin {
        cause = cause.replacen(&format!("{origin}: "), "", 1);
        headers.push(("partition", origin.partition().to_string()));
        headers.push(("offset", origin.offset().to_string()));
    }
    let cause = secrets::scrub(&cause, &connector.config.values);
    headers.push(("connector.name", connector.config.name().into()));
    headers.push(("exception.message", format!("{cause:.MAX_CAUSE_CHARS$}")));
    let header =
        |(name, text): (&str, String)| (Bytes::from(format!("{PREFIX}{name}")), Some(text.into()));
    original.headers.extend(headers.into_iter().map(header));
    Ok(Message { topic: Arc::from(&**topic), partition: None, timestamp: None, ..original })
}
