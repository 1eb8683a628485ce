//! Whether a device outside CUDA may be using the process's memory, with no call that names the memory.

use std::fs;

use cudarc::driver::sys::CUctx_flags::CU_CTX_SYNC_MEMOPS;

use crate::driver::RawContext;
use crate::state::process;

/// A process needs one of these open to hand GPU memory to InfiniBand or EFA, Slingshot, GPUDirect Storage or GDRCopy.
const DEVICES: [&str; 4] = ["/infiniband/uverbs", "/dev/cxi", "/dev/nvidia-fs", "/dev/gdrdrv"];

pub fn may_have_given_to_card() -> bool {
    // UCX sets this for a whole context, where it once set an attribute of each buffer.
    let is_prepared = |handle: RawContext| {
        handle.entered(|| RawContext::current_has_flag(CU_CTX_SYNC_MEMOPS)) == Ok(Ok(true))
    };
    let mut files = fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten()
        .flat_map(|it| fs::read_link(it.path()));
    process()
        .contexts
        .all()
        .iter()
        .any(|it| it.keep_alive().is_some_and(|_alive| is_prepared(it.handle)))
        || files.any(|path| DEVICES.iter().any(|it| path.to_string_lossy().contains(it)))
}
