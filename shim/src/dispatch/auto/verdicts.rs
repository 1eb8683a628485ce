//! Verdicts in the cache. A run files its verdict under the kernels that it repeated first, since those
//! are what the next run will ask about.

use warpshim_common::{Settings, settings};

use super::host::Verdict;
use crate::cache::{self, Key};
use crate::exec::master::Prospect;
use crate::tuning::auto::{KERNELS_PER_VERDICT, VERDICTS_PER_KERNEL};

#[derive(Default)]
pub struct VerdictCache {
    keys: Vec<Key>,
}

impl VerdictCache {
    /// One for each launch cost that was met, the latest first.
    pub fn load(prospect: &Prospect) -> Option<Vec<Verdict>> {
        cache::load_value(&key_for(prospect.key()?))
    }

    /// Files later verdicts under the first kernels of the prospect's context that are not refused. Those
    /// that were filed under before their refusal stay, since the next run has yet to learn of it.
    pub fn file_under(&mut self, prospect: &Prospect) {
        let first =
            Vec::from_iter(prospect.keys_of_repeated().take(KERNELS_PER_VERDICT).map(key_for));
        self.keys.retain(|key| !first.contains(key));
        self.keys.truncate(KERNELS_PER_VERDICT);
        self.keys.extend(first);
    }

    /// With `None`, it only notes that the cache has a master for the kernels.
    pub fn store(&self, verdict: Option<Verdict>) {
        for key in &self.keys {
            let known: Option<Vec<Verdict>> = cache::load_value(key);
            if verdict.is_none() && known.is_some() {
                continue;
            }
            let is_outdated = |old: &Verdict| {
                verdict.is_some_and(|new| {
                    old.holds_at(new.launch_cost) && new.holds_at(old.launch_cost)
                })
            };
            let kept = known.into_iter().flatten().filter(|old| !is_outdated(old));
            let all = Vec::from_iter(verdict.into_iter().chain(kept).take(VERDICTS_PER_KERNEL));
            cache::store_value(key, &all);
        }
    }
}

fn key_for(kernel: Key) -> Key {
    let Settings { narrow_threads, idle_microseconds, queue, trace, .. } = settings();
    // A trace makes native launches dearer, so its verdicts hold for no other run.
    let kind = if trace.is_some() { "traced verdicts" } else { "verdicts" };
    kernel.with(kind).with_value(&(narrow_threads, idle_microseconds, *queue as u8))
}
