mod avro;
#[cfg(all(feature = "json-schema", feature = "protobuf"))]
mod codecs;
mod compatibility;
mod registry;

/// An Avro record of these fields.
fn record(fields: &str) -> String {
    format!(r#"{{"type": "record", "name": "R", "fields": [{fields}]}}"#)
}

#[track_caller]
fn assert_says(text: impl ToString, part: &str) {
    assert!(text.to_string().contains(part), "{part:?} is not in: {}", text.to_string());
}
