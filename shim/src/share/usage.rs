//! This process's entry in the usage record of one GPU. It is kept current, since a kill leaves no time to write.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use warpshim_common::info;
use warpshim_ledger::usage::{Totals, UsageWriter};
use warpshim_ledger::{Account, now};

use super::{SharedGpu, job};
use crate::sync::{Mutex, rank};
use crate::tuning::share::usage::{PEAK_GROWTH, RENEWAL, SAVE_TIMEOUT};

pub(super) struct OwnUsage {
    totals: Mutex<Totals>,
    /// The most that the process has held, and what that was when it was last saved. Neither guards data.
    most_held: AtomicU64,
    most_saved: AtomicU64,
    record: Mutex<SavedUsage, rank::UsageRecord>,
}

struct SavedUsage {
    writer: UsageWriter,
    totals: Totals,
    at: u64,
    /// The job's account follows it to another GPU, and its usage does not. This is the account when it came.
    brought: Option<Totals>,
}

impl OwnUsage {
    /// Also gives what the job's earlier processes have used of the GPU.
    pub fn new(gpu: &str) -> (Self, Totals) {
        let mut writer = UsageWriter::new(job::directory(), &job::identity(), gpu);
        if let Err(cause) = writer.save(Totals::default()) {
            info!("cannot use {}: {cause}", writer.path().display());
        }
        let inherited = writer.inherited();
        (Self::with(writer), inherited)
    }

    pub fn with(writer: UsageWriter) -> Self {
        let record =
            Mutex::new(SavedUsage { writer, totals: Totals::default(), at: now(), brought: None });
        Self { totals: Mutex::default(), most_held: 0.into(), most_saved: 0.into(), record }
    }

    pub fn move_to(&self, gpu: &str) {
        let mut record = self.record.lock();
        let totals = &mut *self.totals.lock();
        *totals = Totals { gpu_time: totals.gpu_time, waited: totals.waited, ..Totals::default() };
        let mut writer = UsageWriter::new(job::directory(), &job::identity(), gpu);
        let _ = writer.save(Totals::default());
        *record =
            SavedUsage { writer, totals: Totals::default(), at: now(), brought: Some(*totals) };
    }

    pub fn note_account(&self, account: Account) {
        let totals = &mut *self.totals.lock();
        (totals.gpu_time, totals.waited) = (account.used, account.waited);
    }

    pub fn most_held(&self) -> u64 {
        self.most_held.load(Relaxed)
    }

    pub fn note_wait(&self, length: u64) {
        self.totals.lock().waits.add(length);
    }
}

impl SharedGpu {
    /// After the driver has given the process memory, so that it holds so much.
    #[inline]
    pub(super) fn note_memory(&self, held: u64) {
        let OwnUsage { most_held, most_saved, .. } = &self.usage;
        if held > most_held.load(Relaxed) {
            most_held.fetch_max(held, Relaxed);
            if held as f64 > most_saved.load(Relaxed) as f64 * PEAK_GROWTH {
                self.save_usage();
            }
        }
    }

    /// A program that is refused often aborts next.
    pub(super) fn note_refusal(&self) {
        self.usage.totals.lock().refused += 1;
        self.save_usage();
    }

    /// What cannot be written now is written by a later call.
    #[cold]
    pub(super) fn save_usage(&self) {
        let held =
            self.held_memory().map_or(0, |own| own.saturating_add(self.entry.siblings_memory()));
        // A signal's handler may be exiting on a thread that holds either lock.
        let Some(mut record) = self.usage.record.lock_within(SAVE_TIMEOUT) else { return };
        let Some(mut totals) = self.usage.totals.lock_within(SAVE_TIMEOUT).map(|it| *it) else {
            return;
        };
        if let Some(brought) = record.brought {
            let before = record.writer.inherited();
            totals.gpu_time = before.gpu_time + totals.gpu_time.saturating_sub(brought.gpu_time);
            totals.waited = before.waited + totals.waited.saturating_sub(brought.waited);
        }
        let most_held = self.usage.most_held.load(Relaxed);
        totals.peak_bytes = record.totals.peak_bytes.max(most_held).max(held);
        self.usage.most_saved.store(most_held, Relaxed);
        let is_due = totals != record.totals || now() > record.at + RENEWAL;
        if is_due && record.writer.save(totals).is_ok() {
            (record.totals, record.at) = (totals, now());
        }
    }
}
