//! What a communicator's configuration, and the variables that override it, mean for the shim.

use std::ffi::{CStr, CString, c_char, c_int};
use std::{env, mem, ptr};

use super::version;

const UNSET: c_int = c_int::MIN;
const MAGIC: u32 = 0xcafe_beef;
const HAS_TRAFFIC_CLASS: u32 = 22600;
const HAS_GRAPH_USAGE: c_int = 22900;
const MIXES_GRAPHS: c_int = 2;

/// An `ncclConfig_t` as of NCCL 2.29. Later ones are longer, and earlier ones shorter.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Config {
    size: usize,
    magic: u32,
    version: u32,
    blocking: c_int,
    block_counts: [c_int; 3],
    network_name: *const c_char,
    split_share: c_int,
    /// Before 2.26 it is padding, which may hold anything.
    traffic_class: c_int,
    unread: [u64; 4],
    graph_usage: c_int,
}

#[derive(Clone, Default, Hash)]
pub struct CommOptions {
    pub is_blocking: bool,
    /// NCCL keeps the replays of its graphs in order with its other calls.
    pub orders_graphs: bool,
    block_counts: [c_int; 3],
    network_name: Option<CString>,
    traffic_class: c_int,
}

impl Config {
    /// As 2.26 has it.
    const DEFAULT: Self = Self {
        size: mem::offset_of!(Self, unread),
        magic: MAGIC,
        version: HAS_TRAFFIC_CLASS,
        blocking: UNSET,
        block_counts: [UNSET; 3],
        network_name: ptr::null(),
        split_share: UNSET,
        traffic_class: UNSET,
        unread: [0; 4],
        graph_usage: UNSET,
    };
}

/// NCCL copies its own files into the environment when it makes its first communicator.
fn switch(name: &str) -> Option<bool> {
    env::var(name).ok()?.trim().parse().ok().filter(|&it: &u32| it <= 1).map(|it| it == 1)
}

/// Operators say so of machines on which writing into a peer does harm.
pub fn forbids_peer_access() -> bool {
    let is_local =
        |level: String| ["LOC", "0"].iter().any(|it| it.eq_ignore_ascii_case(level.trim()));
    switch("NCCL_P2P_DISABLE") == Some(true) || env::var("NCCL_P2P_LEVEL").is_ok_and(is_local)
}

impl CommOptions {
    /// # Safety
    ///
    /// `given` is null, or NCCL has accepted it.
    pub unsafe fn read(given: *const Config) -> Self {
        let mut config = Config::DEFAULT;
        if !given.is_null() {
            // SAFETY: a configuration starts with its own size, and any bytes are valid for ours.
            unsafe {
                let bytes = (*given.cast::<usize>()).min(size_of::<Config>());
                ptr::copy_nonoverlapping(given.cast::<u8>(), (&raw mut config).cast(), bytes);
            }
        }
        let mixes_graphs =
            version() < HAS_GRAPH_USAGE || matches!(config.graph_usage, UNSET | MIXES_GRAPHS);
        Self {
            is_blocking: switch("NCCL_COMM_BLOCKING").unwrap_or(config.blocking != 0),
            orders_graphs: switch("NCCL_GRAPH_MIXING_SUPPORT").unwrap_or(mixes_graphs),
            block_counts: config.block_counts,
            // SAFETY: NCCL has read the name too.
            network_name: (!config.network_name.is_null())
                .then(|| unsafe { CStr::from_ptr(config.network_name) }.into()),
            traffic_class: if config.version >= HAS_TRAFFIC_CLASS {
                config.traffic_class
            } else {
                UNSET
            },
        }
    }

    /// A blocking one with the same network and limits. It points into these options.
    pub(super) fn for_duplicate(&self) -> Config {
        let Self { block_counts, traffic_class, .. } = *self;
        let network_name = self.network_name.as_deref().map_or(ptr::null(), CStr::as_ptr);
        Config { blocking: 1, block_counts, network_name, traffic_class, ..Config::DEFAULT }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_padding_of_an_old_configuration_is_not_passed_on_as_a_traffic_class() {
        let class_of_duplicate = |version| {
            let given = Config { version, traffic_class: 0x5a5a, ..Config::DEFAULT };
            // SAFETY: it is a whole configuration.
            unsafe { CommOptions::read(&given) }.for_duplicate().traffic_class
        };
        assert_eq!([22501, 22602].map(class_of_duplicate), [UNSET, 0x5a5a]);
    }
}
