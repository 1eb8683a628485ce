//! Which GPUs can pool their memory.

use crate::driver::{Backing, Device};

/// The size and address of all that the library maps are multiples of this.
pub const GRANULE: u64 = 2 << 20;

/// The machine as one GPU sees it.
pub struct Topology {
    /// The GPU's own memory, in bytes.
    pub total: u64,
    /// The GPU, then the peers that all reach one another, from the best link down.
    pub group: Vec<Device>,
    /// The GPU can map virtual memory in granules.
    pub can_map: bool,
}

impl Topology {
    pub(super) fn around(home: Device) -> Self {
        let mut peers: Vec<_> = Device::all().filter(|&it| it != home && can_map(it)).collect();
        peers.sort_by_cached_key(|&peer| home.link_rank(peer).unwrap_or(i32::MAX));
        let mut group = vec![home];
        for peer in peers {
            if group.iter().all(|&member| member.reaches(peer) && peer.reaches(member)) {
                group.push(peer);
            }
        }
        Self { total: home.total_memory().unwrap_or(0), group, can_map: can_map(home) }
    }
}

fn can_map(device: Device) -> bool {
    device.can_map()
        && Backing::on(device).granularity().is_ok_and(|bytes| GRANULE.is_multiple_of(bytes))
}
