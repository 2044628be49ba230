//! What one page is sent. The server remembers nothing about it: the page keeps the cursor.

use millstream::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

/// Where a page asks to start, as in `?from=offset&at=12`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Request {
    from: String,
    at: String,
}

impl Request {
    fn start(&self) -> Result<Start, Error> {
        let invalid = |problem: String| Error::new(ErrorKind::Invalid, problem);
        let Self { from, at } = self;
        match from.as_str() {
            "beginning" => Ok(Start::Beginning),
            "latest" => Ok(Start::Last(4)),
            "cursor" => at.parse().map(Start::At),
            "time" => at.parse().map(Start::Time),
            "offset" => at.parse().map(Start::Offset).map_err(|_| {
                invalid(format!("{at:.40?} is not an offset, which is a whole number such as 12"))
            }),
            _ => Err(invalid("`from` must be beginning, latest, offset, cursor or time".into())),
        }
    }
}

/// The starting cursor, then each record with the cursor that resumes after it. A failure becomes
/// the last message.
pub(crate) async fn messages(numbers: &Topic<(), u32>, request: &Request) -> Source<Value> {
    let report = |error: &Error| json!({ "error": error.to_string() });
    match replay(numbers, request).await {
        Ok(messages) => messages.recover(move |error| Some(report(error))),
        Err(error) => Source::single(report(&error)),
    }
}

async fn replay(numbers: &Topic<(), u32>, request: &Request) -> Result<Source<Value>, Error> {
    // With this, a page that pauses before its first record still resumes in the right place.
    let cursor = numbers.cursor(request.start()?).await?;
    let started = Source::single(json!({ "cursor": cursor }));
    Ok(started.concat(numbers.records(cursor).map(|record| {
        json!({
            "cursor": record.cursor(),
            "record": {
                "partition": record.partition(),
                "offset": record.offset(),
                "time": record.timestamp().as_millis(),
                "value": record.value(),
            },
        })
    })))
}
