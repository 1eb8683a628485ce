//! A kernel's launch, as ranges of its blocks.

mod preparation;
mod sizes;

use std::ptr;

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
use warpshim_common::NativeReason;
use warpshim_common::UnslicedReason::{self, *};

use preparation::LoadedSlice;
pub use preparation::SlicedKernel;
use sizes::Sizes;

use super::{Slicing, Whole};
use crate::driver::{SUCCESS, Status, status_of};
use crate::exec::ranges::{BlockRange, pointers_to};
use crate::state::{Launch, MAX_GRID, Op, Outline};

impl Slicing<'_> {
    pub(super) fn launch(&self, launch: &Launch) -> Result<Status, Whole> {
        let (op, Outline { function, grid, .. }) = (Op::Launch(launch), launch.outline);
        let time = self.long_time_of(&op)?;
        let arguments = launch.plain_arguments().ok_or(LaunchAttributes)?;
        let handle = self.thread.process.code.look_up(function).ok_or(UnknownHandle)?;
        let sms = self
            .context
            .device
            .attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
            .or(Err(Invalid))?;
        let blocks = grid.into_iter().map(u64::from).fold(1, u64::saturating_mul);
        // The slices are smaller, so the driver would not see that the whole grid is too large.
        let is_valid = (0..3).all(|axis| (1..=MAX_GRID[axis]).contains(&grid[axis]));
        require(is_valid && handle.serves(&self.context) && handle.kernel.permits(0), Invalid)?;
        require(blocks > sms.into(), FewBlocks)?;

        let kernel = self.prepare(handle)?;
        let (loaded, blocks_per_sm) = kernel.admit(launch)?;
        let values =
            arguments.to_bytes(&loaded.slice.params, loaded.slice.param_bytes).ok_or(Invalid)?;
        let sizes = Sizes::new(grid, sms, blocks_per_sm);
        let run = SliceRun { slicing: self, launch, loaded, values, sizes, time };
        let mut step = run.next_step(kernel.step().unwrap_or_else(|| sizes.first_step(time)));
        require(!sizes.is_whole(step), FewBlocks)?;

        let _exclusion = self.exclude_others()?;
        let status = run.send_all(&mut step)?;
        kernel.keep_step(step);
        self.thread.counters.slices.launches.count();
        self.thread.count(&op, Some(NativeReason::LongKernel));
        Ok(status)
    }
}

fn require(holds: bool, otherwise: UnslicedReason) -> Result<(), UnslicedReason> {
    holds.then_some(()).ok_or(otherwise)
}

struct SliceRun<'a> {
    slicing: &'a Slicing<'a>,
    launch: &'a Launch,
    loaded: &'a LoadedSlice,
    /// The parameters, laid out as the kernel takes them.
    values: Vec<u8>,
    sizes: Sizes,
    /// Of the whole launch.
    time: u64,
}

impl SliceRun<'_> {
    /// If the driver refuses the first slice, the program's own call is left to say why.
    fn send_all(&self, step: &mut i32) -> Result<Status, UnslicedReason> {
        let mut range = self.sizes.slice(*step, 0);
        require(self.send(&range) == SUCCESS, Invalid)?;
        while range.rows.end < self.sizes.all_rows() {
            range = if self.slicing.pacer.await_room() {
                *step = self.next_step(*step);
                self.sizes.slice(*step, range.rows.end)
            } else {
                self.sizes.rest(range.rows.end)
            };
            match self.send(&range) {
                SUCCESS => {}
                failure => return Ok(super::status_after(failure)),
            }
        }
        Ok(SUCCESS)
    }

    fn next_step(&self, step: i32) -> i32 {
        self.sizes.next_step(step, |range| match *range == self.sizes.rest(0) {
            true => Some(self.time),
            false => self.slicing.pacer.time_of(&Op::Launch(&self.launch_of(range))),
        })
    }

    /// It only names the work, and still has the program's parameters.
    fn launch_of(&self, range: &BlockRange) -> Launch {
        Launch {
            outline: range.outline(self.loaded.function, &self.launch.outline),
            ..*self.launch
        }
    }

    fn send(&self, range: &BlockRange) -> Status {
        let LoadedSlice { slice, function, addresses, .. } = self.loaded;
        self.slicing.thread.counters.slices.slices.count();
        self.slicing.pacer.send(&Op::Launch(&self.launch_of(range)), &|| {
            let addresses = addresses.iter().map(|it| ptr::from_ref(it).cast());
            let arguments = pointers_to(&slice.params, &self.values).chain(addresses);
            // SAFETY: a slice takes the kernel's parameters, and then its variables' addresses.
            status_of(unsafe {
                range.launch(*function, self.launch, arguments, self.launch.outline.stream)
            })
        })
    }
}
