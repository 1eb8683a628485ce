//! A process that is off its GPUs, and its way back.

use std::sync::atomic::Ordering::SeqCst;

use warpshim_common::info;
use warpshim_common::text::size;
use warpshim_ledger::directory::gpu_name;
use warpshim_ledger::presence::{Occupants, Stage};

use super::locked::{Holding, KnownDevice, Locked};
use super::{abandon_if_off, suspension};
use crate::driver;
use crate::driver::checkpoint::{self, GpuPair, MOVES_SINCE, ProcessState};
use crate::memory::swap;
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

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// It keeps to the line, and asks lower priorities for room.
    Call,
    /// The command has seen room for it.
    Order,
    Exit,
}

pub struct Away {
    locked: Locked,
    /// Asleep or held.
    stage: Stage,
    /// The UUIDs that the ordinals are to have.
    places: Vec<[u8; 16]>,
    /// One for each holding, once it has tried to come back.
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
        for holding in &mut locked.holdings {
            let free = locked.gauge.read(&holding.gpu.name()).map(|it| it.free);
            if !holding.is_exact {
                holding.guess_overhead(free);
            }
        }
        suspension().count.fetch_add(1, SeqCst);
        info!(
            "suspended, with {} on the host",
            size(locked.holdings.iter().map(|it| it.bytes).sum())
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
        let Locked { holdings, devices, gpus, driver_version, .. } = &self.locked;
        let mut places = self.places.clone();
        let from = match Vec::from_iter(holdings.iter().filter(|it| it.has_context))[..] {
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
        for holding in &self.locked.holdings {
            let name = gpu_name(places[holding.gpu.device.0 as usize]);
            if name != holding.gpu.name() {
                holding.gpu.move_to(name);
            }
        }
        self.places = places;
    }

    /// Dropping it afterwards lets the process go on.
    pub fn try_restore(&mut self, urgency: Urgency) -> Result<(), NotBack> {
        if self.line.is_empty() && urgency == Urgency::Call {
            self.line =
                self.locked.holdings.iter().map(|it| PlaceInLine::new(it.gpu, it.bytes)).collect();
        }
        self.check_room(urgency)?;
        // Of two that do this at once, at least one sees the other.
        self.locked.set_stage(Stage::Resuming);
        let restored = self.check_room(urgency).and_then(|()| self.restore());
        if restored.is_err() {
            self.locked.set_stage(self.stage);
        }
        restored
    }

    fn check_room(&mut self, urgency: Urgency) -> Result<(), NotBack> {
        let mut verdict = Ok(());
        for (at, holding) in self.locked.holdings.iter().enumerate().filter(|it| it.1.bytes > 0) {
            let (others, needed) = (holding.gpu.occupants(), holding.bytes);
            let arriving = others.as_ref().map_or(0, Occupants::arriving);
            let guess = || {
                others
                    .filter(|_| urgency != Urgency::Order)
                    .map_or(needed, |it| holding.free_by_ledger(&it))
            };
            let free = self.locked.gauge.read(&holding.gpu.name()).map_or_else(guess, |it| it.free);
            let standing = self.line.get_mut(at).map(|it| it.renew(free < needed, true));
            if urgency == Urgency::Call && free < needed {
                swap::ask_while_suspended(holding.gpu.device, needed, free);
            }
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

impl Holding {
    /// Where NVML does not know the process by its pid: from what has come free, or else from all that is unexplained.
    fn guess_overhead(&mut self, free_now: Option<u64>) {
        let used = self.gpu.entry.identity().gpu_bytes.saturating_sub(self.free);
        let most = used.saturating_sub(self.held_by_others);
        let guess = free_now.map_or(self.bytes + CONTEXT_BYTES, |it| it.saturating_sub(self.free));
        self.bytes = self.bytes.max(guess.min(most) * u64::from(self.has_context));
    }

    /// For when NVML does not answer. It misses outsiders that have come since, and takes a newcomer's overhead to be like its own.
    fn free_by_ledger(&self, now: &Occupants) -> u64 {
        let overhead = self.bytes.saturating_sub(self.counted)
            * now.count_on_gpu().saturating_sub(self.others);
        (self.free + self.bytes + self.held_by_others)
            .saturating_sub(now.held_by_others() + overhead)
    }
}
