//! Where the device stands on the host's clock, and its slices of the GPU.
//!
//! It is never ahead of the host. It falls behind when its thread wakes late, and catches up
//! through the sleeps that follow, so kernels that sleep run back to back however loaded the host.

use std::time::Duration;

use softgpu_machine::{Counter, Slice, host_ns};

use super::mailbox::Mailbox;
use super::pace::BRIEF_NS;
use crate::device::Gpu;

/// About what the host takes to interpret a warp's instruction.
const INSTRUCTION_NS: u64 = 25;
/// A grid of up to so many instructions is charged by their number, which the host's load cannot
/// change. A longer one takes the time that it takes.
const SHORT_GRID: u64 = 4096;

pub struct Timeline {
    gpu: Option<Gpu>,
    at: u64,
    slice: Option<Slice>,
    /// The time up to here has been counted.
    counted: u64,
    /// Instructions, other than those of waiting, since a grid last ended.
    effort: u64,
}

impl Timeline {
    pub fn new(gpu: Option<Gpu>) -> Self {
        Self { gpu, at: 0, slice: None, counted: 0, effort: 0 }
    }

    pub fn at(&self) -> u64 {
        self.at
    }

    /// Gives up the GPU until `time`, and says how long that is.
    pub fn idle_until(&mut self, time: u64) -> u64 {
        let idle = time.saturating_sub(self.at);
        if idle > 0 {
            self.vacate();
            self.at = time;
        }
        idle
    }

    /// Waits for the GPU, unless it has some of a slice left.
    pub fn occupy(&mut self) {
        if let Some(gpu) = self.gpu
            && self.slice.as_ref().is_none_or(|slice| slice.end() <= self.at)
        {
            self.count_time();
            let slice = gpu.slices.claim(self.at, self.slice.take());
            (self.at, self.counted, self.slice) = (slice.start, slice.start, Some(slice));
        }
    }

    pub fn vacate(&mut self) {
        self.count_time();
        if let Some((gpu, slice)) = self.gpu.zip(self.slice.take()) {
            gpu.slices.release(slice, self.at);
        }
    }

    pub fn move_to(&mut self, gpu: Gpu) {
        self.vacate();
        self.gpu = Some(gpu);
    }

    fn count_time(&mut self) {
        if let Some(slice) = &self.slice {
            let until = self.at.min(slice.forfeit());
            self.count(Counter::DeviceNs, until - self.counted);
            self.counted = until;
        }
    }

    pub fn count(&self, counter: Counter, amount: u64) {
        if let Some(gpu) = self.gpu {
            gpu.counters.add(counter, amount);
        }
    }

    pub fn end_grid(&mut self) {
        self.count(Counter::Kernels, 1);
        self.count_time();
        self.effort = 0;
    }

    pub fn catch_up(&mut self) {
        self.at = self.at.max(host_ns());
    }

    pub fn compute(&mut self, instructions: u64) {
        self.effort += instructions;
        let cost = if self.effort <= SHORT_GRID { instructions * INSTRUCTION_NS } else { u64::MAX };
        self.at += cost.min(host_ns().saturating_sub(self.at));
    }

    /// Lets `duration` pass, or less if the slice ends or a command comes. Gives what has passed.
    pub fn sleep(&mut self, duration: u64, mailbox: &Mailbox) -> u64 {
        let slice_end = self.slice.as_ref().map_or(u64::MAX, Slice::end);
        let until = self.at.saturating_add(duration).min(slice_end);
        match until.saturating_sub(host_ns()) {
            0 => {}
            1..=BRIEF_NS => {
                while host_ns() < until {
                    std::hint::spin_loop();
                }
            }
            early => mailbox.doze(Duration::from_nanos(early)),
        }
        let slept = until.min(host_ns()).saturating_sub(self.at);
        self.at += slept;
        slept
    }
}
