//! What a job with a memory limit is told of a GPU's size and free memory.

use warpshim_ledger::nvml::{Nvml, NvmlDevice};
use warpshim_ledger::{Ledger, MemoryQuota, Usage, directory, without_cancellation};

use super::{recount, with_quota};
use crate::driver::{Device, Room};
use crate::share::{gpu, job};

/// What is left of the limit.
pub fn allowed(device: Device) -> u64 {
    room(device, Room { free: u64::MAX, total: u64::MAX }).free
}

/// What the job may see of a GPU whose memory is really as given.
pub fn room(device: Device, real: Room) -> Room {
    recount();
    with_quota(device, MemoryQuota::usage).and_then(|usage| within(real, usage)).unwrap_or(real)
}

/// The same for the total alone. It takes no entry, since the runtime asks it of every GPU.
pub fn total(device: Device, real: u64) -> u64 {
    let Ok(name) = device.uuid().map(directory::gpu_name) else { return real };
    let usage = usage_on(&name, real, || own_limit(device, real));
    usage.limit.map_or(real, |limit| limit.min(real))
}

/// The same for a GPU as NVML knows it, which needs no `cuInit`. `None` without a limit.
pub fn room_in_nvml(gpu: NvmlDevice, real: Room) -> Option<Room> {
    let own_limit =
        || Some(job::job_settings().memory_limit_on(|| gpu.index())?.bytes_of(real.total));
    within(real, usage_on(&gpu.name()?, real.total, own_limit))
}

/// What this process's settings ask for on a GPU that has `total` bytes.
pub fn own_limit(device: Device, total: u64) -> Option<u64> {
    let in_nvml = || Nvml::start()?.gpu(&directory::gpu_name(device.uuid().ok()?))?.index();
    let limit =
        job::job_settings().memory_limit_on(|| in_nvml().or_else(|| device.0.try_into().ok()))?;
    Some(limit.bytes_of(total).max(1))
}

/// The job's memory on a GPU where this process may have no entry, or the job no process yet.
fn usage_on(name: &str, total: u64, own_limit: impl FnOnce() -> Option<u64>) -> Usage {
    if let Some(gpu) = gpu::all().find(|gpu| gpu.name() == name) {
        return gpu.with_quota(MemoryQuota::usage);
    }
    without_cancellation(|| {
        let ledger = Ledger::inspect(&directory::ledger_of(job::directory(), name)).ok();
        let on_gpu = ledger.and_then(|ledger| ledger.job(job::identity().job));
        let own = job::job_terms(own_limit(), total);
        let terms = on_gpu.as_ref().map_or(own, |job| own.merged(job.versioned_terms)).terms();
        Usage { used: on_gpu.map_or(0, |job| job.memory()), limit: terms.memory_limit }
    })
}

/// Other jobs may have left less free than the limit does.
fn within(real: Room, Usage { used, limit }: Usage) -> Option<Room> {
    let total = limit?.min(real.total);
    Some(Room { free: total.saturating_sub(used).min(real.free), total })
}
