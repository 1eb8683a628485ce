//! What placing memory needs to know of the job: its limits, and its entry in each GPU's ledger.

use warpshim_ledger::presence::Occupants;
use warpshim_ledger::{LedgerEntry, Terms};

use super::placed;
use crate::driver::Device;

pub trait JobSharing: Sync {
    /// How much the job may hold of a GPU that has `real` bytes.
    fn total(&self, device: Device, real: u64) -> u64;
    /// How much more it may hold there.
    fn allowed(&self, device: Device) -> u64;
    fn claim(&self, device: Device, bytes: u64) -> bool;
    fn refund(&self, device: Device, bytes: u64);
    /// Joins the GPU's ledger the first time.
    fn entry(&self, device: Device) -> Option<&'static LedgerEntry>;
    /// What processes that are resuming may have yet to take of it, and what the job's sleeping ones will need.
    fn kept_for_others(&self, device: Device) -> u64;
    /// Whether the program has a context there in another process of the job. It joins no ledger.
    fn is_siblings_home(&self, device: Device) -> bool;
    /// The job's terms as they stand.
    fn terms(&self, device: Device) -> Terms;
}

/// `None` unless the library places memory.
pub fn job() -> Option<&'static dyn JobSharing> {
    placed().job.get().copied()
}

pub fn allowed(device: Device) -> u64 {
    job().map_or(0, |job| job.allowed(device))
}

pub fn has_siblings(device: Device) -> bool {
    job().and_then(|job| job.entry(device)).is_some_and(|entry| !entry.siblings().is_empty())
}

/// Whether a process is waiting for the GPU's free memory, or is resuming into it.
pub fn is_room_claimed(device: Device) -> bool {
    job().and_then(|job| Occupants::read(job.entry(device)?)).is_some_and(|it| it.is_room_claimed())
}

/// Bytes that count against the limit on a GPU until this is dropped.
pub struct Charge {
    job: &'static dyn JobSharing,
    device: Device,
    bytes: u64,
}

impl Charge {
    pub fn claim(device: Device, bytes: u64) -> Option<Self> {
        job().filter(|job| job.claim(device, bytes)).map(|job| Self { job, device, bytes })
    }

    pub fn split_off(&mut self, bytes: u64) -> Self {
        self.bytes -= bytes;
        Self { bytes, ..*self }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.job.refund(self.device, self.bytes);
        }
    }
}
