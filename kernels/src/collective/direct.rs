//! The kernel that exchanges data among the GPUs of a node. The types mirror `cuda/collective_layout.cuh`.

use std::ffi::CStr;
use std::sync::atomic::AtomicU32;

use bytemuck::Zeroable;

use super::{COLLECTIVE_THREADS, CollectiveLaunch, Element, Operation, blocks_for, entries};

pub const DIRECT_ENTRY: &CStr = c"warpshim_direct";

pub const DIRECT_PEERS: usize = 7;
pub const DIRECT_BLOCKS: u32 = 64;
/// Where one peer writes: two halves, with a line of 16 bytes for each thread.
pub const DIRECT_SLOT_BYTES: u64 = 2 * (DIRECT_BLOCKS * COLLECTIVE_THREADS) as u64 * 16;
/// It soon wraps, so that no fault of the wrap can hide for hours.
const FIRST_EPOCH: u32 = 0u32.wrapping_sub(16);
/// A new inbox, as runs of a word with their bytes: the slots, each channel's epoch, and the channels taken.
pub const NEW_INBOX: [(u32, u64); 3] = [
    (FIRST_EPOCH - 1, DIRECT_PEERS as u64 * DIRECT_SLOT_BYTES),
    (FIRST_EPOCH, DIRECT_BLOCKS as u64 * 4),
    (0, 4),
];
/// The bit of [`DirectSignals::gone`] that stands for the rank itself.
pub const DIRECT_ABORTED: u32 = 1 << DIRECT_PEERS;

/// What a rank's host and its kernels tell each other, in pinned memory.
#[derive(Zeroable)]
#[repr(C)]
pub struct DirectSignals {
    /// A bit for each peer from which nothing more will come.
    pub gone: AtomicU32,
    /// A kernel has gone on without such a peer's data.
    pub has_failed: AtomicU32,
}

/// The bytes that one member reduces, or gives to all the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct DirectPart {
    pub offset: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct DirectPeer {
    /// This rank's slot in the peer's inbox.
    pub slot: u64,
    pub part: DirectPart,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct DirectArguments {
    pub peers: [DirectPeer; DIRECT_PEERS],
    pub own: DirectPart,
    pub inbox: u64,
    pub signals: u64,
    pub source: u64,
    pub target: u64,
    pub longest: u64,
    pub flip: u64,
    pub weight: f64,
    pub peer_count: u32,
    pub position: u32,
    pub format: u32,
    pub operation: u32,
    pub reduces: u32,
    pub gathers: u32,
    pub is_one_part: u32,
}

/// How one member reaches the others.
pub struct DirectTeam {
    /// Every member's, as this one has mapped them.
    pub inboxes: Vec<u64>,
    pub position: usize,
    pub signals: u64,
    /// The same at every member.
    pub most_blocks: u32,
}

/// What a launch does with the members' parts. Their offsets count from `source`, and from `target`.
#[derive(Clone, Copy)]
pub struct DirectExchange {
    pub source: u64,
    pub target: u64,
    /// Each member first gets the reduction of its part.
    pub arithmetic: Option<(Element, Operation)>,
    /// Each member gives its part to all the others.
    pub gathers: bool,
}

impl DirectTeam {
    /// `part` gives each member's, and the same at every member.
    pub fn launch(
        &self,
        exchange: DirectExchange,
        part: impl Fn(usize) -> DirectPart,
    ) -> CollectiveLaunch<DirectArguments> {
        let (members, position) = (self.inboxes.len(), self.position);
        let mut parameter = DirectArguments {
            own: part(position),
            inbox: self.inboxes[position],
            signals: self.signals,
            source: exchange.source,
            target: exchange.target,
            longest: (0..members).map(|it| part(it).bytes).max().unwrap_or(0),
            weight: 1.0 / members as f64,
            peer_count: members as u32 - 1,
            position: position as u32,
            gathers: exchange.gathers.into(),
            is_one_part: (0..members).all(|it| part(it) == part(position)).into(),
            ..DirectArguments::default()
        };
        let others = (0..members).filter(|&it| it != position);
        for (peer, member) in parameter.peers.iter_mut().zip(others) {
            let slot = (position - usize::from(position > member)) as u64;
            *peer = DirectPeer {
                slot: self.inboxes[member] + slot * DIRECT_SLOT_BYTES,
                part: part(member),
            };
        }
        if let Some((element, operation)) = exchange.arithmetic {
            (parameter.format, parameter.operation) =
                (element.format() as u32, operation.column() as u32);
            (parameter.flip, parameter.reduces) = (element.flip(operation), 1);
        }
        let blocks = blocks_for(parameter.longest.div_ceil(8), self.most_blocks.into());
        CollectiveLaunch { entry: entries().count() - 1, blocks, parameter }
    }
}
