//! Runs the device under the model of time: on the caller's thread, and always the warp that is due
//! first. Nothing here reads the host's clock.

use softgpu_machine::NANOSECOND;

use super::{Command, Scheduler};
use crate::execute::{Hardware, Shift};

/// More than a warp executes before the model makes it wait.
const LONGEST_TURN: u32 = 4096;

pub struct Modelled {
    scheduler: Scheduler,
    /// The SMs that hold blocks.
    occupied: Vec<usize>,
}

// SAFETY: only the `Rc`s of the warps' frames are not `Send`, and all their clones lie within it.
unsafe impl Send for Modelled {}

impl Modelled {
    pub fn new(scheduler: Scheduler) -> Self {
        Self { scheduler, occupied: Vec::new() }
    }

    fn hardware(&mut self) -> &mut Hardware {
        self.scheduler.machine.hardware.as_mut().expect("the device has costs")
    }

    /// See [`crate::Device::run_until`].
    pub fn run_until(&mut self, limit: u64) -> u64 {
        for command in self.scheduler.mailbox.take() {
            match command {
                Command::Launch(launch, done) => self.scheduler.coming.push((launch, done)),
                Command::Abort(fault) => {
                    self.scheduler.fail(&fault, |_| true);
                    return 0;
                }
                Command::Move(gpu) => self.scheduler.timeline.move_to(gpu),
                Command::Stop => {}
            }
        }
        loop {
            let unfinished = self.unfinished();
            let launch = self.scheduler.next_coming().unwrap_or(u64::MAX);
            let (due, turn) = match self.next_turn() {
                Some((due, turn)) if due / NANOSECOND < launch => (due, Some(turn)),
                _ if launch == u64::MAX => return launch,
                _ => (launch * NANOSECOND, None),
            };
            if due / NANOSECOND > limit {
                return due / NANOSECOND;
            }
            self.take_turn(due, turn);
            if self.unfinished() < unfinished {
                return 0;
            }
        }
    }

    fn unfinished(&self) -> usize {
        let Scheduler { coming, queued, running, .. } = &self.scheduler;
        coming.len() + queued.len() + running.len()
    }

    /// When the next warp is due, and its SM and block.
    fn next_turn(&mut self) -> Option<(u64, (usize, usize))> {
        let (now, mut first) = (self.hardware().now, (u64::MAX, (0, 0)));
        for &sm in &self.occupied {
            for (index, block) in self.scheduler.sms[sm].blocks.iter_mut().enumerate() {
                first = first.min((block.next_turn(now).due, (sm, index)));
            }
        }
        (first.0 != u64::MAX).then_some(first)
    }

    /// Runs that block's first warp, or else starts the launches that are due.
    fn take_turn(&mut self, due: u64, turn: Option<(usize, usize)>) {
        let now = self.hardware().now.max(due);
        self.hardware().now = now;
        let scheduler = &mut self.scheduler;
        scheduler.advance_to(now / NANOSECOND);
        scheduler.timeline.idle_until(now / NANOSECOND);
        match turn {
            Some((sm, index)) => {
                let block = &mut scheduler.sms[sm].blocks[index];
                let (grid, warp) = (block.grid, block.take_turn(now));
                self.hardware().note_grid(sm, grid);
                if warp.is_some() {
                    let mut shift = Shift { sm, warp, ..Shift::default() };
                    self.scheduler.run_block(index, &mut shift, LONGEST_TURN);
                }
            }
            None => scheduler.admit_coming(),
        }
        let scheduler = &mut self.scheduler;
        // What a turn wrote is there at once: the readers pay the latency.
        if scheduler.machine.memory.take_written() {
            scheduler.machine.memory.write_all_back();
        }
        scheduler.end_overdue_grid();
        if std::mem::take(&mut scheduler.changed) {
            scheduler.start_grids();
            scheduler.start_blocks();
            let sms = &scheduler.sms;
            self.occupied = (0..sms.len()).filter(|&sm| !sms[sm].blocks.is_empty()).collect();
        }
    }
}
