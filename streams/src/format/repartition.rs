//! The records of repartition topics: elements, and their senders' watermarks.

use millstream_core::BoxError;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::state::write_named;

const VERSION: u8 = 1;
const ELEMENT: u8 = 0;
const WATERMARK: u8 = 1;

/// What a repartition record's value holds.
#[derive(Debug, PartialEq)]
pub(crate) enum Message<K, V> {
    Element {
        time: i64,
        /// The watermark of the input it came from, which alone decides whether it is late.
        watermark: i64,
        key: K,
        value: V,
    },
    Watermark(SenderWatermark),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SenderWatermark {
    /// The partition of the task that sent it.
    pub(crate) sender: u32,
    pub(crate) watermark: i64,
    /// Whether its inputs have all gone quiet.
    pub(crate) idle: bool,
}

#[inline]
pub(crate) fn write_element(
    (time, watermark): (i64, i64),
    key: &impl Serialize,
    value: &impl Serialize,
    output: &mut Vec<u8>,
) -> Result<(), BoxError> {
    output.extend_from_slice(&[VERSION, ELEMENT]);
    write_named(&(time, time.wrapping_sub(watermark), key, value), output)
}

pub(crate) fn write_watermark(watermark: &SenderWatermark, output: &mut Vec<u8>) {
    output.extend_from_slice(&[VERSION, WATERMARK]);
    write_named(watermark, output).expect("integers and a flag always encode");
}

#[inline]
pub(crate) fn read<K: DeserializeOwned, V: DeserializeOwned>(
    bytes: &[u8],
) -> Result<Message<K, V>, BoxError> {
    match super::strip_version("a repartitioned record", VERSION, bytes)? {
        [ELEMENT, body @ ..] => {
            let (time, lead, key, value): (i64, i64, K, V) = rmp_serde::from_slice(body)?;
            Ok(Message::Element { time, watermark: time.wrapping_sub(lead), key, value })
        }
        [WATERMARK, body @ ..] => Ok(Message::Watermark(rmp_serde::from_slice(body)?)),
        _ => Err("this is not a repartitioned record".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_are_pinned() {
        let mut bytes = Vec::new();
        write_element((100, 40), &"k", &7, &mut bytes).unwrap();
        assert_eq!(bytes, b"\x01\x00\x94\x64\x3c\xa1k\x07");
        let element = Message::Element { time: 100, watermark: 40, key: 'k', value: 7 };
        assert_eq!(read(&bytes).unwrap(), element);

        let (watermark, mut bytes) =
            (SenderWatermark { sender: 2, watermark: 9, idle: true }, Vec::new());
        write_watermark(&watermark, &mut bytes);
        assert_eq!(bytes, b"\x01\x01\x83\xa6sender\x02\xa9watermark\x09\xa4idle\xc3");
        assert_eq!(read::<(), ()>(&bytes).unwrap(), Message::Watermark(watermark));
    }

    #[test]
    fn extreme_times_survive() {
        for (time, watermark) in [(5, i64::MIN), (i64::MIN, i64::MIN), (-5, i64::MAX)] {
            let mut bytes = Vec::new();
            write_element((time, watermark), &(), &(), &mut bytes).unwrap();
            assert_eq!(
                read(&bytes).unwrap(),
                Message::Element { time, watermark, key: (), value: () }
            );
        }
    }
}
