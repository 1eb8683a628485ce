//! What the process tells a GPU's ledger of being suspended, and its place in the line for memory.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use warpshim_common::text::{printable, size};
use warpshim_common::warn;
use warpshim_ledger::nvml::Nvml;
use warpshim_ledger::order::Voter;
use warpshim_ledger::presence::{Occupants, Presence, Stage, Want};
use warpshim_ledger::{Identity, Ledger, Row, Slot, directory, now, without_cancellation};

use super::{SharedGpu, job, sharing};
use crate::driver::Device;
use crate::tuning::suspension::{LINE_POLL, MOST_NAMED};

impl SharedGpu {
    pub fn publish_presence(&self, change: impl FnOnce(&mut Presence)) {
        let mut presence = self.presence.lock();
        change(&mut presence);
        self.entry.publish(&*presence);
    }

    pub fn set_stage(&self, stage: Stage) {
        self.is_off.store(stage != Stage::OnGpu, Relaxed);
        self.publish_presence(|it| it.set_stage(stage));
        // The others may have been waiting for this, or need turns again.
        self.entry.members().iter().for_each(|it| self.entry.wake(it.slot));
    }

    pub fn offer_to_yield(&self) {
        if self.presence.lock().yields_from == 0 {
            self.publish_presence(|it| it.yields_from = now());
        }
    }

    pub fn occupants(&self) -> Option<Occupants> {
        Occupants::read(&self.entry)
    }

    /// What running processes that are resuming may have yet to take.
    #[inline]
    pub fn arriving(&self) -> u64 {
        self.ask_of_absent(Occupants::arriving_now)
    }

    /// For a question whose answer is 0 while every process is on the GPU. One that leaves or resumes wakes all
    /// the others first, so the ledger is read only after a wake.
    #[inline]
    pub fn ask_of_absent(&self, question: fn(&Occupants) -> u64) -> u64 {
        let heard = u64::from(self.entry.wake_count()) + 1;
        if heard == self.none_absent_at.load(Relaxed) {
            0
        } else {
            self.ask_ledger(heard, question)
        }
    }

    #[cold]
    fn ask_ledger(&self, heard: u64, question: fn(&Occupants) -> u64) -> u64 {
        let Some(occupants) = self.occupants() else { return 0 };
        let is_none_absent = occupants.arriving() == 0 && occupants.needed_by_siblings() == 0;
        self.none_absent_at.store(if is_none_absent { heard } else { 0 }, Relaxed);
        question(&occupants)
    }

    /// The other jobs on the GPU, and with `asks_nvml` the processes outside its ledger.
    pub fn neighbours_by_name(&self, asks_nvml: bool) -> Vec<String> {
        let others = self.occupants().into_iter().flat_map(|it| it.others);
        let mut names = Vec::from_iter(
            others.filter(|it| it.is_on_gpu()).map(|it| printable(&it.identity.name())),
        );
        names.sort();
        names.dedup();
        let outsiders = || {
            let (_before_exit, nvml) =
                (sharing().nvml.enter().filter(|_| asks_nvml)?, Nvml::start()?);
            nvml.gpu(&self.name())?.outsiders(Some(&self.entry.ledger()), Some(&job::identity()))
        };
        names.extend(
            outsiders()
                .into_iter()
                .flat_map(|it| it.candidates)
                .map(|it| format!("pid {}", it.pid)),
        );
        names
    }
}

/// Whether the program has made a context on the GPU in another process of the job.
pub fn is_siblings_home(device: Device) -> bool {
    let read = || {
        let path =
            directory::ledger_of(job::directory(), &directory::gpu_name(device.uuid().ok()?));
        let own = job::identity();
        let is_other =
            |row: &Row| row.get::<Identity>().is_some_and(|it| Voter::from(it) != own.into());
        let rows = Ledger::inspect(&path).ok()?.job(own.job)?.rows;
        Some(rows.iter().any(|(_, row)| is_other(row) && Presence::of(row).is_home != 0))
    };
    without_cancellation(read) == Some(true)
}

/// The process waits for memory until this is dropped. If several of its threads do, the last to look counts.
pub struct PlaceInLine {
    pub gpu: &'static SharedGpu,
    pub bytes: u64,
    since: u64,
    heard: u32,
    asked: Option<Slot>,
}

#[derive(Clone, Copy, Default)]
pub struct LineStanding {
    pub is_first: bool,
    /// A lower priority has been asked to give way.
    pub has_victim: bool,
    /// What others that are resuming may have yet to take.
    pub arriving: u64,
}

impl PlaceInLine {
    pub fn new(gpu: &'static SharedGpu, bytes: u64) -> Self {
        Self { gpu, bytes, since: now(), heard: 0, asked: None }
    }

    /// Renews the place. One who `is_lacking` asks for room, and with `may_be_passed` holds up nobody unless
    /// that is coming.
    pub fn renew(&mut self, is_lacking: bool, may_be_passed: bool) -> LineStanding {
        let gpu = self.gpu;
        self.heard = gpu.entry.wake_count();
        let victim =
            gpu.occupants().and_then(|it| Some(it.victim(self.bytes).filter(|_| is_lacking)?.slot));
        // The room that one has made is tried before the next is asked.
        let before = self.asked.take();
        self.asked = victim.filter(|&it| before.is_none_or(|before| before == it));
        let lets_pass = may_be_passed && is_lacking && victim.or(before).is_none();
        gpu.publish_presence(|it| {
            it.want = Want::new(self.since, self.bytes, self.asked, lets_pass)
        });
        self.asked.inspect(|&slot| gpu.entry.wake(slot));
        let others = gpu.occupants();
        LineStanding {
            is_first: others.as_ref().is_none_or(Occupants::is_first),
            has_victim: victim.is_some(),
            arriving: others.map_or(0, |it| it.arriving()),
        }
    }

    pub fn waited(&self) -> Duration {
        Duration::from_nanos(now() - self.since)
    }

    pub fn pause(&self) {
        // Turns wake the entry far more often than memory comes free.
        warpshim_ledger::sleep(LINE_POLL / 10);
        self.gpu.entry.wait_for_wake(self.heard, LINE_POLL);
    }

    pub fn say_whom_it_waits_for(&self, who: &str, holders: &[String]) {
        let more = holders
            .len()
            .checked_sub(MOST_NAMED)
            .filter(|&it| it > 0)
            .map(|it| format!("{it} more"));
        let named = Vec::from_iter(holders.iter().take(MOST_NAMED).cloned().chain(more));
        let whom = if named.is_empty() { "other processes".into() } else { named.join(", ") };
        let what = if self.bytes > 0 { size(self.bytes) } else { "room".into() };
        warn!(
            "{who} waits for {what} on GPU {}, whose memory is held by {whom}; later waits are only counted",
            self.gpu.device.0
        );
    }
}

impl Drop for PlaceInLine {
    fn drop(&mut self) {
        self.gpu.publish_presence(|it| it.want = Want::default());
    }
}
