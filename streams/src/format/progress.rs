//! The watermarks that are committed with each input offset, as its metadata.

use millstream_core::BoxError;
use millstream_core::host::NO_TIME;

/// Millstream's broker never expires an offset whose metadata starts like this.
const PREFIX: &str = "millstream/";
const VERSION: &str = "1";

/// Under Kafka's default `offset.metadata.max.bytes`.
const MAX_METADATA_BYTES: usize = 4000;

/// Writes each sender's watermark or, if they are too many, only the lowest. That is safe: the
/// others merely count again from when they are next heard.
pub(crate) fn encode(watermarks: &[i64]) -> String {
    let text = |&time: &i64| if time == NO_TIME { "-".to_owned() } else { time.to_string() };
    let each = watermarks.iter().map(text).collect::<Vec<_>>().join(",");
    let metadata = format!("{PREFIX}{VERSION} {each}");
    match watermarks.iter().min() {
        Some(&lowest) if metadata.len() > MAX_METADATA_BYTES => encode(&[lowest]),
        _ => metadata,
    }
}

/// Reads the watermarks of `senders`. Those not listed get the lowest, so time never goes back.
pub(crate) fn decode(metadata: &str, senders: usize) -> Result<Vec<i64>, BoxError> {
    // A tool that resets offsets leaves no metadata, and time then starts afresh.
    let Some((version, each)) = metadata.strip_prefix(PREFIX).and_then(|rest| rest.split_once(' '))
    else {
        return Ok(vec![NO_TIME; senders]);
    };
    if version != VERSION {
        return Err(super::unknown_version("a committed offset", version));
    }
    let parse = |text: &str| if text == "-" { Ok(NO_TIME) } else { text.parse() };
    let mut watermarks = each.split(',').map(parse).collect::<Result<Vec<i64>, _>>()?;
    let lowest = watermarks.iter().copied().min().unwrap_or(NO_TIME);
    watermarks.resize(senders, lowest);
    Ok(watermarks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_is_pinned() {
        assert_eq!(encode(&[7, NO_TIME, -3]), "millstream/1 7,-,-3");
        assert_eq!(decode("millstream/1 7,-,-3", 3).unwrap(), [7, NO_TIME, -3]);
        assert_eq!(decode("", 2).unwrap(), [NO_TIME; 2]);
        assert!(decode("millstream/2 7", 1).unwrap_err().to_string().contains("newer Millstream"));
    }

    #[test]
    fn senders_that_are_new_or_did_not_fit_start_from_the_lowest() {
        assert_eq!(decode(&encode(&[9, 4]), 3).unwrap(), [9, 4, 4]);
        let many: Vec<i64> = (1_000_000..1_001_000).collect();
        assert_eq!(decode(&encode(&many), 1000).unwrap(), [1_000_000; 1000]);
    }
}
