//! What the node's policy says of one user's terms.

use bytemuck::{Pod, Zeroable};
use warpshim_common::{MemoryLimit, Priority};

use crate::terms::{
    IS_FRACTION, MEMORY, Values, compute_bits, memory_bits, memory_bits_on, memory_limit_of,
};
use crate::{Change, Terms};

/// Zeros stand for no policy. Rows carry it beside the job's own terms, so that every reader comes to the
/// same result without knowing the user's groups.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Bounds {
    /// Of two, the one that was read later holds.
    pub(crate) read_at: u64,
    pub(crate) defaults: Values,
    most_weight: f64,
    /// How far the highest priority lies below [`Priority::High`].
    priority_drop: u64,
    most_compute: u64,
    most_memory: u64,
}

impl Bounds {
    pub fn new(defaults: Change, ceilings: Change, now: u64) -> Self {
        Self {
            read_at: now,
            defaults: defaults.values().map(Option::unwrap_or_default),
            most_weight: ceilings.weight.unwrap_or(0.0),
            priority_drop: ceilings.priority.map_or(0, |it| Priority::High as u64 - it as u64),
            most_compute: compute_bits(ceilings.compute_limit.flatten()),
            most_memory: memory_bits(ceilings.memory_limit.flatten()),
        }
    }

    /// Whether a job would escape a ceiling by taking no turns.
    pub fn needs_turns(&self) -> bool {
        self.most_weight > 0.0 || self.priority_drop > 0
    }

    pub(crate) fn on_gpu(mut self, gpu_bytes: u64) -> Self {
        for bits in [&mut self.defaults[MEMORY], &mut self.most_memory] {
            *bits = memory_bits_on(*bits, gpu_bytes);
        }
        self
    }

    pub(crate) fn clamp(&self, terms: Terms) -> Terms {
        let most = Terms::of([0, 0, self.most_compute, self.most_memory]);
        let highest = [Priority::High, Priority::Normal].get(self.priority_drop as usize);
        let most_weight = Some(self.most_weight).filter(|&it| it > 0.0);
        Terms {
            weight: most_weight.map_or(terms.weight, |it| it.min(terms.weight)),
            priority: terms.priority.min(*highest.unwrap_or(&Priority::Low)),
            compute_limit: lower(terms.compute_limit, most.compute_limit),
            memory_limit: lower(terms.memory_limit, most.memory_limit),
        }
    }

    /// A fraction and a size cannot be compared until the GPU is known, so the job's own is given.
    pub(crate) fn clamp_memory(&self, own: u64) -> Option<MemoryLimit> {
        let is_comparable = (own ^ self.most_memory) & IS_FRACTION == 0;
        let is_cut = own == 0 || is_comparable && (1..own).contains(&self.most_memory);
        memory_limit_of(if is_cut { self.most_memory } else { own })
    }
}

fn lower<T: PartialOrd>(one: Option<T>, other: Option<T>) -> Option<T> {
    one.into_iter().chain(other).reduce(|a, b| if b < a { b } else { a })
}
