//! A cache line, and every access to the host memory behind it.
//!
//! Host threads and other devices use that memory at the same time, so all accesses are atomic.
//! Loads acquire and stores release, pairing with theirs: the order in which the engine makes its
//! accesses is the order that others see, and all the weakness of the model comes from the caches.

use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use super::space::Place;

pub const LINE_BYTES: usize = 128;

/// The atomic at an address of backing memory.
macro_rules! atomic {
    ($type:ident, $address:expr) => {{
        let pointer = with_exposed_provenance_mut($address);
        // SAFETY: the address is aligned, and in the line of a `Place`, which `Region::new` promises
        // to be valid. A line is read only for a live `Place`, and written back before it expires.
        unsafe { $type::from_ptr(pointer) }
    }};
}

impl Place {
    pub(super) fn line(self) -> usize {
        self.backing & !(LINE_BYTES - 1)
    }

    pub(super) fn offset(self) -> usize {
        self.backing % LINE_BYTES
    }

    /// Updates 2, 4 or 8 aligned bytes at once, and gives what they held.
    pub(super) fn update(self, bytes: usize, update: impl Fn(u64) -> u64) -> u64 {
        macro_rules! update {
            ($type:ident) => {{
                let new = |old| Some(update(u64::from(old)) as _);
                let (Ok(old) | Err(old)) =
                    atomic!($type, self.backing).fetch_update(SeqCst, SeqCst, new);
                u64::from(old)
            }};
        }
        match bytes {
            2 => update!(AtomicU16),
            4 => update!(AtomicU32),
            _ => update!(AtomicU64),
        }
    }
}

#[derive(Clone)]
pub struct Line {
    /// The address of its backing.
    pub tag: usize,
    pub on_host: bool,
    /// The tick at which it was read from memory, or 0 if only its dirty bytes count.
    pub filled: u64,
    /// Until this time, even a relaxed load may be served from it.
    pub recent_until: u64,
    /// One bit for each byte that has been stored but not written back.
    pub dirty: u128,
    pub bytes: [u8; LINE_BYTES],
}

impl Line {
    pub const EMPTY: Self = Self {
        tag: 0,
        on_host: false,
        filled: 0,
        recent_until: 0,
        dirty: 0,
        bytes: [0; LINE_BYTES],
    };

    /// Rereads the 8-byte words that overlap `range`, but for their dirty bytes.
    pub fn read(&mut self, range: std::ops::Range<usize>) {
        for offset in (range.start & !7..range.end).step_by(8) {
            let word = atomic!(AtomicU64, self.tag + offset).load(Acquire).to_le_bytes();
            let bytes = &mut self.bytes[offset..offset + 8];
            match self.dirty.to_le_bytes()[offset / 8] {
                0 => bytes.copy_from_slice(&word),
                dirty => {
                    (0..8).filter(|at| dirty >> at & 1 == 0).for_each(|at| bytes[at] = word[at])
                }
            }
        }
    }

    /// Writes in the largest aligned pieces, so that no store is seen in part.
    pub fn write_back(&mut self) {
        if self.dirty == u128::MAX {
            for (index, word) in self.bytes.as_chunks().0.iter().enumerate() {
                atomic!(AtomicU64, self.tag + index * 8).store(u64::from_le_bytes(*word), Release);
            }
            self.dirty = 0;
        }
        while self.dirty != 0 {
            let offset = self.dirty.trailing_zeros() as usize;
            let run = (self.dirty >> offset).trailing_ones();
            let size = 1 << run.ilog2().min(offset.trailing_zeros()).min(3);
            let word = self.bytes[offset & !7..].first_chunk().expect("a line has whole words");
            let (value, address) =
                (u64::from_le_bytes(*word) >> (offset % 8 * 8), self.tag + offset);
            match size {
                1 => atomic!(AtomicU8, address).store(value as u8, Release),
                2 => atomic!(AtomicU16, address).store(value as u16, Release),
                4 => atomic!(AtomicU32, address).store(value as u32, Release),
                _ => atomic!(AtomicU64, address).store(value, Release),
            }
            self.dirty &= !(((1 << size) - 1) << offset);
        }
    }
}
