//! Codecs, and Confluent's wire format: a zero, a schema's id in four bytes, and the value.

mod as_json;
mod avro;
#[cfg(feature = "json-schema")]
mod json_schema;
#[cfg(feature = "protobuf")]
mod protobuf;
mod readers;
mod registered;

use std::time::Duration;

pub use as_json::AsJson;
pub use avro::Avro;
#[cfg(feature = "json-schema")]
pub use json_schema::JsonSchema;
use millstream_core::BoxError;
use millstream_core::Error;
use millstream_log::host::wait_or_failure;
#[cfg(feature = "protobuf")]
pub use protobuf::Protobuf;
pub use registered::Registered;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(10);

/// The id of a value in the wire format, and what follows it.
#[inline]
pub fn schema_id(bytes: &[u8]) -> Option<(u32, &[u8])> {
    match *bytes {
        [0, a, b, c, d, ref payload @ ..] => Some((u32::from_be_bytes([a, b, c, d]), payload)),
        _ => None,
    }
}

#[inline]
fn unframe(bytes: &[u8]) -> Result<(u32, &[u8]), BoxError> {
    schema_id(bytes).ok_or_else(|| {
        "it does not begin with a zero and a schema's id; was it written without a registry?".into()
    })
}

fn frame(id: u32, output: &mut Vec<u8>) {
    output.push(0);
    output.extend(id.to_be_bytes());
}

/// Asks until the registry answers.
async fn patiently<T, F: Future<Output = Result<T, Error>>>(
    ask: impl Fn() -> F,
) -> Result<T, Error> {
    let mut delay = FIRST_DELAY;
    loop {
        match ask().await {
            Err(error) if error.is_outage() => {
                tracing::warn!("waiting for the schema registry: {:?}", error.to_string())
            }
            outcome => return outcome,
        }
        tokio::time::sleep(delay).await;
        delay = MAX_DELAY.min(delay * 2);
    }
}

/// Calls a codec outside a stream. The inner error is the record's fault, and the outer is not.
pub async fn settle<T>(
    mut call: impl FnMut() -> Result<T, BoxError>,
) -> Result<Result<T, Error>, Error> {
    loop {
        let wait = match call().map_err(wait_or_failure) {
            Ok(value) => return Ok(Ok(value)),
            Err(Err(error)) => return Ok(Err(error)),
            Err(Ok(wait)) => wait,
        };
        wait.await.map_err(|cause| {
            cause
                .downcast()
                .map_or_else(|it| Error::new(millstream_core::ErrorKind::Failed, it), |it| *it)
        })?;
    }
}
