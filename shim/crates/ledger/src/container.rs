//! Containers whose every process loads the library, by a list that their runtime has mounted.

use std::fs;
use std::sync::OnceLock;

use crate::identity::{RUN_VARIABLE, namespace};
use crate::without_cancellation;

/// The dynamic linker loads what this names into every program, whatever its environment.
pub const PRELOAD_LIST: &str = "/etc/ld.so.preload";
/// The name under which HAMi's device plugin mounts the library that it preloads.
const HAMI_LIBRARY: &str = "libvgpu.so";
/// The one directory that HAMi's device plugin mounts into all of a node's containers.
const HAMI_DIRECTORY: &str = "/tmp/vgpulock";
/// The kernel gives the host's pid namespace this inode.
const HOST_PID_NAMESPACE: u64 = 0xefff_fffc;

pub fn preload_list() -> Vec<String> {
    let list = fs::read_to_string(PRELOAD_LIST).unwrap_or_default();
    let entries = list.split(|it: char| it == ':' || it.is_ascii_whitespace());
    entries.filter(|it| !it.is_empty()).map(Into::into).collect()
}

/// The list's entry for this library, of any release. Its name tells nothing, since it may have HAMi's.
pub fn listed_library() -> Option<&'static str> {
    // The search reads whole libraries, and each look-up of a driver function may ask.
    static FOUND: OnceLock<Option<String>> = OnceLock::new();
    let is_ours = |file: Vec<u8>| memchr::memmem::find(&file, RUN_VARIABLE.as_bytes()).is_some();
    let search = || preload_list().into_iter().find(|entry| fs::read(entry).is_ok_and(is_ours));
    FOUND.get_or_init(|| without_cancellation(search)).as_deref()
}

/// What tells a container from the others that are running. Those of a pod may share their pids.
pub(crate) fn number() -> Option<u64> {
    (namespace("self", "pid")? != HOST_PID_NAMESPACE).then(|| namespace("self", "mnt"))?
}

/// Anybody could make a directory of that name, so it counts only where root has put us in HAMi's place.
pub(crate) fn hami_directory() -> Option<&'static str> {
    listed_library()?.ends_with(HAMI_LIBRARY).then_some(HAMI_DIRECTORY)
}

/// In a container it is the pod's name, or the container's id.
pub fn host_name() -> String {
    fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into()
}
