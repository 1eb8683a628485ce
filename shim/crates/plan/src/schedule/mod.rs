//! Turns a method into the rounds of each rank.

mod allgather;
mod allreduce;
mod radix;

use std::collections::BTreeSet;

use crate::{Buffer, Collective, Method, NodeExchange, Round, Topology};
use allgather::Allgather;
use allreduce::Allreduce;
use radix::Team;
pub(crate) use radix::factors;

/// The most scratch that a schedule uses. A larger call goes in pieces.
pub const SCRATCH_LIMIT: usize = 64 << 20;

/// An Allreduce is cut at multiples of this, which suits every element type and the widest access.
pub const GRANULE: usize = 16;

/// One collective call, for all its ranks. Making it costs little: rounds are made on demand.
#[derive(Clone, Copy, Debug)]
pub struct Schedule<'a> {
    topology: &'a Topology,
    collective: Collective,
    method: Method,
    bytes: usize,
    piece_bytes: usize,
}

impl<'a> Schedule<'a> {
    /// `bytes` is what each rank puts in. Gives `None` if the collective lacks the algorithm.
    pub fn new(
        topology: &'a Topology,
        collective: Collective,
        method: Method,
        bytes: usize,
    ) -> Option<Self> {
        let method = Method::new(method.algorithm, Some(method.radix));
        let schedule = Self { topology, collective, method, bytes, piece_bytes: usize::MAX };
        collective
            .algorithms()
            .contains(&method.algorithm)
            .then(|| schedule.with_scratch_limit(SCRATCH_LIMIT))
    }

    /// The same call within another limit, which is raised if it is less than a granule for each peer.
    pub fn with_scratch_limit(self, limit: usize) -> Self {
        let piece_bytes = match self.collective {
            Collective::Allreduce => allreduce::largest_piece(self.topology, self.method, limit),
            _ if self.permutes() => allgather::largest_piece(self.topology, limit),
            _ => usize::MAX,
        };
        Self { piece_bytes, ..self }
    }

    /// For an Allgather.
    fn permutes(&self) -> bool {
        allgather::uses_scratch(self.topology, self.method)
    }

    pub fn topology(&self) -> &'a Topology {
        self.topology
    }

    pub fn collective(&self) -> Collective {
        self.collective
    }

    pub fn method(&self) -> Method {
        self.method
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The size of each piece but the last.
    pub fn piece_bytes(&self) -> usize {
        self.piece_bytes.min(self.bytes)
    }

    /// One piece of each size as a call of its own, and how many of them there are.
    pub fn pieces(&self) -> impl Iterator<Item = (Self, usize)> + use<'a> {
        let (whole, rest) = (self.bytes / self.piece_bytes, self.bytes % self.piece_bytes);
        let pieces = [(self.piece_bytes, whole), (rest, usize::from(rest > 0))];
        pieces
            .map(|(bytes, count)| (Self { bytes, ..*self }, count))
            .into_iter()
            .filter(|&(_, count)| count > 0)
    }

    /// The scratch that is enough for every rank.
    pub fn scratch_bytes(&self) -> usize {
        match self.collective {
            Collective::Allreduce => {
                allreduce::scratch_bytes(self.topology, self.method, self.piece_bytes())
            }
            _ if self.permutes() => self.topology.ranks() * self.piece_bytes(),
            _ => 0,
        }
    }

    /// The rounds of `rank`. Whether a call is in place changes none of its messages, so ranks may
    /// differ in it.
    pub fn rounds(&self, rank: usize, in_place: bool) -> impl Iterator<Item = Round> + use<'a> {
        let Self { topology, collective, method, bytes, piece_bytes } = *self;
        let slots_in = if self.scratch_bytes() > 0 { Buffer::Scratch } else { Buffer::Output };
        (0..bytes).step_by(piece_bytes).flat_map(move |start| {
            let piece = start..start + piece_bytes.min(bytes - start);
            match collective {
                Collective::Allreduce => {
                    Allreduce { topology, rank, in_place, piece }.rounds(method)
                }
                _ => Allgather { topology, rank, in_place, block_bytes: bytes, piece, slots_in }
                    .rounds(method),
            }
        })
    }

    /// Every rank that `rank` may send to or receive from with this method, at any size.
    pub fn peers(&self, rank: usize) -> BTreeSet<usize> {
        // At this size one piece leaves no rank without a part.
        let whole =
            Self { bytes: self.topology.ranks() * GRANULE, piece_bytes: usize::MAX, ..*self };
        let transfers = whole
            .rounds(rank, true)
            .flat_map(|round| round.sends.into_iter().chain(round.receives));
        transfers.map(|transfer| transfer.peer).collect()
    }
}

/// The round in both its forms. The team is all the members of a node.
fn in_node(mates: &Team, exchange: NodeExchange) -> Round {
    let form = if exchange.reduces { allreduce::scatter } else { allreduce::gather };
    let round = form(mates, &exchange.parts, exchange.source);
    Round { in_node: Some(exchange).filter(NodeExchange::suits_a_kernel), ..round }
}
