//! Points in time, as records carry them.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use millstream_core::{Error, ErrorKind};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A point in time, to the millisecond.
///
/// It prints and parses as RFC 3339, such as `2015-09-12T01:00:00Z`. In JSON it is that text, and
/// it also reads a number of milliseconds since 1970.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The time on the system's clock.
    #[inline]
    pub fn now() -> Self {
        // Sinks ask for every record, and this is cheaper than going through `SystemTime`.
        let now = clock_gettime(ClockId::Realtime);
        Self(now.tv_sec * 1000 + now.tv_nsec / 1_000_000)
    }

    /// The time `millis` milliseconds after the start of 1970 in UTC.
    pub const fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    /// Milliseconds since the start of 1970 in UTC.
    pub const fn as_millis(self) -> i64 {
        self.0
    }

    /// How long after `earlier` it is, unless it is before that.
    pub fn duration_since(self, earlier: Self) -> Option<Duration> {
        (self >= earlier).then(|| Duration::from_millis(self.0.abs_diff(earlier.0)))
    }

    /// Brokers give -1 for a time that they do not know.
    pub(crate) fn if_known(millis: i64) -> Option<Self> {
        (millis >= 0).then_some(Self(millis))
    }

    fn in_calendar(self) -> Option<jiff::Timestamp> {
        jiff::Timestamp::from_millisecond(self.0).ok()
    }
}

/// A duration in whole milliseconds, cut off at what a timestamp can hold.
pub fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(UNIX_EPOCH).map_or_else(|early| -millis(early.duration()), millis))
    }
}

impl From<Timestamp> for SystemTime {
    fn from(Timestamp(millis): Timestamp) -> Self {
        let distance = Duration::from_millis(millis.unsigned_abs());
        if millis < 0 { UNIX_EPOCH - distance } else { UNIX_EPOCH + distance }
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }
}

impl FromStr for Timestamp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        static PARSER: jiff::fmt::temporal::DateTimeParser =
            jiff::fmt::temporal::DateTimeParser::new();
        let time = PARSER.parse_timestamp(text).map_err(|cause| {
            let problem = format!("{text:.40?} is not a time like 2015-09-12T01:00:00Z: {cause}");
            Error::new(ErrorKind::Invalid, problem)
        })?;
        Ok(Self(time.as_millisecond()))
    }
}

/// A time beyond the year 9999 prints as its milliseconds.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.in_calendar() {
            Some(time) => f.pad(&time.to_string()),
            None => self.0.fmt(f),
        }
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable().then(|| self.in_calendar()).flatten() {
            Some(time) => serializer.collect_str(&time),
            None => serializer.serialize_i64(self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            deserializer.deserialize_any(TextOrMillis)
        } else {
            deserializer.deserialize_i64(TextOrMillis)
        }
    }
}

struct TextOrMillis;

impl de::Visitor<'_> for TextOrMillis {
    type Value = Timestamp;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a time like 2015-09-12T01:00:00Z, or milliseconds since 1970")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Timestamp, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, millis: i64) -> Result<Timestamp, E> {
        Ok(Timestamp(millis))
    }

    fn visit_u64<E: de::Error>(self, millis: u64) -> Result<Timestamp, E> {
        millis.try_into().map(Timestamp).map_err(E::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_holds_text_and_also_reads_milliseconds_and_offsets() {
        let time = Timestamp::from_millis(1_442_019_600_250);
        assert_eq!(serde_json::to_string(&time).unwrap(), r#""2015-09-12T01:00:00.25Z""#);
        for json in [r#""2015-09-12T03:00:00.250+02:00""#, "1442019600250"] {
            assert_eq!(serde_json::from_str::<Timestamp>(json).unwrap(), time);
        }
    }

    #[test]
    fn every_value_survives_json() {
        for time in [i64::MIN, -1, 0, i64::MAX].map(Timestamp) {
            let json = serde_json::to_string(&time).unwrap();
            assert_eq!(serde_json::from_str::<Timestamp>(&json).unwrap(), time);
        }
    }

    #[test]
    fn a_time_without_a_zone_is_refused_with_an_example() {
        let error = "2015-09-12 01:00".parse::<Timestamp>().unwrap_err();
        assert!(error.to_string().contains("not a time like 2015-09-12T01:00:00Z"), "{error}");
    }
}
