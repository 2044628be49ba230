//! The spellings of `--from`, `--until` and `--to`.

use jiff::{Span, ZonedDateTime, civil};
use millstream_log::{ReadOptions, Start, Timestamp, Until};

const TIMES: &str = "a time such as 2025-01-31T09:00:00Z, 2025-01-31 or \"2025-01-31 09:00\"; \
                     or an age such as 2h";

pub(crate) fn parse_start(text: &str) -> Result<Start, String> {
    start_at(text.trim(), &ZonedDateTime::now())?.ok_or_else(|| {
        format!("expected beginning; end; an offset; a cursor such as 0:17,1:4; -N; {TIMES}")
    })
}

pub(crate) fn parse_until(text: &str) -> Result<Until, String> {
    match start_at(text.trim(), &ZonedDateTime::now())? {
        Some(Start::End) => Ok(Until::End),
        Some(Start::Offset(offset)) => Ok(Until::Offset(offset)),
        Some(Start::At(cursor)) => Ok(Until::At(cursor)),
        Some(Start::Time(time)) => Ok(Until::Time(time)),
        _ => Err(format!("expected end; an offset; a cursor such as 0:17,1:4; {TIMES}")),
    }
}

/// Reads from `start` in `partitions`, or in all if none is named.
pub(crate) fn read_options(start: Start, partitions: impl IntoIterator<Item = u32>) -> ReadOptions {
    let (options, mut partitions) = (ReadOptions::new(start), partitions.into_iter().peekable());
    if partitions.peek().is_some() { options.partitions(partitions) } else { options }
}

fn start_at(text: &str, now: &ZonedDateTime) -> Result<Option<Start>, String> {
    let is_cursor = |c: char| c.is_ascii_digit() || matches!(c, ':' | ',' | ' ');
    Ok(match text.to_ascii_lowercase().as_str() {
        "beginning" | "earliest" => Some(Start::Beginning),
        "end" | "latest" => Some(Start::End),
        _ => match text.parse::<i64>() {
            Ok(count) if text.starts_with('-') => Some(Start::Last(count.unsigned_abs())),
            Ok(offset) => Some(Start::Offset(offset.unsigned_abs())),
            // No cursor is printed with a leading zero, so this is a time of day.
            Err(_) if matches!(text.as_bytes(), [b'0', b'0'..=b'9', b':', ..]) => None,
            Err(_) if text.contains(':') && text.chars().all(is_cursor) => {
                Some(Start::At(text.parse().map_err(|error| format!("{error}"))?))
            }
            Err(_) => time_at(text, now)
                .map(|time| Start::Time(Timestamp::from_millis(time.as_millisecond()))),
        },
    })
}

fn time_at(text: &str, now: &ZonedDateTime) -> Option<jiff::Timestamp> {
    if let Ok(time) = text.parse() {
        return Some(time);
    }
    let zoned = match text.parse::<civil::DateTime>() {
        Ok(local) => local.to_zoned_datetime(now.time_zone().clone()),
        // `2h`, `-2h` and `2h ago` all look back.
        Err(_) => now.checked_sub(text.parse::<Span>().ok()?.abs()),
    };
    zoned.ok().map(|time| time.timestamp())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Option<Start> {
        start_at(text, &"2025-01-31T12:00+02:00[+02:00]".parse().unwrap()).unwrap()
    }

    #[test]
    fn numbers_are_offsets_counts_and_cursors() {
        assert_eq!(parsed("20250131"), Some(Start::Offset(20_250_131)));
        assert_eq!(parsed("-3"), Some(Start::Last(3)));
        assert_eq!(parsed("0:7,1:2"), Some(Start::At([(0, 7), (1, 2)].into_iter().collect())));
    }

    #[test]
    fn times_without_a_zone_are_local_and_ages_look_back() {
        for (text, utc) in [
            ("2025-01-30T09:00:00.5Z", "2025-01-30T09:00:00.5Z"),
            ("2025-01-30T09:00:00-05:00", "2025-01-30T14:00:00Z"),
            ("2025-01-30T09:00Z", "2025-01-30T09:00:00Z"),
            ("2025-01-30", "2025-01-29T22:00:00Z"),
            ("2025-01-30 09:15", "2025-01-30T07:15:00Z"),
            ("2h", "2025-01-31T08:00:00Z"),
            ("1d12h", "2025-01-29T22:00:00Z"),
            ("90m ago", "2025-01-31T08:30:00Z"),
        ] {
            assert_eq!(parsed(text), Some(Start::Time(utc.parse().unwrap())), "{text}");
        }
    }

    #[test]
    fn other_text_is_refused_with_the_spellings() {
        for text in ["", "yesterday", "09:30", "01/02/2025", "2025-13-01", "99999999999999999999"] {
            assert!(parse_start(text).unwrap_err().contains("an age such as 2h"), "{text}");
        }
        assert!(parse_until("-3").is_err() && parse_until("beginning").is_err());
        assert!(parse_start("0:1,0:2").unwrap_err().contains("named twice"));
    }
}
