//! The orders in which the software GPU is asked to run a program.

use std::env;
use std::ops::Range;

/// How the software GPU interleaves work.
#[derive(Clone, Copy, Debug, Default)]
pub struct Schedule {
    pub seed: Option<u64>,
    /// One kernel at a time.
    pub serial: bool,
}

impl Schedule {
    /// `usual` seeds, or those of `TEST_SEEDS`, with every other one serial.
    pub fn several(usual: u64) -> impl Iterator<Item = Self> {
        seeds(usual).map(|seed| Self { seed: Some(seed), serial: seed % 2 == 0 })
    }
}

/// Seeds 1 to `usual`, unless `TEST_SEEDS` gives a count (`50`) or a range (`100..120`).
pub fn seeds(usual: u64) -> Range<u64> {
    match env::var("TEST_SEEDS") {
        Ok(text) if !text.trim().is_empty() => parse_seeds(&text).unwrap_or_else(|| {
            panic!(
                "TEST_SEEDS is {text:?}; it takes a count such as 50 or a range such as 100..120"
            )
        }),
        _ => 1..usual + 1,
    }
}

fn parse_seeds(text: &str) -> Option<Range<u64>> {
    let number = |text: &str| text.trim().parse::<u64>().ok();
    let seeds = match text.split_once("..") {
        Some((first, end)) => number(first)?..number(end)?,
        None => 1..number(text)?.checked_add(1)?,
    };
    (!seeds.is_empty()).then_some(seeds)
}

#[cfg(test)]
mod tests {
    use super::parse_seeds;

    #[test]
    fn seeds_are_a_count_or_a_range_and_never_none() {
        assert_eq!(parse_seeds(" 3 "), Some(1..4));
        assert_eq!(parse_seeds("100..120"), Some(100..120));
        for refused in ["0", "5..5", "many", "-1"] {
            assert_eq!(parse_seeds(refused), None, "{refused}");
        }
    }
}
