//! One entry of a usage record, as it is stored.

use std::time::SystemTime;

use bytemuck::{Pod, Zeroable};
use warpshim_common::settings::JOB_NAME_BYTES;

use super::JobUsage;
use crate::identity::{padded, unpadded};
use crate::pod::ContainerKey;
use crate::row::digest;
use crate::{Identity, MICROSECOND, MILLISECOND, SECOND};

/// The upper bounds of all but the last of a histogram's buckets.
pub const WAIT_BOUNDS: [u64; 6] =
    [100 * MICROSECOND, MILLISECOND, 10 * MILLISECOND, 100 * MILLISECOND, SECOND, 10 * SECOND];

/// The lengths of single waits for a turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct WaitHistogram {
    pub counts: [u64; WAIT_BOUNDS.len() + 1],
    pub sum: u64,
}

impl WaitHistogram {
    pub fn add(&mut self, wait: u64) {
        self.counts[WAIT_BOUNDS.partition_point(|&bound| bound < wait)] += 1;
        self.sum += wait;
    }

    fn plus(self, other: Self) -> Self {
        Self {
            counts: std::array::from_fn(|at| self.counts[at].saturating_add(other.counts[at])),
            sum: self.sum.saturating_add(other.sum),
        }
    }
}

/// In an entry, the first three are the whole job's, and the rest those of the processes that held it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Totals {
    pub gpu_time: u64,
    pub waited: u64,
    pub peak_bytes: u64,
    /// Allocations that the memory limit refused.
    pub refused: u64,
    pub waits: WaitHistogram,
}

impl Totals {
    /// With those of another job, or of another GPU.
    pub fn plus(self, other: Self) -> Self {
        Self {
            gpu_time: self.gpu_time.saturating_add(other.gpu_time),
            waited: self.waited.saturating_add(other.waited),
            ..self.beside(other)
        }
    }

    /// With those of another process of the same job.
    pub(super) fn beside(self, other: Self) -> Self {
        Self {
            gpu_time: self.gpu_time.max(other.gpu_time),
            waited: self.waited.max(other.waited),
            peak_bytes: self.peak_bytes.max(other.peak_bytes),
            refused: self.refused.saturating_add(other.refused),
            waits: self.waits.plus(other.waits),
        }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct UsageEntry {
    checksum: u64,
    /// See [`Identity::key`].
    pub key: u64,
    first_seen: u64,
    pub last_seen: u64,
    pub totals: Totals,
    /// Of the jobs that had this place before, and are no longer in the record.
    pub dropped: Totals,
    pub gpu: [u8; 48],
    name: [u8; JOB_NAME_BYTES],
    container: ContainerKey,
    /// Zeros, for later additions that need no new version.
    spare: [u8; 104],
}

const _: () = assert!(size_of::<UsageEntry>() == 512);

impl UsageEntry {
    pub fn new(identity: &Identity, gpu: &str) -> Self {
        let (name, gpu) = (padded(&identity.name()), padded(gpu));
        let (first_seen, container) = (wall_clock(), ContainerKey::own());
        Self { key: identity.key, first_seen, name, gpu, container, ..Self::zeroed() }
    }

    pub fn is_of_same_job(&self, other: &Self) -> bool {
        (self.key, self.gpu) == (other.key, other.gpu)
    }

    /// Continues an earlier entry of the same job.
    pub fn inherit(&mut self, earlier: &Self) {
        self.first_seen = earlier.first_seen;
        self.totals = earlier.totals;
    }

    /// As it is to be written now.
    pub fn sealed(mut self) -> Self {
        self.last_seen = wall_clock();
        Self { checksum: self.sum(), ..self }
    }

    pub fn is_sound(&self) -> bool {
        self.checksum == self.sum()
    }

    pub fn is_blank(&self) -> bool {
        self.checksum == 0
    }

    fn sum(&self) -> u64 {
        digest(&bytemuck::bytes_of(self)[size_of::<u64>()..]) | 1
    }

    pub fn usage(&self, job: u64, is_running: bool) -> JobUsage {
        let Self { first_seen, last_seen, totals, container, .. } = *self;
        let (name, gpu) = (unpadded(&self.name), unpadded(&self.gpu));
        JobUsage { job, name, gpu, container, is_running, first_seen, last_seen, totals }
    }
}

fn wall_clock() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_secs())
}
