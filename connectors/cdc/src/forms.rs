//! A value as JSON, in either format, from its text as PostgreSQL prints it in ISO style and UTC.

use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use millstream_connect::kit::types::{Scalar, unscaled};
use num_bigint::BigUint;

use crate::ValueFormat;

const MICROS_PER_SECOND: i64 = 1_000_000;
const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;
/// A twelfth of 365.25 days.
const MICROS_PER_MONTH: i64 = MICROS_PER_DAY * 487 / 16;
const DEBEZIUM_INFINITY: i64 = 9_223_372_036_825_200_000;
const DEBEZIUM_MINUS_INFINITY: i64 = -9_223_372_036_832_400_000;

/// Stands for a large value that an update left alone.
pub const UNAVAILABLE: &str = "__debezium_unavailable_value";

/// Appends a JSON string.
#[inline]
pub fn write_text(text: &str, output: &mut Vec<u8>) {
    _ = serde_json::to_writer(output, text);
}

/// Appends base64, as a JSON string.
pub fn write_bytes(bytes: &[u8], output: &mut Vec<u8>) {
    _ = write!(output, "\"{}\"", BASE64_STANDARD.encode(bytes));
}

/// Appends a value of a type whose times have `digits` digits after the seconds.
///
/// One that Debezium's form cannot hold, such as a decimal that is not a number, is null there.
#[inline]
pub fn write(
    format: ValueFormat,
    (scalar, digits): (Scalar, u8),
    text: &str,
    output: &mut Vec<u8>,
) {
    match scalar {
        Scalar::Boolean => {
            output.extend_from_slice(if matches!(text, "t" | "1") { b"true" } else { b"false" })
        }
        Scalar::SmallInt | Scalar::Integer | Scalar::BigInt => {
            output.extend_from_slice(text.as_bytes())
        }
        Scalar::Real | Scalar::Double if text.ends_with(|c: char| c.is_ascii_digit()) => {
            output.extend_from_slice(text.as_bytes());
            if format == ValueFormat::Debezium && !text.contains(['.', 'e']) {
                output.extend_from_slice(b".0");
            }
        }
        _ if format == ValueFormat::Debezium => {
            if write_as_debezium(scalar, digits, text, output).is_none() {
                output.extend_from_slice(b"null");
            }
        }
        Scalar::Timestamp | Scalar::TimestampTz => write_moment(text, 0, output),
        _ => write_text(text, output),
    }
}

/// In ISO 8601, with at least `digits` digits after the seconds. ` BC` stays at the end.
fn write_moment(text: &str, digits: u8, output: &mut Vec<u8>) {
    let Some((day, time)) = text.split_once(' ') else { return write_text(text, output) };
    let (time, zone, era) =
        time.split_once("+00").map_or((time, "", ""), |(it, era)| (it, "Z", era));
    let present = time.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let missing = usize::from(digits).saturating_sub(present);
    let point = if present == 0 && missing > 0 { "." } else { "" };
    for part in ["\"", day, "T", time, point, &"000000"[..missing], zone, era, "\""] {
        output.extend_from_slice(part.as_bytes());
    }
}

fn write_as_debezium(scalar: Scalar, digits: u8, text: &str, output: &mut Vec<u8>) -> Option<()> {
    let in_unit = |micros: i64| if digits <= 3 { micros.div_euclid(1000) } else { micros };
    let mut number = |number: i64| write!(output, "{number}").ok();
    match (scalar, text) {
        (Scalar::Date, "infinity") => number(i32::MAX.into())?,
        (Scalar::Date, "-infinity") => number(i32::MIN.into())?,
        (Scalar::Date, _) => number(days(text)?)?,
        (Scalar::Time, _) => number(in_unit(clock_micros(text)?))?,
        (Scalar::Elapsed, _) => number(clock_micros(text)?)?,
        (Scalar::Timestamp, "infinity") => number(DEBEZIUM_INFINITY)?,
        (Scalar::Timestamp, "-infinity") => number(DEBEZIUM_MINUS_INFINITY)?,
        (Scalar::Timestamp, _) => {
            let time = clock_micros(text.split(' ').nth(1)?)?;
            number(in_unit(days(text)?.checked_mul(MICROS_PER_DAY)?.checked_add(time)?))?;
        }
        (Scalar::Interval, _) => number(interval_micros(text)?)?,
        (Scalar::TimestampTz, _) => write_moment(text, digits, output),
        (Scalar::TimeTz, _) => {
            let (time, offset) = text.split_at(text.find(['+', '-'])?);
            let micros = (clock_micros(time)? - clock_micros(offset)?).rem_euclid(MICROS_PER_DAY);
            write_text(&format!("{}Z", clock_text(micros)), output);
        }
        (Scalar::Decimal(Some((_, scale))), _) => write_bytes(&unscaled(text, scale)?, output),
        (Scalar::Decimal(None), _) => {
            let fraction = text.split_once('.').map_or("", |(_, it)| it.trim_end_matches('0'));
            let value = BASE64_STANDARD.encode(unscaled(text, fraction.len().try_into().ok()?)?);
            write!(output, r#"{{"scale":{},"value":"{value}"}}"#, fraction.len()).ok()?;
        }
        (Scalar::Bits, _) => {
            let number = BigUint::parse_bytes(text.as_bytes(), 2).filter(|it| it.bits() > 0);
            write_bytes(&number.map(|it| it.to_bytes_le()).unwrap_or_default(), output);
        }
        _ => write_text(text, output),
    }
    Some(())
}

/// Since 1970, of the date that `text` begins with. Its year can be far beyond 9999.
fn days(text: &str) -> Option<i64> {
    const YEARS_PER_CYCLE: i64 = 400;
    const DAYS_PER_CYCLE: i64 = 146_097;
    let mut parts = text.split(['-', ' ']);
    let year: i64 = parts.next()?.parse().ok()?;
    let year = if text.ends_with("BC") { 1 - year } else { year };
    let (month, day) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
    let date = jiff::civil::Date::new(year.rem_euclid(YEARS_PER_CYCLE) as i16, month, day).ok()?;
    let seconds = date.duration_since(jiff::civil::date(1970, 1, 1)).as_secs();
    Some(seconds / 86_400 + year.div_euclid(YEARS_PER_CYCLE) * DAYS_PER_CYCLE)
}

fn seconds_as_micros(text: &str) -> Option<i64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    format!("{whole}{fraction:0<6}").parse().ok()
}

/// Of `[+-]H[:MM[:SS[.f]]]`.
fn clock_micros(text: &str) -> Option<i64> {
    let parts = text.trim_start_matches(['+', '-']).split(':').zip([3600, 60, 1]);
    let micros = parts.map(|(part, unit)| Some(seconds_as_micros(part)? * unit));
    micros.sum::<Option<i64>>().map(|it| if text.starts_with('-') { -it } else { it })
}

/// As `[-]HH:MM:SS[.f]`, with no zeros at the end of the fraction.
pub fn clock_text(micros: i64) -> String {
    let (sign, micros) = (if micros < 0 { "-" } else { "" }, micros.abs());
    let (seconds, fraction) = (micros / MICROS_PER_SECOND, micros % MICROS_PER_SECOND);
    let fraction = format!(".{fraction:06}");
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    format!("{sign}{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

fn interval_micros(text: &str) -> Option<i64> {
    let (mut micros, mut is_time) = (0i128, false);
    for part in text.strip_prefix('P')?.split_inclusive(|c: char| c.is_ascii_uppercase()) {
        let (number, unit) = part.split_at(part.len() - 1);
        let unit = match unit {
            "T" => {
                is_time = true;
                continue;
            }
            "Y" => 12 * MICROS_PER_MONTH,
            "M" if !is_time => MICROS_PER_MONTH,
            "D" => MICROS_PER_DAY,
            "H" => 3600 * MICROS_PER_SECOND,
            "M" => 60 * MICROS_PER_SECOND,
            _ => MICROS_PER_SECOND,
        };
        micros += i128::from(seconds_as_micros(number)?) * i128::from(unit / MICROS_PER_SECOND);
    }
    micros.try_into().ok()
}
