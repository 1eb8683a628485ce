//! A process that is off its GPUs, and its way back.

use std::sync::atomic::Ordering::SeqCst;

use warpshim_common::info;
use warpshim_common::text::size;
use warpshim_ledger::directory::gpu_name;
use warpshim_ledger::presence::Stage;

use super::locked::{Footprint, KnownDevice, Locked};
use super::{abandon_if_off, suspension};
use crate::driver;
use crate::driver::checkpoint::{self, GpuPair, MOVES_SINCE, ProcessState};
use crate::share::PlaceInLine;
use crate::tuning::memory::CONTEXT_BYTES;

#[derive(Debug, thiserror::Error)]
pub enum MoveRefusal {
    #[error("the driver is older than 580, and cannot move a process")]
    OldDriver,
    #[error("it uses several GPUs")]
    SeveralGpus,
    #[error(
        "CUDA_VISIBLE_DEVICES or its container hides a GPU from it, and then the driver cannot move it"
    )]
    Hidden,
    #[error("that GPU is another model, or has another size")]
    OtherKind,
    #[error("it is running; suspend the job first")]
    Running,
}

#[derive(Debug, thiserror::Error)]
pub enum NotBack {
    #[error("it needs {} on its GPU, which has {} free", size(*.needed), size(*.free))]
    NoRoom { needed: u64, free: u64 },
    #[error("others are ahead of it in the line for memory")]
    InLine,
    #[error("{0}")]
    Driver(driver::Error),
    #[error("the driver has lost it: {0}")]
    Lost(driver::Error),
}

pub struct Away {
    locked: Locked,
    /// Asleep or held.
    stage: Stage,
    /// The UUIDs that the ordinals are to have.
    places: Vec<[u8; 16]>,
    /// One for each footprint, once it has tried to come back.
    pub line: Vec<PlaceInLine>,
}

impl Away {
    /// After a failure the process goes on, unless the driver has lost it.
    pub fn leave(mut locked: Locked, stage: Stage) -> driver::Result<Self> {
        if let Err(cause) = checkpoint::checkpoint() {
            if checkpoint::state() != ProcessState::Locked {
                abandon_if_off(&cause.to_string());
            }
            return Err(cause);
        }
        for footprint in &mut locked.footprints {
            let free = locked.gauge.read(&footprint.gpu.name()).map(|it| it.free);
            if !footprint.is_exact {
                footprint.guess_overhead(free);
            }
        }
        suspension().count.fetch_add(1, SeqCst);
        info!(
            "suspended, with {} on the host",
            size(locked.footprints.iter().map(|it| it.bytes).sum())
        );
        locked.set_stage(stage);
        let places = locked.devices.iter().map(|it| it.uuid).collect();
        Ok(Self { locked, stage, places, line: Vec::new() })
    }

    pub fn is_held(&self) -> bool {
        self.stage == Stage::Held
    }

    pub fn set_held(&mut self, is_held: bool) {
        self.stage = if is_held { Stage::Held } else { Stage::Asleep };
        self.line.clear();
        self.locked.set_stage(self.stage);
    }

    /// The ordinals' UUIDs, with the one that the process uses on `target`.
    pub fn plan_move(&self, target: &str) -> Result<Vec<[u8; 16]>, MoveRefusal> {
        let Locked { footprints, devices, gpus, driver_version, .. } = &self.locked;
        let mut places = self.places.clone();
        let from = match Vec::from_iter(footprints.iter().filter(|it| it.has_context))[..] {
            [] => return Ok(places),
            [only] if only.gpu.name() == target => return Ok(places),
            [only] => only.gpu.device.0 as usize,
            _ => return Err(MoveRefusal::SeveralGpus),
        };
        (*driver_version >= MOVES_SINCE).then_some(()).ok_or(MoveRefusal::OldDriver)?;
        let to = places.iter().position(|&it| gpu_name(it) == target);
        let to = to.filter(|_| devices.len() == *gpus).ok_or(MoveRefusal::Hidden)?;
        (devices[from].kind == devices[to].kind).then_some(()).ok_or(MoveRefusal::OtherKind)?;
        places.swap(from, to);
        Ok(places)
    }

    /// Takes its entries to the ledgers of the GPUs on which it will come back.
    pub fn move_to(&mut self, places: Vec<[u8; 16]>) {
        self.line.clear();
        for footprint in &mut self.locked.footprints {
            let name = gpu_name(places[footprint.gpu.device.0 as usize]);
            if name != footprint.gpu.name() {
                footprint.gpu.move_to(name);
                // Of that GPU it knows only what the ledger says.
                footprint.held_by_others = 0;
                footprint.free =
                    footprint.gpu.entry.identity().gpu_bytes.saturating_sub(footprint.bytes);
            }
        }
        self.places = places;
    }

    /// Dropping it afterwards lets the process go on. With `waits_in_line`, it keeps to the line, and asks lower
    /// priorities for room.
    pub fn try_restore(&mut self, waits_in_line: bool) -> Result<(), NotBack> {
        if self.line.is_empty() && waits_in_line {
            self.line = self
                .locked
                .footprints
                .iter()
                .map(|it| PlaceInLine::new(it.gpu, it.bytes))
                .collect();
        }
        self.check_room()?;
        // Of two that do this at once, at least one sees the other.
        self.locked.set_stage(Stage::Resuming);
        let restored = self.check_room().and_then(|()| self.restore());
        if restored.is_err() {
            self.locked.set_stage(self.stage);
        }
        restored
    }

    fn check_room(&mut self) -> Result<(), NotBack> {
        let mut verdict = Ok(());
        for (at, footprint) in self.locked.footprints.iter().enumerate().filter(|it| it.1.bytes > 0)
        {
            let (others, needed) = (footprint.gpu.occupants(), footprint.bytes);
            let (arriving, held) = others.map_or((0, 0), |it| (it.arriving(), it.held_by_others()));
            let reading = self.locked.gauge.read(&footprint.gpu.name());
            let free = reading.map_or_else(|| footprint.free_by_ledger(held), |it| it.free);
            let standing = self.line.get_mut(at).map(|it| it.renew(free < needed, true));
            if standing.is_some_and(|it| !it.is_first) && free >= needed
                || arriving > 0 && free < needed + arriving
            {
                verdict = verdict.and(Err(NotBack::InLine));
            } else if free < needed {
                verdict = Err(NotBack::NoRoom { needed, free });
            }
        }
        verdict
    }

    fn restore(&self) -> Result<(), NotBack> {
        let pair = |(old, &new): (&KnownDevice, _)| -> GpuPair { [old.uuid, new] };
        let pairs = Vec::from_iter(self.locked.devices.iter().zip(&self.places).map(pair));
        let moves = pairs.iter().any(|[old, new]| old != new);
        checkpoint::restore(if moves { &pairs } else { &[] }).map_err(|cause| {
            if checkpoint::state() == ProcessState::Checkpointed {
                return NotBack::Driver(cause);
            }
            abandon_if_off(&cause.to_string());
            NotBack::Lost(cause)
        })
    }

    /// Back to the GPUs that it left.
    pub fn undo_move(&mut self) {
        self.move_to(self.locked.devices.iter().map(|it| it.uuid).collect());
    }
}

impl Footprint {
    /// Where NVML does not know the process by its pid: from what has come free, or else from all that is unexplained.
    fn guess_overhead(&mut self, free_now: Option<u64>) {
        let used = self.gpu.entry.identity().gpu_bytes.saturating_sub(self.free);
        let most = used.saturating_sub(self.held_by_others);
        let guess = free_now.map_or(self.bytes + CONTEXT_BYTES, |it| it.saturating_sub(self.free));
        self.bytes = self.bytes.max(guess.min(most) * u64::from(self.has_context));
    }

    /// For when NVML does not answer. It misses outsiders that have come since.
    fn free_by_ledger(&self, held_by_others: u64) -> u64 {
        (self.free + self.bytes + self.held_by_others).saturating_sub(held_by_others)
    }
}
