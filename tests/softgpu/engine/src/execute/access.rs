//! Loads, stores and atomics, in every space.

use std::array::from_fn;

use super::interpret::Interpreter;
use super::storage::FIRST_LOCAL_ADDRESS;
use super::warp::Path;
use crate::code::{Address, Atomic, Space, Transfer, window};
use crate::fault::{Fault, FaultKind};
use crate::limits::FIRST_SHARED_ADDRESS;
use crate::memory::{Freshness, Place};
use crate::registers::{LANES, Mask, Register, Row, Source, WideRow, each, mask_where};

/// Bytes that are known to be there.
enum Location {
    Global(Place),
    Shared(usize),
    Local(usize),
    Parameter(usize),
}

/// Calls a method with the size of a transfer, in bytes and in words, as constants.
macro_rules! by_size {
    ($self:ident.$method:ident($transfer:ident, $($argument:expr),*)) => {
        match $transfer.element_bytes * $transfer.elements.len() {
            1 => $self.$method::<1, 1>($transfer, $($argument),*),
            2 => $self.$method::<2, 1>($transfer, $($argument),*),
            4 => $self.$method::<4, 1>($transfer, $($argument),*),
            8 => $self.$method::<8, 2>($transfer, $($argument),*),
            16 => $self.$method::<16, 4>($transfer, $($argument),*),
            _ => $self.$method::<32, 8>($transfer, $($argument),*),
        }
    };
}

impl Interpreter<'_> {
    pub fn load(
        &mut self,
        load: &Transfer<Register>,
        path: &Path,
        lanes: Mask,
    ) -> Result<(), Fault> {
        by_size!(self.load_sized(load, path, lanes))?;
        self.acquire(load.order);
        Ok(())
    }

    pub fn store(
        &mut self,
        store: &Transfer<Source>,
        path: &Path,
        lanes: Mask,
    ) -> Result<(), Fault> {
        by_size!(self.store_sized(store, path, lanes))
    }

    fn load_sized<const N: usize, const WORDS: usize>(
        &mut self,
        load: &Transfer<Register>,
        path: &Path,
        lanes: Mask,
    ) -> Result<(), Fault> {
        let (space, addresses) = self.addresses(load.address, path);
        let first = lanes.trailing_zeros() as usize;
        let mut rows = [[0; LANES]; WORDS];
        let location = self.locate(space, addresses[first], N, false, path, first)?;
        let strong = matches!(load.freshness, Freshness::Recent | Freshness::Latest);
        self.shift.polls += u32::from(strong);
        let uniform = lanes & mask_where(|lane| addresses[lane] != addresses[first]) == 0;
        if uniform && !matches!(location, Location::Local(_)) {
            let words = to_words::<N, WORDS>(self.read(location, load.freshness, first));
            rows = words.map(|word| [word; LANES]);
        } else {
            for lane in each(lanes) {
                let location = self.locate(space, addresses[lane], N, false, path, lane)?;
                let words = to_words::<N, WORDS>(self.read(location, load.freshness, lane));
                rows.iter_mut().zip(words).for_each(|(row, word)| row[lane] = word);
            }
        }
        let mut window = self.window(path);
        for (index, &target) in load.elements.iter().enumerate() {
            let (word, byte) = (index * load.element_bytes / 4, index * load.element_bytes % 4);
            let low = match load.element_bytes {
                4 | 8 => rows[word],
                bytes => extract(&rows[word], byte, bytes, load.signed),
            };
            window.write(target, &low, lanes);
            if let Register::Wide(_) = target {
                let high = match (load.element_bytes, load.signed) {
                    (8, _) => rows[word + 1],
                    (_, true) => low.map(|value| (value as i32 >> 31) as u32),
                    (_, false) => [0; LANES],
                };
                window.write_high(target, &high, lanes);
            }
        }
        Ok(())
    }

    fn store_sized<const N: usize, const WORDS: usize>(
        &mut self,
        store: &Transfer<Source>,
        path: &Path,
        lanes: Mask,
    ) -> Result<(), Fault> {
        let (space, addresses) = self.addresses(store.address, path);
        let (window, mut rows) = (self.window(path), [[0; LANES]; WORDS]);
        for (index, &source) in store.elements.iter().enumerate() {
            let (word, byte) = (index * store.element_bytes / 4, index * store.element_bytes % 4);
            let low = window.read(source);
            rows[word] = match store.element_bytes {
                4 | 8 => low,
                bytes => {
                    let part = extract(&low, 0, bytes, false);
                    from_fn(|lane| rows[word][lane] | part[lane] << (byte * 8))
                }
            };
            if store.element_bytes == 8 {
                rows[word + 1] = window.read_high(source);
            }
        }
        for lane in each(lanes) {
            let words: [_; WORDS] = from_fn(|word| rows[word][lane].to_le_bytes());
            let bytes: [u8; N] =
                *words.as_flattened().first_chunk().expect("the words hold N bytes");
            match self.locate(space, addresses[lane], N, true, path, lane)? {
                Location::Global(place) => self.machine.memory.store(self.shift.sm, place, bytes),
                Location::Shared(at) => self.shared()[at..at + N].copy_from_slice(&bytes),
                Location::Local(at) => {
                    for (word, part) in bytes.chunks(4).enumerate() {
                        let cell = bytemuck::bytes_of_mut(
                            &mut self.warp.storage.local[at / 4 + word][lane],
                        );
                        cell[at % 4..][..part.len()].copy_from_slice(part);
                    }
                }
                Location::Parameter(_) => unreachable!("parameters are never located for writing"),
            }
        }
        Ok(())
    }

    pub fn atomic(&mut self, atomic: &Atomic, path: &Path, lanes: Mask) -> Result<(), Fault> {
        let (space, addresses) = self.addresses(atomic.address, path);
        let operands = atomic.operands.map(|source| self.window(path).read_wide(source));
        let mut olds = [0; LANES];
        self.shift.polls += 1;
        // No order among the lanes is promised.
        let first = self.machine.random.set_bit(lanes);
        for lane in each(lanes.rotate_right(first as u32)).map(|lane| (lane + first) % LANES) {
            let operands = [operands[0][lane], operands[1][lane]];
            olds[lane] =
                match self.locate(space, addresses[lane], atomic.bytes, true, path, lane)? {
                    Location::Global(place) => {
                        let update = |old| (atomic.update)(old, operands);
                        self.machine.memory.update(self.shift.sm, place, atomic.bytes, update)
                    }
                    Location::Shared(at) => {
                        let update = atomic.shared_update.as_ref().unwrap_or(&atomic.update);
                        let cell = &mut self.shared()[at..at + atomic.bytes];
                        let old =
                            cell.iter().rev().fold(0, |old, &byte| old << 8 | u64::from(byte));
                        cell.copy_from_slice(&update(old, operands).to_le_bytes()[..atomic.bytes]);
                        old
                    }
                    _ => {
                        return Err(self.bad_access(
                            FaultKind::IllegalAddress,
                            addresses[lane],
                            atomic.bytes,
                            lane,
                        ));
                    }
                };
        }
        self.window(path).write_wide(atomic.target, &olds, lanes);
        self.acquire(atomic.order);
        Ok(())
    }

    /// A weak load by one lane from a generic address.
    pub fn peek<const N: usize>(
        &mut self,
        address: u64,
        path: &Path,
        lane: usize,
    ) -> Result<[u8; N], Fault> {
        self.refresh_mappings();
        let location = self.locate(Space::Generic, address, N, false, path, lane)?;
        Ok(self.read(location, Freshness::Acquired, lane))
    }

    fn shared(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.block.shared)
    }

    fn refresh_mappings(&mut self) {
        self.grid.mappings.refresh(|| self.machine.memory.write_all_back());
    }

    fn addresses(&mut self, address: Address, path: &Path) -> (Space, WideRow) {
        let Address { space, base, mut offset } = address;
        match space {
            Space::Frame => offset = offset.wrapping_add(path.frame.local_start.into()),
            Space::Global | Space::Generic => self.refresh_mappings(),
            Space::Shared | Space::Local => {}
        }
        let bases = self.window(path).read_wide(base);
        (space, from_fn(|lane| bases[lane].wrapping_add(offset)))
    }

    #[inline(always)]
    fn locate(
        &mut self,
        space: Space,
        address: u64,
        bytes: usize,
        writing: bool,
        path: &Path,
        lane: usize,
    ) -> Result<Location, Fault> {
        // Addresses in the small spaces have 32 bits.
        let (start, at) = (address & !(window::BYTES - 1), address as u32 as usize);
        let within = |first: u32, end: usize| at >= first as usize && at + bytes <= end;
        let location = match (space, start) {
            (Space::Shared, _) | (Space::Generic, window::SHARED) => {
                within(FIRST_SHARED_ADDRESS, self.block.shared_bytes)
                    .then_some(Location::Shared(at))
            }
            (Space::Local | Space::Frame, _) | (Space::Generic, window::LOCAL) => {
                within(FIRST_LOCAL_ADDRESS, path.frame.local_end as usize)
                    .then_some(Location::Local(at))
            }
            (_, window::PARAMETERS) if !writing => {
                within(0, self.grid.launch.parameters.len()).then_some(Location::Parameter(at))
            }
            _ => self.grid.mappings.place(address, bytes, writing).map(Location::Global),
        };
        match location {
            _ if at & (bytes - 1) != 0 => {
                Err(self.bad_access(FaultKind::MisalignedAddress, address, bytes, lane))
            }
            Some(location) => Ok(location),
            None => Err(self.bad_access(FaultKind::IllegalAddress, address, bytes, lane)),
        }
    }

    #[cold]
    fn bad_access(&mut self, kind: FaultKind, address: u64, bytes: usize, lane: usize) -> Fault {
        self.culprit = Some(lane);
        let what = if kind == FaultKind::MisalignedAddress { "misaligned" } else { "illegal" };
        kind.because(format!("{what} {bytes}-byte access at {address:#x}"))
    }

    #[inline(always)]
    fn read<const N: usize>(
        &mut self,
        location: Location,
        freshness: Freshness,
        lane: usize,
    ) -> [u8; N] {
        let from = |bytes: &[u8]| *bytes.first_chunk().expect("the bytes were located");
        match location {
            Location::Global(place) => {
                let view =
                    if freshness == Freshness::AtLaunch { self.grid.view } else { self.warp.view };
                self.machine.memory.load(self.shift.sm, place, freshness, view)
            }
            Location::Shared(at) => from(&self.shared()[at..]),
            Location::Parameter(at) => from(&self.grid.launch.parameters[at..]),
            Location::Local(at) => {
                let mut bytes = [0; N];
                for (word, part) in bytes.chunks_mut(4).enumerate() {
                    let cell = self.warp.storage.local[at / 4 + word][lane] >> (at % 4 * 8);
                    part.copy_from_slice(&cell.to_le_bytes()[..part.len()]);
                }
                bytes
            }
        }
    }
}

#[inline(always)]
fn to_words<const N: usize, const WORDS: usize>(bytes: [u8; N]) -> [u32; WORDS] {
    let mut words = [[0; 4]; WORDS];
    words.as_flattened_mut()[..N].copy_from_slice(&bytes);
    words.map(u32::from_le_bytes)
}

/// Extends the one or two bytes at `first` of each word.
fn extract(row: &Row, first: usize, bytes: usize, signed: bool) -> Row {
    let (up, down) = (32 - (first + bytes) * 8, 32 - bytes * 8);
    match signed {
        true => from_fn(|lane| ((row[lane] << up) as i32 >> down) as u32),
        false => from_fn(|lane| row[lane] << up >> down),
    }
}
