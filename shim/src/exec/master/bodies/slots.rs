//! Which body is at which index of a context's masters, and which kernel it serves.
//!
//! A master from the cache holds bodies whose kernels the program has not launched yet. Those are spare,
//! until a kernel with the same contents claims them.

use std::sync::Arc;

use once_cell::sync::OnceCell;
use serde::{Deserialize, Serialize};
use warpshim_kernels::{Builtin, Timings};
use warpshim_ptx::Body;

use super::kernel::{Candidate, KernelKeys};
use crate::cache::Key;
use crate::exec::master::lanes::memory::MAX_BODIES;
use crate::state::pinned::Pinned;
use crate::tuning::master::SPARE_RUNS;

/// The built-in bodies come first in every master.
pub const FIRST_SLOT: u16 = Builtin::ALL.len() as u16;

#[derive(Clone, Serialize, Deserialize)]
pub struct LinkedBody {
    pub body: Arc<Body>,
    /// Stays the same in every later master, so a task is right for whichever is loaded.
    pub slot: u16,
    /// Of the kernel that it was made from. `None` if that cannot be cached.
    pub keys: Option<KernelKeys>,
    /// How many runs in a row have had it as a spare.
    pub spare_runs: u8,
    #[serde(skip)]
    pub kernel: Option<Arc<Candidate>>,
    /// Set once a loaded master holds it. All copies of this value share the cell.
    #[serde(skip)]
    pub timings: Arc<OnceCell<Pinned<Timings>>>,
}

impl LinkedBody {
    /// The kernel that it serves, unless the program has unloaded that.
    pub fn live_kernel(&self) -> Option<&Arc<Candidate>> {
        self.kernel.as_ref().filter(|it| !it.is_unloaded())
    }

    pub fn is_made_from(&self, contents: Key) -> bool {
        self.keys.is_some_and(|it| it.contents == contents)
    }

    /// Admits its kernel, if a loaded master holds the body. See [`Candidate::admit`] for when.
    pub fn admit(&self) {
        if let (Some(kernel), Some(timings)) = (self.live_kernel(), self.timings.get())
            && kernel.verdict().is_none()
        {
            kernel.admit(self.body.clone(), self.slot, timings.clone());
        }
    }

    fn is_same_as(&self, other: &Self) -> bool {
        self.slot == other.slot && self.keys == other.keys && self.body == other.body
    }
}

/// The bodies of the newest master, loaded or not. Only the builder adds or removes any.
#[derive(Default)]
pub struct SlotTable(Vec<LinkedBody>);

impl SlotTable {
    pub fn all(&self) -> Vec<LinkedBody> {
        self.0.clone()
    }

    pub fn serving(&self, kernel: &Arc<Candidate>) -> Option<&LinkedBody> {
        self.0.iter().find(|it| it.kernel.as_ref().is_some_and(|it| Arc::ptr_eq(it, kernel)))
    }

    /// Whether it is worth hashing the image of a kernel with that name key.
    pub fn may_have_spare(&self, name: Key) -> bool {
        self.0
            .iter()
            .any(|it| it.keys.is_some_and(|it| it.name == name) && it.live_kernel().is_none())
    }

    /// Gives the kernel, whose contents those are, a spare body that was made from the same.
    pub fn claim(&mut self, kernel: &Arc<Candidate>, contents: Key) -> Option<&LinkedBody> {
        if self.serving(kernel).is_none() {
            let is_spare =
                |it: &LinkedBody| it.is_made_from(contents) && it.live_kernel().is_none();
            let spare = self.0.iter_mut().find(|it| is_spare(it))?;
            (spare.kernel, spare.spare_runs) = (Some(kernel.clone()), 0);
        }
        self.serving(kernel)
    }

    /// Takes on the bodies of a cached master, if every kernel that has one keeps it, in the same slot.
    pub fn replace(&mut self, mut saved: Vec<LinkedBody>) -> bool {
        let is_kept = |own: &LinkedBody| saved.iter().any(|it| it.is_same_as(own));
        if !self.0.iter().filter(|it| it.live_kernel().is_some()).all(is_kept) {
            return false;
        }
        for entry in &mut saved {
            match self.0.iter().find(|own| own.is_same_as(entry)) {
                Some(own) => *entry = own.clone(),
                None => entry.spare_runs = entry.spare_runs.saturating_add(1),
            }
        }
        self.0 = saved;
        true
    }

    /// Drops the bodies of unloaded kernels, and spares that no recent run has claimed or whose slots are
    /// needed. Gives slots for up to `newcomers` bodies.
    pub fn make_room(&mut self, newcomers: usize) -> Vec<u16> {
        self.0.retain(|it| match &it.kernel {
            Some(kernel) => !kernel.is_unloaded(),
            None => it.spare_runs <= SPARE_RUNS,
        });
        while usize::from(FIRST_SLOT) + self.0.len() + newcomers > MAX_BODIES
            && let Some(spare) = self.0.iter().rposition(|it| it.kernel.is_none())
        {
            self.0.remove(spare);
        }
        let is_free = |slot: &u16| self.0.iter().all(|entry| entry.slot != *slot);
        (FIRST_SLOT..MAX_BODIES as u16).filter(is_free).take(newcomers).collect()
    }

    pub fn extend(&mut self, newcomers: Vec<LinkedBody>) {
        self.0.extend(newcomers);
    }
}
