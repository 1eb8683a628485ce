//! A job's terms, and how those of its processes and of `warpshim set` combine.

use std::ffi::OsStr;

use bytemuck::{Pod, Zeroable};
use warpshim_common::settings::BadSetting;
use warpshim_common::{MemoryLimit, Priority, Settings, text};

use crate::row::digest;
use crate::{Area, Bounds, Part};

/// As flags name them, in the order in which they are stored.
pub const TERM_NAMES: [&str; 4] = ["weight", "priority", "compute-limit", "memory-limit"];

/// Each term's bits. Zeros stand for the default.
pub(crate) type Values = [u64; TERM_NAMES.len()];

/// What was agreed for a job on one GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Terms {
    pub weight: f64,
    pub priority: Priority,
    /// A fraction of the GPU's time.
    pub compute_limit: Option<f64>,
    /// In bytes.
    pub memory_limit: Option<u64>,
}

impl Default for Terms {
    fn default() -> Self {
        Self { weight: 1.0, priority: Priority::Normal, compute_limit: None, memory_limit: None }
    }
}

impl Terms {
    /// It makes sense of any bits. A memory limit that is still a fraction is none.
    pub(crate) fn of([weight, priority, share, memory]: Values) -> Self {
        let [weight, share] = [weight, share].map(f64::from_bits);
        Self {
            weight: Some(weight).filter(|it| it.is_finite() && *it > 0.0).unwrap_or(1.0),
            priority: match priority as i64 {
                ..0 => Priority::Low,
                0 => Priority::Normal,
                1.. => Priority::High,
            },
            compute_limit: Some(share).filter(|&it| 0.0 < it && it < 1.0),
            memory_limit: Some(memory).filter(|it| (1..IS_FRACTION).contains(it)),
        }
    }

    /// Whether they hold only where each moment of the GPU's time is one job's.
    pub fn needs_attribution(&self) -> bool {
        self.weight != 1.0 || self.compute_limit.is_some()
    }

    fn values(self) -> Values {
        Change::from(self).values().map(Option::unwrap_or_default)
    }
}

/// What a command or a rule changes. The outer `None` leaves a term as it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Change {
    pub weight: Option<f64>,
    pub priority: Option<Priority>,
    pub compute_limit: Option<Option<f64>>,
    pub memory_limit: Option<Option<MemoryLimit>>,
}

impl Change {
    /// Of the one term with that name among [`TERM_NAMES`].
    pub fn parse(name: &str, value: &OsStr) -> Result<Self, BadSetting> {
        let read = Settings::of_flag(name, value)?;
        Ok(Self {
            weight: (name == "weight").then_some(read.weight),
            priority: (name == "priority").then_some(read.priority),
            compute_limit: (name == "compute-limit").then_some(read.compute_limit),
            memory_limit: (name == "memory-limit").then_some(read.memory_limit),
        })
    }

    /// With those of `other` that this leaves as they are.
    pub fn or(self, other: Self) -> Self {
        Self {
            weight: self.weight.or(other.weight),
            priority: self.priority.or(other.priority),
            compute_limit: self.compute_limit.or(other.compute_limit),
            memory_limit: self.memory_limit.or(other.memory_limit),
        }
    }

    pub(crate) fn values(self) -> [Option<u64>; TERM_NAMES.len()] {
        [
            self.weight.map(weight_bits),
            self.priority.map(priority_bits),
            self.compute_limit.map(compute_bits),
            self.memory_limit.map(memory_bits),
        ]
    }
}

impl From<Terms> for Change {
    fn from(terms: Terms) -> Self {
        Self {
            weight: Some(terms.weight),
            priority: Some(terms.priority),
            compute_limit: Some(terms.compute_limit),
            memory_limit: Some(terms.memory_limit.map(MemoryLimit::Bytes)),
        }
    }
}

/// Terms from settings rank below this, and those from `warpshim set` above it.
const FIRST_CHANGE: u64 = 1 << 63;
/// The rank of a setting that spells out the default. It gives way to any other, but not to a node's default.
const SPELLED_OUT: u64 = 1;
/// Marks a memory limit that holds the bits of a fraction, for a GPU that is not known yet.
pub(crate) const IS_FRACTION: u64 = 1 << 63;

/// One term with its rank. Of two, the greater holds. Zeros stand for the default, which loses to all
/// else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
struct Term {
    rank: u64,
    value: u64,
}

impl Term {
    /// The lower the `cost`, the higher it ranks among settings.
    fn setting(value: u64, cost: u64) -> Self {
        let rank =
            if value == 0 { 0 } else { FIRST_CHANGE.saturating_sub(cost).max(SPELLED_OUT + 1) };
        Self { rank, value }
    }

    /// A limit from a setting. The lowest ranks highest, and the bits of positive floats are ordered as
    /// their values are.
    fn limit(value: u64) -> Self {
        Self::setting(value, value)
    }

    fn is_changed(self) -> bool {
        self.rank > FIRST_CHANGE
    }
}

fn weight_bits(weight: f64) -> u64 {
    if weight == 1.0 { 0 } else { weight.to_bits() }
}

fn priority_bits(priority: Priority) -> u64 {
    (priority as i64 - Priority::Normal as i64) as u64
}

pub(crate) fn compute_bits(limit: Option<f64>) -> u64 {
    limit.map_or(0, f64::to_bits)
}

pub(crate) fn memory_bits(limit: Option<MemoryLimit>) -> u64 {
    limit.map_or(0, |limit| match limit {
        MemoryLimit::Bytes(bytes) => bytes.min(IS_FRACTION - 1),
        MemoryLimit::Fraction(fraction) => IS_FRACTION | fraction.to_bits(),
    })
}

pub(crate) fn memory_limit_of(bits: u64) -> Option<MemoryLimit> {
    match bits {
        0 => None,
        1..IS_FRACTION => Some(MemoryLimit::Bytes(bits)),
        _ => Some(MemoryLimit::Fraction(f64::from_bits(bits & !IS_FRACTION))),
    }
}

const WEIGHT: usize = 0;
const PRIORITY: usize = 1;
pub(crate) const MEMORY: usize = 3;

/// Terms as they are stored. Each is settled on its own, in whatever order rows are read: the latest
/// change holds, or else the lowest limit, and the first weight or priority that is not the default. The
/// node's bounds apply to the result.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct VersionedTerms {
    asked: [Term; TERM_NAMES.len()],
    bounds: Bounds,
}

impl VersionedTerms {
    /// What a process asks for.
    pub fn opening(terms: Terms, now: u64) -> Self {
        let [weight, priority, compute, memory] = terms.values();
        let [weight, priority] = [weight, priority].map(|it| Term::setting(it, now));
        let asked = [weight, priority, Term::limit(compute), Term::limit(memory)];
        Self { asked, bounds: Bounds::zeroed() }
    }

    /// The same from its settings, with the memory limit that they have on some GPU.
    pub fn of_settings(settings: &Settings, memory_limit: Option<MemoryLimit>, now: u64) -> Self {
        let Settings { weight, priority, compute_limit, .. } = *settings;
        let mut own =
            Self::opening(Terms { weight, priority, compute_limit, memory_limit: None }, now);
        own.asked[MEMORY] = Term::limit(memory_bits(memory_limit));
        for (term, name) in own.asked.iter_mut().zip(TERM_NAMES) {
            term.rank = term.rank.max(if settings.is_given(name) { SPELLED_OUT } else { 0 });
        }
        own
    }

    pub fn within(self, bounds: Bounds) -> Self {
        Self { bounds, ..self }
    }

    pub fn changed(mut self, change: Change, now: u64) -> Self {
        let rank = FIRST_CHANGE.saturating_add(now);
        for (term, new) in self.asked.iter_mut().zip(change.values()) {
            *term = new.map_or(*term, |value| Term { rank, value });
        }
        self
    }

    pub fn merged(self, other: Self) -> Self {
        self.zip(other, Term::max)
    }

    /// Takes up only what a command has changed in `other`.
    pub fn with_changes_in(self, other: Self) -> Self {
        self.zip(other, |own, other| if other.is_changed() { own.max(other) } else { own })
    }

    /// Like [`Self::with_changes_in`], and also takes the terms for which `self` has only the default.
    pub fn completed_by(self, other: Self) -> Self {
        let complete =
            |own: Term, other| if own.rank <= SPELLED_OUT { own.max(other) } else { own };
        self.zip(other, complete).with_changes_in(other)
    }

    /// The names of the settings in `self` that lost to another process's settings in `job`.
    pub fn overruled_in(self, job: Self) -> impl Iterator<Item = &'static str> {
        names_where(move |at| {
            let (own, job) = (self.asked[at], job.asked[at]);
            own.rank > SPELLED_OUT && own.value != job.value && !job.is_changed()
        })
    }

    /// The names of the terms that the job asked for, and that a ceiling has cut.
    pub fn clamped(self) -> impl Iterator<Item = &'static str> {
        let (wanted, granted) = (Terms::of(self.wanted()).values(), self.terms().values());
        names_where(move |at| self.asked[at].rank != 0 && wanted[at] != granted[at])
    }

    /// Those with what the job gets, as in `priority normal and weight 2`.
    pub fn describe_clamped(self) -> Option<String> {
        let Terms { weight, priority, compute_limit, memory_limit } = self.terms();
        let granted = |name| match name {
            "weight" => format!("{name} {weight}"),
            "priority" => format!("{name} {}", priority.name()),
            "compute limit" => {
                format!("{name} {}%", compute_limit.map_or(100.0, |it| (it * 1e4).round() / 1e2))
            }
            _ => format!("{name} {}", text::size(memory_limit.unwrap_or(0))),
        };
        self.clamped().map(granted).reduce(|all, next| format!("{all} and {next}"))
    }

    fn zip(self, other: Self, choose: impl Fn(Term, Term) -> Term) -> Self {
        Self {
            asked: std::array::from_fn(|at| choose(self.asked[at], other.asked[at])),
            bounds: std::cmp::max_by_key(other.bounds, self.bounds, |it| it.read_at),
        }
    }

    /// What the job asks for, and else the node's defaults.
    fn wanted(&self) -> Values {
        let is_asked = |at: usize| self.asked[at].rank != 0;
        std::array::from_fn(|at| {
            if is_asked(at) { self.asked[at].value } else { self.bounds.defaults[at] }
        })
    }

    pub fn memory_limit(&self) -> Option<MemoryLimit> {
        self.bounds.clamp_memory(self.wanted()[MEMORY])
    }

    /// Turns memory limits that are fractions into bytes.
    pub fn on_gpu(mut self, gpu_bytes: u64) -> Self {
        let old = self.asked[MEMORY];
        let value = memory_bits_on(old.value, gpu_bytes);
        if value != 0 {
            self.asked[MEMORY] =
                if old.is_changed() { Term { value, ..old } } else { Term::limit(value) };
        }
        self.within(self.bounds.on_gpu(gpu_bytes))
    }

    /// A number that changes with the weight or the priority, and that no new account has.
    pub(crate) fn precedence(&self) -> u64 {
        let granted = self.terms().values();
        digest(bytemuck::bytes_of(&[granted[WEIGHT], granted[PRIORITY]])) | 1
    }

    pub fn terms(&self) -> Terms {
        self.bounds.clamp(Terms::of(self.wanted()))
    }
}

/// The bits of a memory limit in bytes, from those of one that may be a fraction.
pub(crate) fn memory_bits_on(bits: u64, gpu_bytes: u64) -> u64 {
    memory_limit_of(bits).map_or(0, |it| it.bytes_of(gpu_bytes).clamp(1, IS_FRACTION - 1))
}

fn names_where(holds: impl Fn(usize) -> bool) -> impl Iterator<Item = &'static str> {
    let in_words = ["weight", "priority", "compute limit", "memory limit"];
    (0..in_words.len()).filter(move |&at| holds(at)).map(move |at| in_words[at])
}

/// New terms, which a command leaves in a job's rows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct TermsUpdate {
    /// The key of the job's identity, since the row may have changed hands since the command read it.
    pub key: u64,
    pub versioned_terms: VersionedTerms,
}

impl Part for TermsUpdate {
    const AREA: Area = Area::UPDATE;
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asking(weight: f64, compute_limit: Option<f64>, memory_limit: Option<u64>) -> Terms {
        Terms { weight, compute_limit, memory_limit, ..Terms::default() }
    }

    #[test]
    fn the_lowest_limits_and_the_first_given_weight_hold_in_any_order() {
        let mut processes = [
            VersionedTerms::opening(Terms::default(), 1),
            VersionedTerms::opening(asking(2.0, Some(0.5), Some(100)), 2),
            VersionedTerms::opening(asking(5.0, Some(0.2), Some(300)), 3),
        ];
        for _ in 0..3 {
            processes.rotate_left(1);
            let job = processes.into_iter().reduce(VersionedTerms::merged).unwrap();
            assert_eq!(job.terms(), asking(2.0, Some(0.2), Some(100)));
        }
    }

    #[test]
    fn a_change_overrides_only_the_terms_that_it_names() {
        let lifted = Change { weight: Some(1.0), compute_limit: Some(None), ..Change::default() };
        let job = VersionedTerms::opening(Terms::default(), 1).changed(lifted, 2);
        let later = VersionedTerms::opening(asking(5.0, Some(0.2), Some(300)), 3);
        assert_eq!(later.merged(job).terms(), asking(1.0, None, Some(300)));
    }

    #[test]
    fn a_fraction_is_compared_in_bytes() {
        let own = VersionedTerms::opening(asking(1.0, None, Some(300)), 1);
        let quarter =
            VersionedTerms::of_settings(&Settings::default(), Some(MemoryLimit::Fraction(0.25)), 1);
        let limit_on = |gpu_bytes| own.merged(quarter.on_gpu(gpu_bytes)).terms().memory_limit;
        assert_eq!([1000, 2000].map(limit_on), [Some(250), Some(300)]);
    }
}
