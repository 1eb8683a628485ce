//! The Allgather algorithms. Most gather straight into the output.
//!
//! A message must be contiguous. Algorithms that would send scattered blocks therefore give each
//! rank a slot in the scratch, and end with one permutation. In the output, those slots would disturb the
//! rank's own block, which the program may be reading.

use std::ops::Range;

use super::radix::{Team, factors, reverse_digits};
use super::{GRANULE, in_node};
use crate::topology::inverse;
use crate::{Algorithm, Buffer, Method, NodeExchange, Permutation, Round, Span, Step, Topology};

pub struct Allgather<'a> {
    pub topology: &'a Topology,
    pub rank: usize,
    pub in_place: bool,
    pub block_bytes: usize,
    /// The part of each block that these rounds gather. It is all of it, unless the slots are in the scratch.
    pub piece: Range<usize>,
    pub slots_in: Buffer,
}

pub fn uses_scratch(topology: &Topology, Method { algorithm, radix }: Method) -> bool {
    let is_in_order = || topology.by_node().is_sorted();
    match algorithm {
        Algorithm::Permuted => {
            !is_in_order() || factors(topology.ranks(), radix, topology.smallest_node()).len() > 1
        }
        Algorithm::Hierarchical => {
            !is_in_order() || topology.nodes() > 1 && topology.largest_node() > 1
        }
        _ => false,
    }
}

pub fn largest_piece(topology: &Topology, scratch_limit: usize) -> usize {
    (scratch_limit / topology.ranks() / GRANULE).max(1) * GRANULE
}

impl Allgather<'_> {
    pub fn rounds(&self, Method { algorithm, radix }: Method) -> Vec<Round> {
        let (rank, ranks) = (self.rank, self.topology.ranks());
        let factors = || factors(ranks, radix, self.topology.smallest_node());
        let rounds = match algorithm {
            Algorithm::Ring | Algorithm::KRing => self.ring_of_teams(radix.min(ranks)),
            Algorithm::Bruck => self.bruck(rank, ranks, radix, |member| member, |member| member),
            Algorithm::Multiplying => self.multiply(rank, &factors(), |slot| slot),
            Algorithm::Permuted => return self.far_first(factors()),
            Algorithm::Hierarchical => return self.rails_then_node(radix),
            Algorithm::ScatterGather | Algorithm::Direct => {
                unreachable!("a schedule is made only for the collective's algorithms")
            }
        };
        [self.seed(rank)].into_iter().chain(rounds).collect()
    }

    fn slots(&self, slots: Range<usize>) -> Span {
        self.slots_in.span(slots.start * self.piece.len()..slots.end * self.piece.len())
    }

    fn slot(&self, slot: usize) -> Span {
        self.slots(slot..slot + 1)
    }

    /// Puts the rank's own block in its slot.
    fn seed(&self, slot: usize) -> Round {
        let (buffer, start) = if self.in_place {
            (Buffer::Output, self.rank * self.block_bytes)
        } else {
            (Buffer::Input, 0)
        };
        let own = buffer.span(start + self.piece.start..start + self.piece.end);
        let mut round = Round::default();
        round.copy(own, self.slot(slot));
        round
    }

    /// Surrounds `rounds`, which gather each rank's block in the slot that `slot_of` gives it.
    fn in_slots(&self, slot_of: &[usize], rounds: Vec<Round>) -> Vec<Round> {
        let source = |(rank, &slot): (usize, &usize)| {
            (!self.in_place || rank != self.rank).then_some(slot as u32)
        };
        let sources = slot_of.iter().enumerate().map(source).collect();
        let permutation =
            Permutation { block_bytes: self.block_bytes, piece: self.piece.clone(), sources };
        let last =
            (self.slots_in == Buffer::Scratch).then(|| Round::of(Step::Permute(permutation)));
        [self.seed(slot_of[self.rank])].into_iter().chain(rounds).chain(last).collect()
    }

    /// Teams of `size` neighbours form a ring. In each round a team holds one team's blocks, dealt out
    /// among its members, who share them with each other and pass them on. Teams of one are a plain ring.
    fn ring_of_teams(&self, size: usize) -> Vec<Round> {
        let by_node = self.topology.by_node();
        let teams = by_node.len().div_ceil(size);
        let team = |index: usize| {
            &by_node[index % teams * size..by_node.len().min((index % teams + 1) * size)]
        };
        let holder = |team: &[usize], block: usize| team[block % team.len()];
        let own = self.topology.place(self.rank) / size;
        let (previous, mates, next) = (team(own + teams - 1), team(own), team(own + 1));

        let round = |step: usize| {
            let mut round = Round::default();
            let passes_on = step + 1 < teams;
            for (block, &origin) in team(own + teams - step).iter().enumerate() {
                if holder(mates, block) != self.rank {
                    round.receive(holder(mates, block), self.slot(origin));
                    continue;
                }
                if passes_on {
                    round.send(holder(next, block), self.slot(origin));
                }
                for ahead in 1..mates.len() {
                    round.send(holder(mates, block + ahead), self.slot(origin));
                }
            }
            for (block, &origin) in team(own + teams - step - 1).iter().enumerate() {
                if passes_on && holder(mates, block) == self.rank {
                    round.receive(holder(previous, block), self.slot(origin));
                }
            }
            round
        };
        (0..teams - usize::from(size == 1)).map(round).collect()
    }

    /// Member `own` of `members` holds the slots from `first_slot(own)` to `first_slot(own + 1)`, and
    /// each round multiplies the run of members whose slots it holds by the radix. A run that wraps
    /// around goes as two messages, which saves rotating the output at the end.
    fn bruck(
        &self,
        own: usize,
        members: usize,
        radix: usize,
        rank_of: impl Fn(usize) -> usize,
        first_slot: impl Fn(usize) -> usize,
    ) -> Vec<Round> {
        let run = |first: usize, length: usize| {
            [first..members.min(first + length), 0..(first + length).saturating_sub(members)]
                .map(|part| self.slots(first_slot(part.start)..first_slot(part.end)))
        };
        let round = |held: usize| {
            let mut round = Round::default();
            for distance in (held..members).step_by(held).take(radix - 1) {
                let length = held.min(members - distance);
                let (behind, ahead) =
                    ((own + members - distance) % members, (own + distance) % members);
                run(own, length).into_iter().for_each(|span| round.send(rank_of(behind), span));
                run(ahead, length).into_iter().for_each(|span| round.receive(rank_of(ahead), span));
            }
            round
        };
        std::iter::successors(Some(1usize), |held| held.checked_mul(radix))
            .take_while(|&held| held < members)
            .map(round)
            .collect()
    }

    /// In each round a team exchanges all that its members hold, which lies side by side.
    fn multiply(
        &self,
        slot: usize,
        factors: &[usize],
        rank_in: impl Fn(usize) -> usize,
    ) -> Vec<Round> {
        let mut held = 1;
        let round = |team: Team| {
            let first = slot - slot % (held * team.members.len());
            let held_by = |position: usize| {
                self.slots(first + position * held..first + (position + 1) * held)
            };
            let mut round = Round::default();
            for (position, peer) in team.others() {
                round.send(peer, held_by(team.position));
                round.receive(peer, held_by(position));
            }
            held *= team.members.len();
            round
        };
        Team::for_each_digit(slot, factors, rank_in).into_iter().map(round).collect()
    }

    /// Multiplies from the highest digit down, so that the large, late messages stay inside a node.
    fn far_first(&self, mut factors: Vec<usize>) -> Vec<Round> {
        let slot = |rank| reverse_digits(self.topology.place(rank), &factors);
        let slot_of: Vec<usize> = (0..self.topology.ranks()).map(slot).collect();
        let rank_in = inverse(&slot_of);
        factors.reverse();
        self.in_slots(&slot_of, self.multiply(slot_of[self.rank], &factors, |slot| rank_in[slot]))
    }

    /// A rail joins the ranks at one place in each node. It gathers by Bruck's algorithm, and then each
    /// node shares its rails. Ranks beyond the size of the smallest node hand their block to a rail first.
    fn rails_then_node(&self, radix: usize) -> Vec<Round> {
        let topology = self.topology;
        let (nodes, rails) = (topology.nodes(), topology.smallest_node());
        let riders = |rail: usize, node: usize| {
            topology.members(node)[rail..].iter().copied().step_by(rails)
        };
        let (mut rank_in, mut starts) = (Vec::new(), vec![0]);
        for (rail, node) in (0..rails).flat_map(|rail| (0..nodes).map(move |node| (rail, node))) {
            rank_in.extend(riders(rail, node));
            starts.push(rank_in.len());
        }
        let slot_of = inverse(&rank_in);
        let whole_rail = |rail: usize| {
            let [start, end] =
                [rail, rail + 1].map(|it| starts[it.min(rails) * nodes] * self.piece.len());
            start..end
        };

        let (node, place) = (topology.node_of(self.rank), topology.place_in_node(self.rank));
        let (mates, rail) =
            (Team { members: topology.members(node).to_vec(), position: place }, place % rails);
        let parts = (0..mates.members.len()).map(whole_rail).collect();
        let sharing =
            in_node(&mates, NodeExchange { reduces: false, source: self.slots_in, parts });
        let mut handover = Round::default();
        let mut along_rail = self.bruck(
            node,
            nodes,
            radix,
            |node| topology.members(node)[rail],
            |node| starts[rail * nodes + node],
        );
        if place < rails {
            riders(rail, node)
                .skip(1)
                .for_each(|rider| handover.receive(rider, self.slot(slot_of[rider])));
        } else {
            handover.send(mates.members[rail], self.slot(slot_of[self.rank]));
            along_rail.fill(Round::default());
        }

        let handover = (topology.largest_node() > rails).then_some(handover);
        self.in_slots(&slot_of, handover.into_iter().chain(along_rail).chain([sharing]).collect())
    }
}
