//! The Allreduce algorithms, for one piece of the vector.
//!
//! All ranks end with the same bits: an element is either reduced by one rank and then copied, or
//! by every member of a team in the same order.

use std::ops::Range;

use super::radix::{Team, factors};
use super::{GRANULE, in_node};
use crate::{Algorithm, Buffer, Method, NodeExchange, Reduction, Round, Topology};

pub struct Allreduce<'a> {
    pub topology: &'a Topology,
    pub rank: usize,
    pub in_place: bool,
    pub piece: Range<usize>,
}

impl Allreduce<'_> {
    pub fn rounds(&self, method: Method) -> Vec<Round> {
        let topology = self.topology;
        if topology.ranks() == 1 {
            let alone = Team { members: vec![self.rank], position: 0 };
            return vec![exchange(&alone, &self.piece, self.source(0))];
        }
        let factors = factors_of(topology, method);
        let teams = || {
            Team::for_each_digit(topology.place(self.rank), &factors, |place| {
                topology.by_node()[place]
            })
        };
        match method.algorithm {
            Algorithm::Ring => self.ring(),
            Algorithm::Multiplying => self.multiply(&teams()),
            Algorithm::ScatterGather => self.scatter_gather(&teams()),
            Algorithm::Hierarchical => self.node_then_rails(&factors),
            _ => unreachable!("a schedule is made only for the collective's algorithms"),
        }
    }

    /// Where the rank's partial result lies before a round. The first reads the input, to save a copy.
    fn source(&self, round: usize) -> Buffer {
        if round == 0 && !self.in_place { Buffer::Input } else { Buffer::Output }
    }

    /// Each part goes round the ring once to be reduced, and once more to be copied.
    fn ring(&self) -> Vec<Round> {
        let (ranks, place) = (self.topology.ranks(), self.topology.place(self.rank));
        let [previous, next] =
            [ranks - 1, 1].map(|ahead| self.topology.by_node()[(place + ahead) % ranks]);
        let part_behind =
            |distance: usize| part(&self.piece, ranks, (place + 2 * ranks - distance) % ranks);
        let round = |step: usize| {
            let mut round = Round::default();
            round.send(next, self.source(step).span(part_behind(step)));
            if step < ranks - 1 {
                let reduction = reduction(part_behind(step + 1), self.source(0), 1, 2);
                round.receive(previous, reduction.operand(0));
                round.reduce(reduction);
            } else {
                round.receive(previous, Buffer::Output.span(part_behind(step + 1)));
            }
            round
        };
        (0..2 * (ranks - 1)).map(round).collect()
    }

    fn multiply(&self, teams: &[Team]) -> Vec<Round> {
        teams
            .iter()
            .enumerate()
            .map(|(step, team)| exchange(team, &self.piece, self.source(step)))
            .collect()
    }

    /// Scatters near first and gathers near last, so that the large messages stay inside a node.
    fn scatter_gather(&self, teams: &[Team]) -> Vec<Round> {
        let (mut scatters, mut gathers) = (Vec::new(), Vec::new());
        let mut range = self.piece.clone();
        for (step, team) in teams.iter().enumerate() {
            let parts = parts(team, team.members.len(), &range);
            scatters.push(scatter(team, &parts, self.source(step)));
            gathers.push(gather(team, &parts, Buffer::Output));
            range = parts[team.position].clone();
        }
        scatters.into_iter().chain(gathers.into_iter().rev()).collect()
    }

    /// Each node scatters one part to each rail, the ranks at one place in every node. A rail reduces
    /// its part by multiplying, and each node gathers the parts.
    fn node_then_rails(&self, factors: &[usize]) -> Vec<Round> {
        let topology = self.topology;
        let (node, rail, rails) = (
            topology.node_of(self.rank),
            topology.place_in_node(self.rank),
            topology.smallest_node(),
        );
        let mates = Team { members: topology.members(node).to_vec(), position: rail };
        let among_mates = |reduces, source| {
            in_node(
                &mates,
                NodeExchange { reduces, source, parts: parts(&mates, rails, &self.piece) },
            )
        };
        let mut rounds = vec![among_mates(true, self.source(0))];
        if rail < rails {
            let teams = Team::for_each_digit(node, factors, |node| topology.members(node)[rail]);
            rounds.extend(
                teams
                    .iter()
                    .map(|team| exchange(team, &part(&self.piece, rails, rail), Buffer::Output)),
            );
        }
        rounds.resize(1 + factors.len(), Round::default());
        rounds.push(among_mates(false, Buffer::Output));
        rounds
    }
}

/// Every member ends with the team's reduction of `range`.
fn exchange(team: &Team, range: &Range<usize>, source: Buffer) -> Round {
    let mut round = collect(team, range.clone(), source);
    team.others().for_each(|(_, peer)| round.send(peer, source.span(range.clone())));
    round
}

/// Each member ends with the team's reduction of its own part.
pub(super) fn scatter(team: &Team, parts: &[Range<usize>], source: Buffer) -> Round {
    let mut round = collect(team, parts[team.position].clone(), source);
    team.others().for_each(|(owner, peer)| round.send(peer, source.span(parts[owner].clone())));
    round
}

/// Every member ends with the others' parts.
pub(super) fn gather(team: &Team, parts: &[Range<usize>], buffer: Buffer) -> Round {
    let mut round = Round::default();
    for (position, peer) in team.others() {
        round.send(peer, buffer.span(parts[team.position].clone()));
        round.receive(peer, buffer.span(parts[position].clone()));
    }
    round
}

/// One for each member of the team, of which only the first `owners` get anything.
fn parts(team: &Team, owners: usize, range: &Range<usize>) -> Vec<Range<usize>> {
    let of = |member| if member < owners { part(range, owners, member) } else { 0..0 };
    (0..team.members.len()).map(of).collect()
}

/// Receives `range` from every other member, and reduces it.
fn collect(team: &Team, range: Range<usize>, source: Buffer) -> Round {
    let reduction = reduction(range, source, team.position, team.members.len());
    let mut round = Round::default();
    team.others().for_each(|(position, peer)| round.receive(peer, reduction.operand(position)));
    round.reduce(reduction);
    round
}

fn reduction(range: Range<usize>, source: Buffer, position: usize, ways: usize) -> Reduction {
    let stride = range.len().next_multiple_of(GRANULE);
    Reduction {
        own: source.span(range.clone()),
        to: Buffer::Output.span(range),
        position,
        ways,
        stride,
    }
}

/// One of `parts` runs of whole granules, which differ by at most one and may be empty.
fn part(range: &Range<usize>, parts: usize, index: usize) -> Range<usize> {
    let granules = range.len().div_ceil(GRANULE);
    let cut = |index: usize| range.end.min(range.start + granules * index / parts * GRANULE);
    cut(index)..cut(index + 1)
}

fn factors_of(topology: &Topology, Method { algorithm, radix }: Method) -> Vec<usize> {
    match algorithm {
        Algorithm::Ring => Vec::new(),
        Algorithm::Hierarchical => factors(topology.nodes(), radix, 1),
        _ => factors(topology.ranks(), radix, topology.smallest_node()),
    }
}

/// What a round keeps in scratch: `operands` runs, each one of `parts` of the piece.
struct Demand {
    operands: usize,
    parts: usize,
}

fn demands(topology: &Topology, method: Method) -> impl Iterator<Item = Demand> {
    let (first, mut parts) = match method.algorithm {
        Algorithm::Ring => (topology.ranks().min(2), topology.ranks()),
        Algorithm::Hierarchical => (topology.largest_node(), topology.smallest_node()),
        _ => (1, 1),
    };
    let teams = [first].into_iter().chain(factors_of(topology, method)).filter(|&ways| ways > 1);
    teams.map(move |ways| {
        if method.algorithm == Algorithm::ScatterGather {
            parts *= ways;
        }
        Demand { operands: ways - 1, parts }
    })
}

pub fn scratch_bytes(topology: &Topology, method: Method, piece_bytes: usize) -> usize {
    let bytes =
        |Demand { operands, parts }| operands * piece_bytes.div_ceil(parts * GRANULE) * GRANULE;
    demands(topology, method).map(bytes).max().unwrap_or(0)
}

pub fn largest_piece(topology: &Topology, method: Method, scratch_limit: usize) -> usize {
    let bytes = |Demand { operands, parts }| {
        (scratch_limit / GRANULE / operands).max(1).saturating_mul(parts * GRANULE)
    };
    demands(topology, method).map(bytes).min().unwrap_or(usize::MAX)
}
