//! From a profile to the table that a call consults: the model proposes, and measurements decide.

use serde::{Deserialize, Serialize};

use crate::{Collective, Forecast, Method, Model};

/// A method replaces NCCL's own collective only if it takes at most this much of its time.
const MAX_FRACTION_OF_NCCL: f64 = 0.9;
/// Trials end once single runs of them add up to this.
const TRIAL_SECONDS: f64 = 1.0;

/// The model's choice at one size, to be timed against NCCL's own collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trial {
    pub collective: Collective,
    pub method: Method,
    /// What each rank puts in.
    pub bytes: usize,
}

impl Trial {
    /// The larger of its input and its output.
    fn buffer_bytes(&self, ranks: usize) -> usize {
        self.collective.output_bytes(self.bytes, ranks).max(self.bytes)
    }
}

/// What a trial measured, in seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TrialTime {
    pub ours: f64,
    pub nccl: f64,
}

impl TrialTime {
    const UNTRIED: Self = Self { ours: f64::INFINITY, nccl: f64::INFINITY };

    fn is_a_gain(self) -> bool {
        self.nccl.is_finite() && self.ours > 0.0 && self.ours <= MAX_FRACTION_OF_NCCL * self.nccl
    }
}

pub struct Proposal {
    ranks: usize,
    trials: Vec<Trial>,
}

impl Proposal {
    /// Above this much output trials take long, so they go on only while they gain.
    pub const ALWAYS_TRIED: usize = 64 << 20;

    /// The largest buffer that `direct` is tried on. It sends two bytes for each, so NCCL wins well below.
    pub const LARGEST_DIRECT: usize = 16 << 20;

    pub fn new(model: &Model) -> Self {
        let forecasts = Collective::SCHEDULED
            .into_iter()
            .flat_map(|collective| Forecast::by_size(model, collective));
        let trial = |it: Forecast| Trial {
            collective: it.collective,
            method: it.best().method,
            bytes: it.bytes,
        };
        Self { ranks: model.topology().ranks(), trials: forecasts.map(trial).collect() }
    }

    /// For the ranks of one node.
    pub fn of_direct(ranks: usize) -> Self {
        let sizes = || (8..=Self::LARGEST_DIRECT.ilog2()).map(|power| 1 << power);
        let of = |collective| {
            sizes().map(move |bytes| Trial { collective, method: Method::DIRECT, bytes })
        };
        let trials = Collective::ALL.into_iter().flat_map(of);
        Self {
            ranks,
            trials: trials.filter(|it| it.buffer_bytes(ranks) <= Self::LARGEST_DIRECT).collect(),
        }
    }

    /// The trials for each collective, smallest first.
    pub fn trials(&self) -> &[Trial] {
        &self.trials
    }

    /// Has `time` make the trials whose output fits in `room` bytes, from small to large. Ranks that
    /// get the same times make the same trials.
    pub fn try_out<E>(
        &self,
        room: usize,
        mut time: impl FnMut(Trial) -> Result<TrialTime, E>,
    ) -> Result<MethodTable, E> {
        let output = |trial: &Trial| trial.buffer_bytes(self.ranks);
        let mut timings = vec![TrialTime::UNTRIED; self.trials.len()];
        let mut pending: Vec<_> = self.trials.iter().zip(&mut timings).collect();
        pending.sort_by_key(|(trial, _)| output(trial));

        let (mut spent, mut is_gaining) = (0.0, [false; Collective::ALL.len()]);
        for (trial, timing) in pending {
            if output(trial) > room || spent > TRIAL_SECONDS {
                break;
            }
            let is_gaining = &mut is_gaining[trial.collective as usize];
            if output(trial) <= Self::ALWAYS_TRIED || *is_gaining {
                *timing = time(*trial)?;
                *is_gaining = timing.is_a_gain();
                spent += timing.ours + timing.nccl;
            }
        }
        Ok(self.confirm(&timings))
    }

    /// Takes a timing for each trial. A size between two trials is replaced only if both gained, by
    /// the method of the nearer. One below all trials goes as the smallest, and one above all to NCCL.
    pub fn confirm(&self, timings: &[TrialTime]) -> MethodTable {
        assert_eq!(timings.len(), self.trials.len(), "each trial has a timing");
        let mut table = MethodTable::default();
        for collective in Collective::ALL {
            let tried =
                self.trials.iter().zip(timings).filter(|(trial, _)| trial.collective == collective);
            let mut untried_below = 0;
            for (trial, timing) in tried {
                let power = trial.bytes.ilog2() as usize;
                table.by_power[collective as usize][untried_below..=power]
                    .fill(timing.is_a_gain().then_some(trial.method));
                untried_below = power + 1;
            }
        }
        table
    }
}

/// The method for each collective and size. The default leaves everything to NCCL.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MethodTable {
    /// For each collective, the method for inputs of each power of two bytes.
    by_power: Box<[[Option<Method>; 32]; Collective::ALL.len()]>,
}

impl MethodTable {
    /// The method for a call in which each rank puts in `bytes`, or `None` for NCCL's own.
    pub fn choose(&self, collective: Collective, bytes: usize) -> Option<Method> {
        let at =
            |size: usize| *self.by_power[collective as usize].get(size.trailing_zeros() as usize)?;
        let (below, above) = (1 << bytes.checked_ilog2()?, bytes.checked_next_power_of_two()?);
        let (lower, upper) = (at(below)?, at(above)?);
        Some(if bytes - below <= above - bytes { lower } else { upper })
    }

    /// Each that it has, once.
    pub fn methods(&self) -> Vec<Method> {
        let mut methods = Vec::from_iter(self.by_power.iter().flatten().flatten().copied());
        methods.sort_by_key(|it| (it.algorithm, it.radix));
        methods.dedup();
        methods
    }

    /// Whether it leaves everything to NCCL.
    pub fn is_empty(&self) -> bool {
        self.methods().is_empty()
    }
}
