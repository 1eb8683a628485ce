//! The value of `WARPSHIM_COLLECTIVES`.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::value::{Parser, Switch};

const RADICES: std::ops::RangeInclusive<u32> = 2..=1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Algorithm {
    Ring,
    KRing,
    Bruck,
    Multiplying,
    Permuted,
    ScatterGather,
    Hierarchical,
    /// One kernel over peer memory, and no schedule.
    Direct,
}

impl Algorithm {
    /// Every variant, at the index of its discriminant.
    pub const ALL: &[Self] = &[
        Self::Ring,
        Self::KRing,
        Self::Bruck,
        Self::Multiplying,
        Self::Permuted,
        Self::ScatterGather,
        Self::Hierarchical,
        Self::Direct,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Ring => "ring",
            Self::KRing => "k-ring",
            Self::Bruck => "bruck",
            Self::Multiplying => "multiplying",
            Self::Permuted => "permuted",
            Self::ScatterGather => "scatter-gather",
            Self::Hierarchical => "hierarchical",
            Self::Direct => "direct",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CollectiveMode {
    Off,
    Auto,
    Forced { algorithm: Algorithm, radix: Option<u32> },
}

impl fmt::Display for CollectiveMode {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Off => out.write_str("off"),
            Self::Auto => out.write_str("auto"),
            Self::Forced { algorithm, radix: None } => out.write_str(algorithm.name()),
            Self::Forced { algorithm, radix: Some(k) } => write!(out, "{}:{k}", algorithm.name()),
        }
    }
}

pub struct Collectives;

impl Parser for Collectives {
    type Value = CollectiveMode;
    const PLACEHOLDER: Option<&str> = Some("CHOICE");

    fn parse(&self, text: &[u8]) -> Option<CollectiveMode> {
        if Switch.parse(text) == Some(false) {
            return Some(CollectiveMode::Off);
        }
        let text = str::from_utf8(text).ok()?.to_ascii_lowercase().replace('_', "-");
        let (name, radix) = match text.split_once(':') {
            None if text == "auto" => return Some(CollectiveMode::Auto),
            None => (&text[..], None),
            Some((name, radix)) => {
                (name.trim_end(), Some(radix.trim().parse().ok().filter(|k| RADICES.contains(k))?))
            }
        };
        let &algorithm = Algorithm::ALL.iter().find(|algorithm| algorithm.name() == name)?;
        Some(CollectiveMode::Forced { algorithm, radix })
    }

    fn accepts(&self) -> String {
        let names: Vec<_> = Algorithm::ALL.iter().map(|algorithm| algorithm.name()).collect();
        let (least, most) = RADICES.into_inner();
        format!(
            "off, auto, or one of {}, with an optional radix from {least} to {most}, as in bruck:4",
            names.join(", ")
        )
    }
}
