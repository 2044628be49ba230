//! The zigzag variable-length integers inside records.

const MAX_BYTES: usize = 10;

/// Takes one integer off the front of `input`.
#[inline(always)]
pub(super) fn read(input: &mut &[u8]) -> Option<i64> {
    let (raw, rest) = match **input {
        [low, ref rest @ ..] if low < 0x80 => (u64::from(low), rest),
        [low, high, ref rest @ ..] if high < 0x80 => {
            (u64::from(low & 0x7f) | u64::from(high) << 7, rest)
        }
        _ => read_long(input)?,
    };
    *input = rest;
    Some((raw >> 1) as i64 ^ -((raw & 1) as i64))
}

fn read_long(input: &[u8]) -> Option<(u64, &[u8])> {
    let mut raw = 0;
    for (index, &byte) in input.iter().take(MAX_BYTES).enumerate() {
        raw |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((raw, &input[index + 1..]));
        }
    }
    None
}

#[inline(always)]
pub(super) fn write(output: &mut Vec<u8>, value: i64) {
    let mut raw = zigzag(value);
    while raw >= 0x80 {
        output.push(raw as u8 | 0x80);
        raw >>= 7;
    }
    output.push(raw as u8);
}

/// How many bytes [`write`] adds for `value`.
#[inline(always)]
pub(super) fn size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline(always)]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}
