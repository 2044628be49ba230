//! Records that are set aside, with where they came from and why.

use std::sync::Arc;

use bytes::Bytes;
use millstream_core::Error;
use millstream_log::DeadLetter;

use crate::Message;
use crate::config::secrets;
use crate::prepared::Prepared;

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
    if let Some(origin) = &original.origin {
        cause = cause.replacen(&format!("{origin}: "), "", 1);
    }
    let (name, cause) = (connector.config.name(), secrets::scrub(&cause, &connector.config.values));
    let headers =
        DeadLetter::headers(Some(&original.topic), original.origin.as_ref(), Some(name), &cause);
    let header = |(name, text): (&'static str, String)| (Bytes::from(name), Some(text.into()));
    original.headers.extend(headers.into_iter().map(header));
    Ok(Message { topic: Arc::from(&**topic), partition: None, timestamp: None, ..original })
}
