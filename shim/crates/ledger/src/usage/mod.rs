//! What jobs have used, kept after they end. `docs/internals/usage.md` has the format.
//!
//! Each user has a file of their own, so the kernel says whose its entries are, and no user's jobs push
//! out another's. A process holds one entry for each of its GPUs, by a lock as in a ledger. It takes over
//! one that its job has left, so that a string of short processes needs only one.

mod entry;
mod file;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

pub use entry::{Totals, WAIT_BOUNDS, WaitHistogram};
pub(crate) use file::is_record;
pub use file::{UsageError, UsageWriter};

use crate::Identity;
use crate::pod::ContainerKey;

/// What one job has used of one GPU.
#[derive(Clone, Debug, PartialEq)]
pub struct JobUsage {
    /// As in [`Identity::job`].
    pub job: u64,
    /// Like `gpu`, it is untrusted text.
    pub name: String,
    pub gpu: String,
    /// One of its processes', and the same one while they run.
    pub container: ContainerKey,
    pub is_running: bool,
    /// In seconds since 1970.
    pub first_seen: u64,
    pub last_seen: u64,
    pub totals: Totals,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct UserUsage {
    /// Oldest first.
    pub jobs: Vec<JobUsage>,
    /// Of the jobs that the record no longer has room for.
    pub dropped: Totals,
}

impl UserUsage {
    pub fn totals(&self) -> Totals {
        self.jobs.iter().map(|job| job.totals).fold(self.dropped, Totals::plus)
    }
}

#[derive(Debug, Default)]
pub struct UsageRecords {
    pub users: BTreeMap<u32, UserUsage>,
    /// The files that could not be read.
    pub problems: Vec<(PathBuf, UsageError)>,
}

impl UsageRecords {
    pub fn read(directory: &Path) -> io::Result<Self> {
        let mut records = Self::default();
        for found in std::fs::read_dir(directory)?.flatten() {
            if found.file_name().to_str().is_some_and(is_record) {
                let added = records.add(&found.path());
                records.problems.extend(added.err().map(|cause| (found.path(), cause)));
            }
        }
        for user in records.users.values_mut() {
            user.jobs.sort_by(|a, b| {
                (a.first_seen, &a.name, &a.gpu).cmp(&(b.first_seen, &b.name, &b.gpu))
            });
        }
        Ok(records)
    }

    fn add(&mut self, path: &Path) -> Result<(), UsageError> {
        let record = file::UsageFile::inspect(path)?;
        let (mut jobs, mut dropped) = (BTreeMap::<_, JobUsage>::new(), Totals::default());
        for (slot, entry) in record.entries().into_iter().enumerate() {
            let Some(entry) = entry else { continue };
            let new = entry.usage(Identity::job_of(record.owner, entry.key), record.is_held(slot));
            dropped = dropped.plus(entry.dropped);
            jobs.entry((entry.key, entry.gpu)).and_modify(|it| it.join(&new)).or_insert(new);
        }
        if !jobs.is_empty() {
            let user = self.users.entry(record.owner).or_default();
            user.jobs.extend(jobs.into_values());
            user.dropped = user.dropped.plus(dropped);
        }
        Ok(())
    }
}

impl JobUsage {
    /// Takes in another entry of the same job.
    fn join(&mut self, other: &Self) {
        if (other.is_running, other.container) > (self.is_running, self.container) {
            self.container = other.container;
        }
        self.is_running |= other.is_running;
        self.first_seen = self.first_seen.min(other.first_seen);
        self.last_seen = self.last_seen.max(other.last_seen);
        self.totals = self.totals.beside(other.totals);
    }
}
