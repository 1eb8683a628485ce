//! The layout of a process's row.
//!
//! Jobs of different releases share a ledger, so no part ever moves or changes. A release adds what it needs as
//! a new part at the end, and takes a row without it for an earlier release's.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

/// A row's position in the ledger.
pub type Slot = usize;

pub(crate) const ROW_BYTES: usize = 1536;
const CHECKSUM_BYTES: usize = size_of::<u64>();

/// Where a part lies in its row, with its checksum in front.
#[derive(Clone, Copy)]
pub struct Area {
    pub(crate) start: usize,
    bytes: usize,
}

impl Area {
    /// A futex word, with no checksum.
    pub(crate) const FUTEX: Self = Self { start: 0, bytes: 8 };
    /// Holds what `warpshim set` has changed, or the debt of a process that has ended. No other part is
    /// written by another process than the row's own.
    pub(crate) const UPDATE: Self = Self::FUTEX.then(152);
    pub(crate) const IDENTITY: Self = Self::UPDATE.then(248);
    pub(crate) const STATUS: Self = Self::IDENTITY.then(312);
    pub const MEMORY: Self = Self::STATUS.then(144);
    pub const SWAP: Self = Self::MEMORY.then(112);
    pub(crate) const PRESENCE: Self = Self::SWAP.then(80);
    pub(crate) const GIVEN_GPU: Self = Self::PRESENCE.then(72);
    pub(crate) const CONTAINER: Self = Self::GIVEN_GPU.then(16);

    const fn then(self, bytes: usize) -> Self {
        let start = self.start + self.bytes;
        assert!(start + bytes <= ROW_BYTES);
        Self { start, bytes }
    }
}

/// What one writer keeps in a row. A reader must make sense of any value.
pub trait Part: Pod {
    const AREA: Area;
}

/// A copy of a row.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Row {
    bytes: [u8; ROW_BYTES],
}

impl Row {
    /// `None` if the part was never written, is damaged, or was read while it changed.
    pub fn get<P: Part>(&self) -> Option<P> {
        let (sum, value) = self.bytes[range_of::<P>()].split_at(CHECKSUM_BYTES);
        (self.has::<P>() && sum == checksum(value)).then(|| bytemuck::pod_read_unaligned(value))
    }

    /// Whether anything at all was written there.
    pub(crate) fn has<P: Part>(&self) -> bool {
        self.bytes[P::AREA.start..][..CHECKSUM_BYTES] != [0; CHECKSUM_BYTES]
    }

    /// Stores the part with its checksum, and gives the bytes to write to the file.
    pub(crate) fn set<P: Part>(&mut self, part: &P) -> &[u8] {
        let area = &mut self.bytes[range_of::<P>()];
        let (sum, value) = area.split_at_mut(CHECKSUM_BYTES);
        value.copy_from_slice(bytemuck::bytes_of(part));
        sum.copy_from_slice(&checksum(value));
        area
    }

    /// All that the row's own process writes, from [`Area::IDENTITY`] on.
    pub(crate) fn own_bytes(&self) -> &[u8] {
        &self.bytes[Area::IDENTITY.start..]
    }
}

fn range_of<P: Part>() -> Range<usize> {
    const { assert!(CHECKSUM_BYTES + size_of::<P>() <= P::AREA.bytes) };
    P::AREA.start..P::AREA.start + CHECKSUM_BYTES + size_of::<P>()
}

/// A checksum is never zero, which marks an unwritten part.
fn checksum(value: &[u8]) -> [u8; CHECKSUM_BYTES] {
    (digest(value) | 1).to_le_bytes()
}

/// A hash that is the same in every release, unlike the standard library's.
pub(crate) fn digest(bytes: &[u8]) -> u64 {
    bytes.chunks(8).fold(bytes.len() as u64, |digest, chunk| {
        let mut word = [0; 8];
        word[..chunk.len()].copy_from_slice(chunk);
        let mixed = (digest ^ u64::from_le_bytes(word)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mixed ^ (mixed >> 29)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::MemoryRange;
    use crate::presence::Presence;
    use crate::swap::Swap;
    use crate::{Identity, Ledger, LedgerEntry, ShareStatus, VersionedTerms, now};

    #[test]
    fn released_parts_keep_their_places() {
        let parts = [
            range_of::<Identity>(),
            range_of::<ShareStatus>(),
            range_of::<MemoryRange>(),
            range_of::<Swap>(),
            range_of::<Presence>(),
        ];
        assert_eq!(parts, [160..400, 408..704, 720..768, 864..952, 976..1048]);
    }

    #[test]
    fn a_later_releases_row_counts_and_keeps_what_it_has_added() {
        #[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
        #[repr(C)]
        struct Added(u64);
        impl Part for Added {
            const AREA: Area = Area { start: ROW_BYTES - 16, bytes: 16 };
        }
        let place = tempfile::tempdir().unwrap();
        let take = |name| {
            let ledger = Ledger::open(&place.path().join("GPU-1.ledger")).unwrap();
            let status = ShareStatus::under(VersionedTerms::zeroed(), true, now());
            LedgerEntry::take(ledger, &Identity::named(name), &status).unwrap()
        };
        let (earlier, later) = (take("earlier"), take("later"));
        later.publish(&Added(7));
        earlier.repair();
        assert_eq!(earlier.members().len(), 2);
        assert_eq!(earlier.rows()[later.slot()].get(), Some(Added(7)));
        assert_eq!(later.rows()[earlier.slot()].get::<Added>(), None);
    }
}
