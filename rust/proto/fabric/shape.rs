// SPDX-License-Identifier: GPL-2.0

//! The rate and the delay of a timed cable, written in the units of `tc`.

use core::fmt;

const KIBI: u64 = 1 << 10;
const SECOND_NS: u64 = 1_000_000_000;

/// The prefixes of `bit`, and of `bps` for bytes per second.
const PREFIXES: [(&str, u64); 9] = [
    ("", 1),
    ("k", 1_000),
    ("m", 1_000_000),
    ("g", 1_000_000_000),
    ("t", 1_000_000_000_000),
    ("ki", KIBI),
    ("mi", KIBI.pow(2)),
    ("gi", KIBI.pow(3)),
    ("ti", KIBI.pow(4)),
];
/// The prefixes of `s`, `sec` and `secs`, in nanoseconds.
const TIME_PREFIXES: [(&str, u64); 4] = [("n", 1), ("u", 1_000), ("m", 1_000_000), ("", SECOND_NS)];

/// What a cable does to time. The default is a plain cable, which has neither a rate nor a delay.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    /// The bits per second in each direction, or zero for no limit.
    pub rate: u64,
    /// The time that a packet takes from one end to the other.
    pub delay_ns: u64,
}

/// Why a text is no [`Shape`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShapeError {
    /// A word, a number or a unit is unknown.
    Malformed,
    /// The rate or the delay is beyond its limits.
    OutOfRange,
}

impl Shape {
    /// The lowest rate.
    pub const MIN_RATE: u64 = 1_000;
    /// The highest rate, which is that of 12xXDR.
    pub const MAX_RATE: u64 = 2_400_000_000_000;
    /// The longest delay.
    pub const MAX_DELAY_NS: u64 = SECOND_NS;

    /// Parses the words `rate=RATE` and `delay=TIME`. Either or both may be missing.
    pub fn parse(text: &str) -> Result<Self, ShapeError> {
        let (mut rate, mut delay) = (None, None);
        for word in text.split_whitespace() {
            let earlier = match word.split_once('=').ok_or(ShapeError::Malformed)? {
                (key, value) if key.eq_ignore_ascii_case("rate") => {
                    rate.replace(Self::parse_rate(value)?)
                }
                (key, value) if key.eq_ignore_ascii_case("delay") => {
                    delay.replace(Self::parse_delay(value)?)
                }
                _ => return Err(ShapeError::Malformed),
            };
            if earlier.is_some() {
                return Err(ShapeError::Malformed);
            }
        }
        Ok(Self {
            rate: rate.unwrap_or(0),
            delay_ns: delay.unwrap_or(0),
        })
    }

    /// Parses a rate such as `100mbit` or `1.5GBps` into bits per second, which a bare number is.
    pub fn parse_rate(text: &str) -> Result<u64, ShapeError> {
        let rate = quantity(text, 1, &PREFIXES, &[("bit", 1), ("bps", 8)])?;
        (Self::MIN_RATE..=Self::MAX_RATE)
            .contains(&rate)
            .then_some(rate)
            .ok_or(ShapeError::OutOfRange)
    }

    /// Parses a time such as `5ms` into nanoseconds. A bare number counts microseconds.
    pub fn parse_delay(text: &str) -> Result<u64, ShapeError> {
        let delay = quantity(
            text,
            1_000,
            &TIME_PREFIXES,
            &[("s", 1), ("sec", 1), ("secs", 1)],
        )?;
        (delay <= Self::MAX_DELAY_NS)
            .then_some(delay)
            .ok_or(ShapeError::OutOfRange)
    }

    /// Returns whether the cable has neither a rate nor a delay.
    pub fn is_plain(self) -> bool {
        self == Self::default()
    }

    /// Returns the nanoseconds that it takes to send `bytes`.
    pub fn time_for(self, bytes: u64) -> u64 {
        bytes
            .saturating_mul(8 * SECOND_NS)
            .checked_div(self.rate)
            .unwrap_or(0)
    }

    /// Returns the bytes that can be sent in `nanoseconds`.
    pub fn bytes_in(self, nanoseconds: u64) -> u64 {
        match self.rate {
            0 => u64::MAX,
            rate => (rate / 8).saturating_mul(nanoseconds / 1_000) / 1_000_000,
        }
    }
}

/// Parses a decimal number and its unit, which is one of `prefixes` and then one of `units`.
fn quantity(
    text: &str,
    bare: u64,
    prefixes: &[(&str, u64)],
    units: &[(&str, u64)],
) -> Result<u64, ShapeError> {
    let number = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let suffix = text.strip_prefix(number).unwrap_or_default();
    let scale_with = |&(prefix, factor): &(&str, u64)| {
        let (start, rest) = suffix.split_at_checked(prefix.len())?;
        let (_, unit) = units
            .iter()
            .find(|(unit, _)| rest.eq_ignore_ascii_case(unit))?;
        start
            .eq_ignore_ascii_case(prefix)
            .then_some(factor.saturating_mul(*unit))
    };
    let scale = if suffix.is_empty() {
        Some(bare)
    } else {
        prefixes.iter().find_map(scale_with)
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let is_decimal = whole
        .bytes()
        .chain(fraction.bytes())
        .all(|byte| byte.is_ascii_digit());
    let scale = scale
        .filter(|_| is_decimal && !matches!(number, "" | "."))
        .ok_or(ShapeError::Malformed)?;

    let scaled = |digit: u8| u64::from(digit & 0xf).saturating_mul(scale);
    let whole = whole.bytes().fold(0, |sum: u64, digit| {
        sum.saturating_mul(10).saturating_add(scaled(digit))
    });
    let fraction = fraction
        .bytes()
        .rfold(0, |sum: u64, digit| sum.saturating_add(scaled(digit)) / 10);
    Ok(whole.saturating_add(fraction))
}

/// Returns `value` in the largest of `prefixes` of which it is a whole number.
fn whole_units(value: u64, prefixes: &[(&'static str, u64)]) -> (u64, &'static str) {
    let exact = |&(prefix, factor): &(_, u64)| {
        (value.checked_rem(factor)? == 0).then_some((value.checked_div(factor)?, prefix))
    };
    prefixes.iter().rev().find_map(exact).unwrap_or_default()
}

/// Writes the words that [`Shape::parse`] reads.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.rate != 0 {
            let (number, prefix) = whole_units(self.rate, &PREFIXES[..5]);
            write!(f, "rate={number}{prefix}bit")?;
        }
        if self.delay_ns != 0 {
            let (number, prefix) = whole_units(self.delay_ns, &TIME_PREFIXES);
            let space = if self.rate != 0 { " " } else { "" };
            write!(f, "{space}delay={number}{prefix}s")?;
        }
        Ok(())
    }
}
