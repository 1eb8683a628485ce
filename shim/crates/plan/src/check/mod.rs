//! Proves a schedule right and free of deadlock, by running it on symbols instead of numbers.
//!
//! Each send must meet a receive of its size in the peer's round of the same number. Then the ranks
//! in the lowest unfinished round can always finish it, even if nothing is buffered: no deadlock.

mod memory;
mod terms;

use std::collections::HashSet;

use thiserror::Error;

use crate::{Buffer, Collective, GRANULE, Round, Schedule, Span, Step, Transfer};
use memory::{Cell, RankMemory};
use terms::TermTable;

#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[error("rank {rank}, round {round}: {flaw}")]
pub struct Failure {
    pub rank: usize,
    /// One past the last round for a flaw in the result.
    pub round: usize,
    pub flaw: Flaw,
}

#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
pub enum Flaw {
    #[error("the ranks differ in their number of rounds")]
    OutOfStep,
    #[error("a transfer with rank {0} meets nothing in this round, so it may wait for ever")]
    Unmatched(usize),
    #[error("rank {0} is not a peer")]
    NoSuchPeer(usize),
    #[error("spans that must have one size differ")]
    SizesDiffer,
    #[error("{0:?} is empty, or lies outside its buffer")]
    OutOfBounds(Span),
    #[error("{0:?} does not start and end on the cuts of its data")]
    Misaligned(Span),
    #[error("{0:?} is read before it is written")]
    Unwritten(Span),
    #[error("the input is written")]
    InputWritten,
    #[error("{0:?} is written while it is in use")]
    Race(Span),
    #[error("a reduction combines different elements")]
    MixedElements,
    #[error("the output is wrong at byte {0}")]
    WrongResult(usize),
    #[error("at byte {0} the order of reduction differs from rank 0's, and so may the bits")]
    DifferentBits(usize),
}

/// Checks a schedule with those ranks in place for which `in_place` holds.
pub fn check(schedule: &Schedule, in_place: impl Fn(usize) -> bool) -> Result<(), Failure> {
    check_rounds(schedule, &in_place, |rank| schedule.rounds(rank, in_place(rank)))
}

/// Checks that the rounds which `rounds_of` gives each rank do what `schedule` should, in its scratch.
pub fn check_rounds<Rounds: IntoIterator<Item = Round>>(
    schedule: &Schedule,
    in_place: impl Fn(usize) -> bool,
    rounds_of: impl Fn(usize) -> Rounds,
) -> Result<(), Failure> {
    let ranks = schedule.topology().ranks();
    let mut run = Run {
        memories: (0..ranks).map(|rank| RankMemory::new(schedule, rank, in_place(rank))).collect(),
        terms: TermTable::new(ranks),
        round: 0,
    };
    let mut remaining: Vec<_> = (0..ranks).map(|rank| rounds_of(rank).into_iter().fuse()).collect();
    loop {
        let rounds: Vec<Option<Round>> = remaining.iter_mut().map(Iterator::next).collect();
        if rounds.iter().all(Option::is_none) {
            return run.check_results(schedule);
        }
        if let Some(rank) = rounds.iter().position(Option::is_none) {
            return Err(run.blame(rank)(Flaw::OutOfStep));
        }
        run.play(&rounds.into_iter().flatten().collect::<Vec<_>>())?;
    }
}

struct Run {
    memories: Vec<RankMemory>,
    terms: TermTable,
    round: usize,
}

impl Run {
    fn blame(&self, rank: usize) -> impl Fn(Flaw) -> Failure + use<> {
        let round = self.round;
        move |flaw| Failure { rank, round, flaw }
    }

    fn play(&mut self, rounds: &[Round]) -> Result<(), Failure> {
        // The sender and its span, for each receiver, in the order of senders.
        let mut arrivals = vec![Vec::new(); rounds.len()];
        for (rank, round) in rounds.iter().enumerate() {
            check_races(round).map_err(self.blame(rank))?;
            for &Transfer { peer, span } in &round.sends {
                let arrivals = arrivals.get_mut(peer).filter(|_| peer != rank);
                arrivals
                    .ok_or(Flaw::NoSuchPeer(peer))
                    .map_err(self.blame(rank))?
                    .push(Transfer { peer: rank, span });
            }
        }
        for (rank, round) in rounds.iter().enumerate() {
            self.deliver(rank, &arrivals[rank], round.receives.clone())?;
        }
        for (rank, round) in rounds.iter().enumerate() {
            round
                .steps
                .iter()
                .try_for_each(|step| self.take(rank, step))
                .map_err(self.blame(rank))?;
        }
        self.round += 1;
        Ok(())
    }

    fn deliver(
        &mut self,
        rank: usize,
        arrivals: &[Transfer],
        mut receives: Vec<Transfer>,
    ) -> Result<(), Failure> {
        receives.sort_by_key(|receive| receive.peer);
        for index in 0..arrivals.len().max(receives.len()) {
            match (arrivals.get(index), receives.get(index)) {
                (Some(sent), Some(receive)) if sent.peer == receive.peer => {
                    let cells = self.memories[sent.peer]
                        .read(sent.span)
                        .map_err(self.blame(sent.peer))?
                        .to_vec();
                    self.memories[rank].write(receive.span, &cells).map_err(self.blame(rank))?;
                }
                (sent, receive) => {
                    let peer = sent
                        .into_iter()
                        .chain(receive)
                        .map(|transfer| transfer.peer)
                        .min()
                        .unwrap_or(rank);
                    return Err(self.blame(rank)(Flaw::Unmatched(peer)));
                }
            }
        }
        Ok(())
    }

    fn take(&mut self, rank: usize, step: &Step) -> Result<(), Flaw> {
        let memory = &mut self.memories[rank];
        match step {
            Step::Copy { from, to } if from.overlaps(*to) => Err(Flaw::Race(*to)),
            Step::Copy { from, to } => {
                let cells = memory.read(*from)?.to_vec();
                memory.write(*to, &cells)
            }
            Step::Reduce(reduction) => {
                let mut operands = (0..reduction.ways).map(|index| reduction.operand(index));
                if operands
                    .clone()
                    .any(|operand| operand != reduction.to && operand.overlaps(reduction.to))
                {
                    return Err(Flaw::Race(reduction.to));
                }
                let mut result = memory.read(operands.next().ok_or(Flaw::SizesDiffer)?)?.to_vec();
                for operand in operands {
                    self.terms.fold(&mut result, memory.read(operand)?)?;
                }
                memory.write(reduction.to, &result)
            }
            Step::Permute(permutation) => permutation
                .moves()
                .try_for_each(|[from, to]| self.take(rank, &Step::Copy { from, to })),
        }
    }

    fn check_results(&self, schedule: &Schedule) -> Result<(), Failure> {
        let first = self.memories[0].output();
        let reductions: HashSet<_> = first.iter().map(|cell| cell.term).collect();
        let complete: HashSet<_> =
            reductions.into_iter().filter(|&term| self.terms.has_each_rank_once(term)).collect();
        let bytes = schedule.bytes();
        for (rank, memory) in self.memories.iter().enumerate() {
            for (index, &cell) in memory.output().iter().enumerate() {
                let flaw = match schedule.collective() {
                    Collective::Allgather => {
                        let (size, offset) = (memory.cell_bytes, index * memory.cell_bytes);
                        if cell == Cell::input(offset / bytes, offset % bytes / size, size) {
                            continue;
                        }
                        Flaw::WrongResult(offset)
                    }
                    _ => {
                        let offset = index * GRANULE;
                        if rank == 0 && !complete.contains(&cell.term)
                            || cell.index as usize != index
                        {
                            Flaw::WrongResult(offset)
                        } else if cell == first[index] {
                            continue;
                        } else if self.terms.has_each_rank_once(cell.term) {
                            Flaw::DifferentBits(offset)
                        } else {
                            Flaw::WrongResult(offset)
                        }
                    }
                };
                return Err(self.blame(rank)(flaw));
            }
        }
        Ok(())
    }
}

/// The transfers of a round run in no order, so a receive may overlap none of the others.
fn check_races(round: &Round) -> Result<(), Flaw> {
    let start = |span: &Span| (span.buffer as u8, span.offset);
    let mut written: Vec<Span> = round.receives.iter().map(|receive| receive.span).collect();
    written.sort_by_key(start);
    if let Some(pair) = written.windows(2).find(|pair| pair[0].overlaps(pair[1])) {
        return Err(Flaw::Race(pair[1]));
    }
    for send in round.sends.iter().filter(|send| send.span.buffer != Buffer::Input) {
        let next = written.partition_point(|span| start(span) < start(&send.span));
        if let Some(span) =
            written[next.saturating_sub(1)..].iter().take(2).find(|span| span.overlaps(send.span))
        {
            return Err(Flaw::Race(*span));
        }
    }
    Ok(())
}
