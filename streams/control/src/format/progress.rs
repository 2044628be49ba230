//! The watermarks that are committed with each input offset, as its metadata.

use millstream_core::BoxError;
use millstream_core::host::NO_TIME;
use millstream_log::versioned::unknown_version;
use millstream_protocol::offset_metadata::OWN_PREFIX;

const VERSION: &str = "1";
const LEAP: &str = " leap=";
const BUSY: &str = " busy";

/// Under Kafka's default `offset.metadata.max.bytes`.
const MAX_METADATA_BYTES: usize = 4000;

/// How far time has come in one input partition of a task.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// One for an ordinary topic, or one for each sender of a repartition topic.
    pub watermarks: Vec<i64>,
    /// A watermark that the last record asked for, which counts if the next one agrees.
    pub leap: Option<i64>,
    /// Whether the task still has due timers or windows to work off.
    pub is_busy: bool,
}

impl Progress {
    /// Whether an app committed `metadata`.
    pub fn is_in(metadata: &str) -> bool {
        metadata
            .strip_prefix(OWN_PREFIX)
            .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    }

    /// The metadata of an offset from which time starts afresh.
    pub(crate) fn fresh_metadata() -> String {
        Self { watermarks: vec![NO_TIME], leap: None, is_busy: false }.encode()
    }

    /// Writes each sender's watermark or, if they are too many, only the lowest. That is safe: the
    /// others merely count again from when they are next heard.
    pub fn encode(&self) -> String {
        let text = |&time: &i64| if time == NO_TIME { "-".to_owned() } else { time.to_string() };
        let each = self.watermarks.iter().map(text).collect::<Vec<_>>().join(",");
        let leap = self.leap.map(|leap| format!("{LEAP}{leap}")).unwrap_or_default();
        let busy = if self.is_busy { BUSY } else { "" };
        let metadata = format!("{OWN_PREFIX}{VERSION} {each}{leap}{busy}");
        if metadata.len() <= MAX_METADATA_BYTES {
            return metadata;
        }
        Self { watermarks: vec![self.lowest()], ..*self }.encode()
    }

    /// Reads the watermarks of `senders`. Those not listed get the lowest, so time never goes back.
    pub fn decode(metadata: &str, senders: usize) -> Result<Self, BoxError> {
        let mut progress = Self::decode_listed(metadata)?;
        progress.watermarks.resize(senders, progress.lowest());
        Ok(progress)
    }

    /// Reads as many watermarks as `metadata` lists.
    pub fn decode_listed(metadata: &str) -> Result<Self, BoxError> {
        // Another program's tool leaves no metadata, and time then starts afresh.
        let Some((version, rest)) =
            metadata.strip_prefix(OWN_PREFIX).and_then(|it| it.split_once(' '))
        else {
            return Ok(Self::default());
        };
        if version != VERSION {
            return Err(unknown_version("a committed offset", version).into());
        }
        let (rest, is_busy) = rest.strip_suffix(BUSY).map_or((rest, false), |rest| (rest, true));
        let (each, leap) =
            rest.split_once(LEAP).map_or((rest, None), |(each, it)| (each, Some(it)));
        let parse = |text: &str| if text == "-" { Ok(NO_TIME) } else { text.parse() };
        let watermarks = each.split(',').map(parse).collect::<Result<_, _>>()?;
        Ok(Self { watermarks, leap: leap.map(str::parse).transpose()?, is_busy })
    }

    /// The partition's watermark, which is the lowest of its senders'.
    pub fn lowest(&self) -> i64 {
        self.watermarks.iter().copied().min().unwrap_or(NO_TIME)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn idle(watermarks: impl Into<Vec<i64>>) -> Progress {
        Progress { watermarks: watermarks.into(), leap: None, is_busy: false }
    }

    #[test]
    fn a_leap_survives() {
        let progress = Progress { watermarks: vec![7], leap: Some(-9), is_busy: true };
        assert_eq!(progress.encode(), "millstream/1 7 leap=-9 busy");
        assert_eq!(Progress::decode(&progress.encode(), 1).unwrap(), progress);
    }

    #[test]
    fn the_text_is_pinned() {
        let busy = Progress { watermarks: vec![i64::MAX], leap: None, is_busy: true };
        for (progress, text) in [
            (idle([7, NO_TIME, -3]), "millstream/1 7,-,-3"),
            (busy, "millstream/1 9223372036854775807 busy"),
        ] {
            assert_eq!(progress.encode(), text);
            assert_eq!(Progress::decode(text, progress.watermarks.len()).unwrap(), progress);
        }
        assert_eq!(Progress::decode("", 2).unwrap(), idle([NO_TIME; 2]));
        let newer = Progress::decode("millstream/2 7", 1).unwrap_err();
        assert!(newer.to_string().contains("newer Millstream"));
    }

    #[test]
    fn senders_that_are_new_or_did_not_fit_start_from_the_lowest() {
        assert_eq!(Progress::decode(&idle([9, 4]).encode(), 3).unwrap(), idle([9, 4, 4]));
        let many =
            Progress { watermarks: (1_000_000..1_001_000).collect(), leap: None, is_busy: true };
        let lowest = Progress { watermarks: vec![1_000_000; 1000], leap: None, is_busy: true };
        assert_eq!(Progress::decode(&many.encode(), 1000).unwrap(), lowest);
    }
}
