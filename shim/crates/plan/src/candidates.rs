//! The methods that are worth a prediction.

use std::collections::HashSet;

use crate::schedule::factors;
use crate::{Algorithm, Collective, Method, Topology};

/// NCCL keeps a connection for each peer, so no candidate has a larger team than this in a round.
const LARGEST_RADIX: usize = 64;
/// But for a single team of all, which is what a program's own AlltoAll connects.
const LARGEST_SINGLE_TEAM: usize = 256;

pub fn candidates(topology: &Topology, collective: Collective) -> Vec<Method> {
    let (ranks, nodes) = (topology.ranks(), topology.nodes());
    let methods = |&algorithm: &Algorithm| {
        let radices = match (algorithm, collective) {
            (Algorithm::Ring, _) => vec![1],
            (Algorithm::KRing, _) => for_teams(ranks, topology.smallest_node()),
            (Algorithm::Bruck, _) => for_bruck(ranks),
            (Algorithm::Hierarchical, Collective::Allgather) => for_bruck(nodes),
            (Algorithm::Hierarchical, Collective::Allreduce) => for_factors(nodes),
            _ => for_factors(ranks),
        };
        radices.into_iter().map(move |radix| Method::new(algorithm, Some(radix)))
    };
    collective.algorithms().iter().flat_map(methods).collect()
}

fn radices(members: usize) -> impl Iterator<Item = usize> {
    let all = Some(members).filter(|it| (LARGEST_RADIX + 1..=LARGEST_SINGLE_TEAM).contains(it));
    (2..=members.clamp(2, LARGEST_RADIX)).chain(all)
}

/// Sizes that leave no team short: a short team holds up every round, more than the model foresees.
/// Of those that fit in a node only the largest, since smaller ones send the same in more rounds.
fn for_teams(ranks: usize, node_size: usize) -> Vec<usize> {
    let mut sizes: Vec<_> = radices(ranks).filter(|&radix| ranks.is_multiple_of(radix)).collect();
    sizes.split_off(sizes.iter().rposition(|&size| size <= node_size).unwrap_or(0))
}

/// The least radix for each number of rounds, and the powers of two, whose distances tend to fit nodes.
fn for_bruck(members: usize) -> Vec<usize> {
    let mut seen = HashSet::new();
    let rounds = |radix: usize| (members - 1).checked_ilog(radix);
    radices(members)
        .filter(|&radix| seen.insert(rounds(radix)) || radix.is_power_of_two())
        .collect()
}

/// The least radix for each way to factor.
fn for_factors(members: usize) -> Vec<usize> {
    let mut seen = HashSet::new();
    let is_new = |&radix: &usize| {
        let factors = factors(members, radix, 1);
        factors.iter().all(|&factor| factor <= LARGEST_RADIX) && seen.insert(factors)
    };
    radices(members).filter(is_new).collect()
}
