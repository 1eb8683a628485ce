//! Running sums over the heap's chunks, so that a change costs only the chunks that it touches.

use std::collections::BTreeMap;

use super::region::{Chunk, Region};
use crate::driver::Device;
use crate::state::Tier;

/// The bytes that belong or lie on one GPU, and are free to move.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Movable {
    pub here: u64,
    pub away: u64,
    /// Swapped out from another GPU to this one.
    pub from_peers: u64,
}

#[derive(Default)]
pub struct Totals {
    pub movable: BTreeMap<Device, Movable>,
    /// On a GPU other than their region's home.
    pub on_peers: u64,
    pub on_host: u64,
    /// What may come home.
    pub spilled: u64,
}

impl Totals {
    pub fn movable_on(&self, device: Device) -> Movable {
        self.movable.get(&device).copied().unwrap_or_default()
    }

    pub fn add(&mut self, region: &Region, chunks: &[Chunk]) {
        chunks.iter().for_each(|it| self.for_each_sum(region, it, |sum| *sum += it.bytes()));
    }

    /// The region and the chunks are as they were when they were added.
    pub fn subtract(&mut self, region: &Region, chunks: &[Chunk]) {
        chunks.iter().for_each(|it| self.for_each_sum(region, it, |sum| *sum -= it.bytes()));
    }

    /// Visits the sums in which the chunk counts.
    fn for_each_sum(&mut self, region: &Region, chunk: &Chunk, visit: impl Fn(&mut u64)) {
        let peer = match chunk.memory.tier {
            Tier::Gpu(holder) => Some(holder).filter(|&it| it != region.home),
            Tier::Host => {
                visit(&mut self.on_host);
                None
            }
        };
        peer.inspect(|_| visit(&mut self.on_peers));
        if region.may_come_home(chunk) {
            visit(&mut self.spilled);
        }
        if region.can_move(chunk) {
            let home = self.movable.entry(region.home).or_default();
            visit(if chunk.is_away() { &mut home.away } else { &mut home.here });
            peer.inspect(|&peer| visit(&mut self.movable.entry(peer).or_default().from_peers));
        }
    }
}
