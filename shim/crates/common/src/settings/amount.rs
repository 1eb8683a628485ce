//! Settings that are amounts: weights, percentages, sizes and times.

use std::time::Duration;

use super::value::{Parser, Switch};

const MIB: u64 = 1 << 20;

/// Digits with at most one point. `f64`'s own parser would also take signs, exponents and `inf`.
fn decimal(text: &str) -> Option<f64> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    text.parse().ok().filter(|number: &f64| is_plain && number.is_finite())
}

/// The fraction that `30%` stands for.
fn percentage(text: &str) -> Option<f64> {
    let percent = decimal(text.strip_suffix('%')?.trim_end())?;
    (percent > 0.0 && percent <= 100.0).then_some(percent / 100.0)
}

/// A bare 0 is not among these words: as a limit, it could as well mean nothing at all.
fn means_no_limit(text: &[u8]) -> bool {
    text.is_empty()
        || text.eq_ignore_ascii_case(b"none")
        || text != b"0" && Switch.parse(text) == Some(false)
}

/// The bytes that `4GiB`, `4G` (both 2^32), `4GB`, `0.5 g` or `4096` stand for.
pub fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale = match unit.as_bytes() {
        [] | b"b" => 1.0,
        [prefix, suffix @ ..] => {
            let power = b"kmgt".iter().position(|known| known == prefix)? as i32 + 1;
            match suffix {
                [] | b"i" | b"ib" => 1024_f64.powi(power),
                b"b" => 1000_f64.powi(power),
                _ => return None,
            }
        }
    };
    let bytes = (decimal(number.trim_end())? * scale).round();
    (bytes < u64::MAX as f64).then_some(bytes as u64)
}

/// The time that `500ms`, `30s`, `1.5 min` or `2h` stand for, up to a year. A bare number could be in any unit.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let scale = match unit {
        "ms" => 0.001,
        "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hour" | "hours" => 3600.0,
        _ => return None,
    };
    let seconds = decimal(number.trim_end())? * scale;
    (seconds <= 366.0 * 24.0 * 3600.0).then(|| Duration::from_secs_f64(seconds))
}

pub struct Span;

impl Parser for Span {
    type Value = Option<Duration>;
    const PLACEHOLDER: Option<&str> = Some("TIME");

    fn parse(&self, text: &[u8]) -> Option<Self::Value> {
        if means_no_limit(text) {
            return Some(None);
        }
        parse_duration(str::from_utf8(text).ok()?).map(Some)
    }

    fn accepts(&self) -> String {
        "a time with its unit, such as 500ms, 30s, 5m or 2h, or none".into()
    }
}

pub struct Weight;

impl Parser for Weight {
    type Value = f64;
    const PLACEHOLDER: Option<&str> = Some("NUMBER");

    fn parse(&self, text: &[u8]) -> Option<f64> {
        let weight: f64 = str::from_utf8(text).ok()?.parse().ok()?;
        (weight.is_normal() && weight > 0.0).then_some(weight)
    }

    fn accepts(&self) -> String {
        "a positive number, such as 3 or 0.5".into()
    }
}

/// A fraction of the GPU's time, below 1.
pub struct ComputeCeiling;

impl Parser for ComputeCeiling {
    type Value = Option<f64>;
    const PLACEHOLDER: Option<&str> = Some("PERCENT");

    fn parse(&self, text: &[u8]) -> Option<Option<f64>> {
        if means_no_limit(text) {
            return Some(None);
        }
        let text = str::from_utf8(text).ok()?;
        // Up to 1, a bare number could be a fraction or a percentage.
        let bare = || decimal(text).filter(|&it| it > 1.0 && it <= 100.0).map(|it| it / 100.0);
        let fraction = percentage(text).or_else(bare)?;
        Some((fraction < 1.0).then_some(fraction))
    }

    fn accepts(&self) -> String {
        "a percentage above 0% and up to 100%, such as 30%, or none".into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MemoryLimit {
    Bytes(u64),
    /// Of each GPU's memory: above 0, and at most 1.
    Fraction(f64),
}

impl MemoryLimit {
    /// The limit on a GPU that has `total` bytes.
    pub fn bytes_of(self, total: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Fraction(fraction) => (total as f64 * fraction) as u64,
        }
    }
}

pub struct MemoryCeiling;

impl Parser for MemoryCeiling {
    type Value = Option<MemoryLimit>;
    const PLACEHOLDER: Option<&str> = Some("SIZE");

    fn parse(&self, text: &[u8]) -> Option<Self::Value> {
        if means_no_limit(text) {
            return Some(None);
        }
        let text = str::from_utf8(text).ok()?;
        // Less than 1 MiB is a forgotten unit.
        let size = || parse_size(text).filter(|&bytes| bytes >= MIB).map(MemoryLimit::Bytes);
        percentage(text).map(MemoryLimit::Fraction).or_else(size).map(Some)
    }

    fn accepts(&self) -> String {
        "a size of at least 1MiB, such as 4GiB or 500MB, a percentage such as 25%, or none".into()
    }
}
