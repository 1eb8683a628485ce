//! Runs a chain of dependent tasks on a new master and checks them against the CPU, before any of
//! the program's launches are trusted to it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use warpshim_kernels::self_test::{BLOCKS, THREADS, VALUES, expected};
use warpshim_kernels::{MASTER_THREADS, MasterArguments};
use warpshim_ptx::Body;

use super::admission::{Shape, Task};
use super::dispatcher::{Dispatcher, LoadedMaster};
use super::kernel::Resident;
use super::launch::Values;
use super::spin::spin_until;
use super::workshop::SELF_TEST_SLOT;
use crate::driver;

/// Alone and spread, and each kind of step from one to the other. An even number ends in buffer 0.
const WIDTHS: [u16; 6] = [1, BLOCKS as u16, 3, 1, 1, 5];
/// It takes microseconds, once other processes let it have the GPU.
const PATIENCE: Duration = Duration::from_secs(30);

/// The context must be idle. The inner error says what went wrong.
pub fn run(
    dispatcher: &mut Dispatcher,
    master: LoadedMaster,
    body: Arc<Body>,
) -> driver::Result<Result<(), &'static str>> {
    let (memory, stream) = (dispatcher.memory, dispatcher.private_stream);
    let buffers = &memory.host.self_test_values;
    let input: [u32; VALUES] =
        std::array::from_fn(|index| (index as u32).wrapping_mul(0x9e37_79b9));
    buffers[0].iter().zip(input).for_each(|(cell, value)| cell.store(value, Relaxed));

    let kernel = Resident {
        body,
        slot: SELF_TEST_SLOT,
        variables: Vec::new(),
        max_threads: MASTER_THREADS,
        max_dynamic_shared_bytes: 0,
        runs_at_full_speed: false,
    };
    // Input, output and salt, whose unused upper half falls into the task's padding.
    let arguments: [[u64; 3]; WIDTHS.len()] = std::array::from_fn(|step| {
        let address = |step: usize| memory.device_address(&buffers[step % 2]);
        [address(step), address(step + 1), step as u64]
    });
    let tasks = arguments.iter().zip(WIDTHS).map(|(arguments, width)| {
        let shape = Shape::check([BLOCKS, 1, 1], [THREADS, 1, 1], u32::MAX)?;
        let mut task =
            Task::admit(&kernel, shape, 0, Values::packed(bytemuck::bytes_of(arguments)))?;
        task.header.width = width;
        Ok(task)
    });
    let Ok::<Vec<_>, warpshim_common::NativeReason>(tasks) = tasks.collect() else {
        return Ok(Err("its tasks were not admitted"));
    };

    let lane = &mut dispatcher.lanes[0];
    if !lane.is_free()? {
        return Ok(Err("an earlier master outlived its stream"));
    }
    // With no idle time and no seal, the master must end by the closing handshake.
    let arguments = MasterArguments { age_nanoseconds: u64::MAX, ..lane.reopen(&memory, &tasks) };
    master.launch(lane, stream, arguments)??;
    spin_until(PATIENCE, || lane.end.has_passed() != Ok(false));
    if !lane.end.has_passed()? {
        return Ok(Err("it did not end"));
    }
    if !lane.is_drained() || lane.control.verdict(lane.tail) != Some(true) {
        return Ok(Err("it ended without the closing handshake"));
    }

    let wanted = (0..WIDTHS.len() as u32).fold(input, |values, salt| expected(&values, salt));
    let is_right = buffers[0].iter().map(|cell| cell.load(Relaxed)).eq(wanted);
    Ok(if is_right { Ok(()) } else { Err("its results were wrong") })
}
