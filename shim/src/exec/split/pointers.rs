//! Where a launch's pointers lead, and whether every member can follow them.

use warpshim_common::WholeReason::{self, Unreachable};

use super::Splitter;
use super::cut::{HOME, Stripe};
use super::loaded::LoadedPiece;
use crate::driver::{self, Allocation};
use crate::state::{Tier, process};

pub fn stripes_at(splitter: &Splitter, address: u64) -> Option<Vec<Stripe>> {
    let member = |tier| splitter.gpus.iter().position(|&gpu| Tier::Gpu(gpu) == tier);
    let stripe = |(tier, addresses)| Stripe { member: member(tier), addresses };
    Some(process().directory.holding(address)?.stripes.iter().cloned().map(stripe).collect())
}

/// `words` are the parameters that may be pointers.
pub fn check(
    splitter: &Splitter,
    mut words: impl Iterator<Item = u64>,
    loaded: &LoadedPiece,
) -> Result<(), WholeReason> {
    if words.all(|word| is_harmless(splitter, loaded, word)) { Ok(()) } else { Err(Unreachable) }
}

/// Whether a word of the parameters is no pointer, or one that every member can follow.
fn is_harmless(splitter: &Splitter, loaded: &LoadedPiece, word: u64) -> bool {
    if let Some(ours) = process().directory.holding(word) {
        // The GPUs that hold its stripes all reach one another.
        let holds_a_stripe = |&gpu| ours.stripes.iter().any(|(tier, _)| *tier == Tier::Gpu(gpu));
        return splitter.gpus.iter().all(holds_a_stripe) || is_seen_by_all(loaded, word);
    }
    match Allocation::holding(word) {
        Ok(Some(allocation)) => is_reachable(loaded, word, &allocation),
        // A null pointer, or a pitch or offset. A larger word may point just outside some allocation.
        Ok(None) => (word as i64).unsigned_abs() <= u32::MAX.into(),
        Err(_) => false,
    }
}

/// Peer access covers what the home context allocated, and neither pools nor the program's own mappings.
/// Managed memory would wander between the GPUs.
fn is_reachable(loaded: &LoadedPiece, address: u64, allocation: &Allocation) -> bool {
    // What was written through the pointer would be missing from a mirror.
    let is_variable = loaded.variables.iter().any(|variable| variable.contains(&address))
        || process().addresses.holds_variable(allocation.range.clone());
    allocation.is_plain
        && allocation.owner == loaded.instances[HOME].context
        && !is_variable
        && is_seen_by_all(loaded, address)
}

fn is_seen_by_all(loaded: &LoadedPiece, address: u64) -> bool {
    let mut contexts = loaded.instances.iter().map(|instance| instance.context);
    contexts.all(|it| it.while_current(|| driver::device_address(address)) == Ok(Ok(address)))
}
