//! Moves chunks off their GPU and back, while the process is stopped and idle.
//!
//! A chunk is copied to new memory, and its addresses are given to that only once the copy has ended.
//! So after any failure, or a panic, each chunk is whole in one of the two tiers.

use std::collections::VecDeque;
use std::sync::Arc;

use warpshim_common::debug;

use super::capacity::spare_on;
use super::heap::Heap;
use super::job::is_room_claimed;
use super::region::{Chunk, ChunkMemory, Region};
use crate::driver::{self, Device, RawStream, Reservation};
use crate::state::{Context, GRANULE, Marker, Tier, process};
use crate::tuning::memory::COPIES_IN_FLIGHT;

#[derive(Clone, Copy)]
struct ChunkRef {
    /// The first address of its region.
    region: u64,
    index: usize,
    at: u64,
    bytes: u64,
    belongs: Tier,
}

struct ChunkCopy {
    chunk: ChunkRef,
    /// The addresses through which the copy reaches its target.
    staging: Reservation,
    target: ChunkMemory,
    done: Marker,
}

/// The copies of one move, all of chunks whose home is the context's GPU.
struct Migration<'a> {
    heap: &'a mut Heap,
    context: &'a Arc<Context>,
    stream: RawStream,
    in_flight: VecDeque<ChunkCopy>,
    moved: u64,
}

impl Heap {
    /// Moves chunks off the GPU for as long as `lacking` says that room is lacking there. Gives the
    /// bytes that left.
    pub fn swap_out(&mut self, device: Device, mut lacking: impl FnMut() -> u64) -> u64 {
        // Other GPUs' chunks go first, and to the host, so that nothing goes round in circles.
        let mut moved = 0;
        for home in self.users.clone().into_iter().filter(|&home| home != device) {
            moved += self.evict(device, home, &[], &mut lacking);
        }
        let peers = process().peers.group(device).get(1..).unwrap_or_default();
        moved += self.evict(device, device, peers, &mut lacking);
        self.counters.swapped_out_bytes += moved;
        moved
    }

    /// Moves `home`'s chunks from `device` to the first of `peers` with room, or else to the host.
    fn evict(
        &mut self,
        device: Device,
        home: Device,
        peers: &[Device],
        lacking: &mut impl FnMut() -> u64,
    ) -> u64 {
        let mut chunks = self.movable_chunks(home, |it| it.memory.tier == Tier::Gpu(device));
        if chunks.is_empty() {
            return 0;
        }
        let tiers = peers.iter().copied().map(Tier::Gpu).chain([Tier::Host]);
        let mut rooms: Vec<_> = tiers.map(|it| (it, None)).collect();
        self.migrate(home, |migration| {
            while let Some(lacking) = lacking().checked_sub(migration.bytes_in_flight())
                && let Some(index) = choose(&chunks, lacking, |chunk| chunk.bytes)
            {
                let chunk = chunks.remove(index);
                let target = migration.first_with_room(&mut rooms, chunk.bytes);
                target.map(|it| migration.copy(chunk, it)).transpose()?;
            }
            Ok(())
        })
    }

    /// Brings chunks back for as long as the GPU has room. `may_take` is told each size before that much
    /// is taken, and can end the move. Gives the bytes that came.
    pub fn swap_in(&mut self, home: Device, mut may_take: impl FnMut(u64) -> bool) -> u64 {
        let (mut chunks, tier) = (self.movable_chunks(home, Chunk::is_away), Tier::Gpu(home));
        self.migrate(home, |migration| {
            while let spare = spare_on(home, migration.context.handle)
                && let Some(index) = chunks.iter().rposition(|chunk| chunk.bytes <= spare)
            {
                let chunk = chunks.remove(index);
                let create = || migration.heap.create_memory(home, tier, tier, chunk.bytes);
                let Some(target) = may_take(chunk.bytes).then(create).flatten() else { break };
                migration.copy(chunk, target)?;
            }
            Ok(())
        })
    }

    /// Brings spilled chunks to their own GPU, as far as its room and the job's limit allow.
    pub fn bring_home(&mut self, home: Device) -> u64 {
        let (chunks, tier) = (self.spilled_chunks(home, u64::MAX), Tier::Gpu(home));
        self.migrate(home, |migration| {
            for chunk in chunks.into_iter().rev() {
                // What is on the host already counts against its own GPU.
                let payer = if chunk.belongs == Tier::Host { tier } else { chunk.belongs };
                let fits = chunk.bytes <= spare_on(home, migration.context.handle)
                    && !is_room_claimed(home);
                let target =
                    fits.then(|| migration.heap.create_memory(home, payer, tier, chunk.bytes));
                target.flatten().map(|it| migration.copy(chunk, it)).transpose()?;
            }
            Ok(())
        })
    }

    /// Whether [`Self::bring_home`] would find anything to do.
    pub fn can_bring_home(&self, home: Device, spare: u64, allowed: u64) -> bool {
        self.spilled_chunks(home, spare)
            .iter()
            .any(|it| it.belongs == Tier::Host || it.bytes <= allowed)
    }

    fn spilled_chunks(&self, home: Device, most_bytes: u64) -> Vec<ChunkRef> {
        self.chunks_where(home, |region, chunk| {
            region.may_come_home(chunk) && chunk.bytes() <= most_bytes
        })
    }

    /// Whether [`Self::swap_in`] would find anything to do with that much room.
    pub fn can_swap_in(&self, home: Device, spare: u64) -> bool {
        !self.movable_chunks(home, |it| it.is_away() && it.bytes() <= spare).is_empty()
    }

    fn movable_chunks(&self, home: Device, suits: impl Fn(&Chunk) -> bool) -> Vec<ChunkRef> {
        self.chunks_where(home, |region, chunk| region.can_move(chunk) && suits(chunk))
    }

    /// From the smallest up.
    fn chunks_where(&self, home: Device, suits: impl Fn(&Region, &Chunk) -> bool) -> Vec<ChunkRef> {
        let mut all = Vec::new();
        for region in self.regions().filter(|it| it.home == home) {
            for (index, chunk @ &Chunk { at, belongs, .. }) in region.chunks.iter().enumerate() {
                if suits(region, chunk) {
                    all.push(ChunkRef {
                        region: region.start(),
                        index,
                        at,
                        bytes: chunk.bytes(),
                        belongs,
                    });
                }
            }
        }
        all.sort_by_key(|chunk| chunk.bytes);
        all
    }

    /// Finishes the copies that `queue` makes, and gives the bytes that moved. The stop keeps the context
    /// from ending.
    fn migrate(
        &mut self,
        home: Device,
        queue: impl FnOnce(&mut Migration) -> driver::Result<()>,
    ) -> u64 {
        let context = process()
            .contexts
            .on(home)
            .filter(|_| !process().mode.is_exiting() && self.check_cards());
        let Some(context) = &context else { return 0 };
        let mut moved = 0;
        let outcome = context.handle.while_current(|| {
            let (stream, in_flight) = (RawStream::non_blocking(0)?, VecDeque::new());
            let mut migration = Migration { heap: self, context, stream, in_flight, moved: 0 };
            let outcome = queue(&mut migration).and(migration.finish_all_but(0));
            moved = migration.moved;
            outcome
        });
        if let Err(cause) | Ok(Err(cause)) = outcome {
            debug!("a move stopped early: {cause}");
        }
        self.after_change();
        moved
    }
}

impl Migration<'_> {
    fn bytes_in_flight(&self) -> u64 {
        self.in_flight.iter().map(|copy| copy.chunk.bytes).sum()
    }

    /// Each tier is asked for its room when it is first needed, since asking a peer costs a context.
    fn first_with_room(
        &mut self,
        rooms: &mut [(Tier, Option<u64>)],
        bytes: u64,
    ) -> Option<ChunkMemory> {
        let (heap, home) = (&mut *self.heap, self.context.device);
        rooms.iter_mut().find_map(|(tier, room)| {
            let room = room.get_or_insert_with(|| heap.capacity(home, *tier).free);
            *room = room.checked_sub(bytes)?;
            heap.create_memory(home, Tier::Gpu(home), *tier, bytes)
        })
    }

    fn copy(&mut self, chunk: ChunkRef, target: ChunkMemory) -> driver::Result<()> {
        let mut staging = Reservation::new(chunk.bytes, GRANULE)?;
        let to = staging.range.start;
        staging.map(to, &target.block, &[self.context.device])?;
        // SAFETY: the target stays mapped, and the chunk is not remapped, until the copy has been waited for.
        let queued = unsafe { self.stream.copy(to, chunk.at, chunk.bytes) };
        let done = queued.and_then(|()| self.context.mark(self.stream));
        let done = done.inspect_err(|_| _ = self.stream.synchronize())?;
        self.in_flight.push_back(ChunkCopy { chunk, staging, target, done });
        self.finish_all_but(COPIES_IN_FLIGHT - 1)
    }

    /// Waits for the oldest copies, and remaps their chunks.
    fn finish_all_but(&mut self, left: usize) -> driver::Result<()> {
        while self.in_flight.len() > left {
            // A marker also passes after a fault, and only the wait tells that the copy was made.
            self.in_flight[0].done.event().synchronize()?;
            if let Some(ChunkCopy { chunk, staging, target, .. }) = self.in_flight.pop_front() {
                drop(staging);
                let has_moved = self.heap.remap(chunk.region, chunk.index, target);
                self.moved += if has_moved { chunk.bytes } else { 0 };
            }
        }
        Ok(())
    }
}

impl Drop for Migration<'_> {
    /// Copies that are still in flight are abandoned. They must end before their targets are unmapped.
    fn drop(&mut self) {
        let _ = (self.stream.synchronize(), self.stream.destroy());
    }
}

/// Which of the chunks, sorted by size, should leave next: the largest that is not too much, else the
/// smallest.
fn choose<T>(sorted: &[T], lacking: u64, bytes: impl Fn(&T) -> u64) -> Option<usize> {
    let fitting = sorted.partition_point(|chunk| bytes(chunk) <= lacking);
    (lacking > 0 && !sorted.is_empty()).then(|| fitting.saturating_sub(1))
}

#[cfg(test)]
mod tests {
    use super::choose;

    fn leaving(mut sizes: Vec<u64>, mut lacking: u64) -> Vec<u64> {
        let next = || {
            let size = sizes.remove(choose(&sizes, lacking, |&size| size)?);
            lacking = lacking.saturating_sub(size);
            Some(size)
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn few_chunks_leave_and_little_more_than_is_lacking() {
        assert_eq!(leaving(vec![2, 2, 20, 64, 64, 64], 150), [64, 64, 20, 2]);
        assert_eq!(leaving(vec![20, 64], 2), [20]);
        assert_eq!(leaving(vec![2, 20], 100), [20, 2]);
        assert!(leaving(vec![2], 0).is_empty());
    }
}
