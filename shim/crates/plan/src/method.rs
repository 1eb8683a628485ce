//! The collectives, and the ways to carry one out.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Algorithm;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Collective {
    Allgather,
    Allreduce,
    ReduceScatter,
}

impl Collective {
    pub const ALL: [Self; 3] = [Self::Allgather, Self::Allreduce, Self::ReduceScatter];
    /// Those that have schedules.
    pub const SCHEDULED: [Self; 2] = [Self::Allgather, Self::Allreduce];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Allgather => "allgather",
            Self::Allreduce => "allreduce",
            Self::ReduceScatter => "reduce-scatter",
        }
    }

    /// Those of its schedules.
    pub const fn algorithms(self) -> &'static [Algorithm] {
        use Algorithm::*;
        match self {
            Self::Allgather => &[Ring, KRing, Bruck, Multiplying, Permuted, Hierarchical],
            Self::Allreduce => &[Ring, Multiplying, ScatterGather, Hierarchical],
            Self::ReduceScatter => &[],
        }
    }

    /// The size of the output, where each of `ranks` puts in `bytes`.
    pub const fn output_bytes(self, bytes: usize, ranks: usize) -> usize {
        match self {
            Self::Allgather => bytes * ranks,
            Self::Allreduce => bytes,
            Self::ReduceScatter => bytes / ranks,
        }
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// An algorithm with its radix: how many ranks exchange data in one round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Method {
    pub algorithm: Algorithm,
    /// At least 2, except that the ring and `direct`, which have none, hold 1.
    pub radix: usize,
}

impl Method {
    pub const DEFAULT_RADIX: usize = 4;
    pub const DIRECT: Self = Self { algorithm: Algorithm::Direct, radix: 1 };

    pub fn serves(self, collective: Collective) -> bool {
        self == Self::DIRECT || collective.algorithms().contains(&self.algorithm)
    }

    pub fn new(algorithm: Algorithm, radix: Option<usize>) -> Self {
        match algorithm {
            Algorithm::Ring | Algorithm::Direct => Self { algorithm, radix: 1 },
            _ => Self { algorithm, radix: radix.unwrap_or(Self::DEFAULT_RADIX).max(2) },
        }
    }

    /// Whether it is one of the textbook algorithms: the ring, or Bruck's, doubling or halving with radix 2.
    pub fn is_fixed(self) -> bool {
        use Algorithm::*;
        matches!((self.algorithm, self.radix), (Ring, _) | (Bruck | Multiplying | ScatterGather, 2))
    }
}

/// As `WARPSHIM_COLLECTIVES` takes it.
impl fmt::Display for Method {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.algorithm {
            Algorithm::Ring | Algorithm::Direct => formatter.pad(self.algorithm.name()),
            _ => formatter.pad(&format!("{}:{}", self.algorithm.name(), self.radix)),
        }
    }
}
