//! Queues a replaced collective in a stream: one kernel, or the rounds of a schedule.
//!
//! Messages travel over a duplicate of the program's communicator, so they can never be taken for
//! the program's own sends and receives.

use std::sync::Arc;

use warpshim_kernels::collective::{self as device, Element, Operands, Operation};
use warpshim_plan::{Buffer, GRANULE, Round, Schedule, Span, Step, Transfer};

use super::call::CollectiveRequest;
use super::device::CollectiveKernels;
use super::direct::DirectLinks;
use super::duplicate::Duplicate;
use super::order::{CallOrder, Destination};
use crate::driver::nccl::{self, Buffers, Comm, NcclFunc};
use crate::driver::{Api, Error, MappedBlock, Result};
use crate::share::{self, turns::Work};
use crate::sync::{Gate, Pass};

pub type Arithmetic = (Element, Operation);

/// What a call gives if another thread ends its communicator meanwhile.
pub const ENDED: Error = Error { api: Api::ncclCommAbort, status: nccl::INVALID_USAGE };

/// Runs one rank's collectives. It may be dropped only once they have ended.
pub struct CollectiveRunner {
    pub rank: usize,
    pub kernels: Arc<CollectiveKernels>,
    pub order: CallOrder,
    /// To all the ranks, or for schedules to those of the node.
    pub links: Option<DirectLinks>,
    /// Only schedules need these.
    pub duplicate: Option<Duplicate>,
    pub scratch: Option<MappedBlock>,
    /// Closed once it takes no more work.
    pub gate: Gate,
}

impl CollectiveRunner {
    pub fn new(rank: usize, kernels: Arc<CollectiveKernels>, order: CallOrder) -> Self {
        let (links, duplicate, scratch, gate) = Default::default();
        Self { rank, kernels, order, links, duplicate, scratch, gate }
    }

    /// Whether a peer has been lost, or NCCL's own threads have met an error on the duplicate.
    pub fn check(&self) -> Result<()> {
        self.links.iter().try_for_each(|it| it.watch.check())?;
        let Some(_pass) = self.gate.enter() else { return Ok(()) };
        self.duplicate.iter().try_for_each(|it| it.comm.check())
    }

    /// Closes the gate, and gives the duplicate to the one caller that is to end it.
    pub fn claim(&self) -> Option<Comm> {
        self.gate.close_for_good();
        self.duplicate.as_ref()?.claim()
    }

    pub fn run_direct(
        &self,
        request: CollectiveRequest,
        buffers: Buffers,
        to: Destination,
    ) -> Result<()> {
        let _pass = self.gate.enter().ok_or(ENDED)?;
        let links = self.links.as_ref().expect("`direct` is chosen only where there are links");
        links.watch.check()?;
        self.order.context().entered(|| {
            self.order.follow(to)?;
            links.run(request, buffers, to.stream)?;
            self.order.mark(to)
        })?
    }
}

/// One local rank's part in a schedule.
#[derive(Clone, Copy)]
pub struct LocalRank<'a> {
    runner: &'a CollectiveRunner,
    to: Destination,
    input: u64,
    output: u64,
    scratch: u64,
    arithmetic: Option<Arithmetic>,
}

impl<'a> LocalRank<'a> {
    pub fn new(
        runner: &'a CollectiveRunner,
        to: Destination,
        buffers: Buffers,
        arithmetic: Option<Arithmetic>,
    ) -> Self {
        let scratch = runner.scratch.as_ref().map_or(0, MappedBlock::address);
        Self { runner, to, input: buffers.input, output: buffers.output, scratch, arithmetic }
    }

    /// Pairs the rank with its rounds of `schedule`.
    pub fn with_rounds(
        mut self,
        schedule: &Schedule<'a>,
    ) -> (Self, impl Iterator<Item = Round> + use<'a>) {
        let rank = self.runner.rank;
        // Wide accesses need operands that lie alike between multiples of their width.
        let skew = self.output as usize % GRANULE;
        let room = self.runner.scratch.as_ref().map_or(0, |it| it.block.bytes as usize);
        if schedule.scratch_bytes() + skew <= room {
            self.scratch += skew as u64;
        }
        let own_offset =
            schedule.collective().output_bytes(schedule.bytes(), rank + 1) - schedule.bytes();
        (self, schedule.rounds(rank, self.input == self.output + own_offset as u64))
    }

    fn start_of(&self, buffer: Buffer) -> u64 {
        match buffer {
            Buffer::Input => self.input,
            Buffer::Output => self.output,
            Buffer::Scratch => self.scratch,
        }
    }

    fn address(&self, span: Span) -> u64 {
        self.start_of(span.buffer) + span.offset as u64
    }

    fn duplicate(&self) -> Comm {
        self.runner
            .duplicate
            .as_ref()
            .expect("a schedule is chosen only where there is a duplicate")
            .comm
    }

    fn exchange(&self, round: &Round) -> Result<()> {
        let transfer = |func: fn(i32) -> NcclFunc, &Transfer { peer, span }: &Transfer| {
            let buffers = Buffers::bytes_at(self.address(span), span.bytes);
            self.duplicate().issue(func(peer as i32), buffers, self.to.stream)
        };
        round.sends.iter().try_for_each(|it| transfer(NcclFunc::Send, it))?;
        round.receives.iter().try_for_each(|it| transfer(NcclFunc::Recv, it))
    }

    /// Leaves an empty round if one kernel can stand for it.
    fn run_in_node(&self, round: &mut Round) -> Result<()> {
        let (Some(links), Some(exchange)) = (&self.runner.links, &round.in_node) else {
            return Ok(());
        };
        let buffers = [exchange.source, exchange.target()].map(|it| self.start_of(it));
        let launch = || links.exchange(exchange, buffers, self.arithmetic, self.to.stream);
        links.watch.check().and_then(|()| self.runner.order.context().entered(launch)?)?;
        *round = Round::default();
        Ok(())
    }

    fn step(&self, step: &Step) -> Result<()> {
        let (kernels, stream) = (&self.runner.kernels, self.to.stream);
        match step {
            Step::Copy { from, to } => {
                let (to, from, bytes) = (self.address(*to), self.address(*from), to.bytes as u64);
                let work = || Work::copy(Api::cuMemcpyAsync as u64, bytes, false);
                // SAFETY: the buffers are the call's own or the scratch, and the stream orders their use.
                share::in_turn(stream, work, || unsafe { stream.copy(to, from, bytes) })
            }
            Step::Reduce(reduction) => {
                let (element, operation) = self.arithmetic.expect("only an Allreduce reduces");
                let operands = Operands {
                    to: self.address(reduction.to),
                    own: self.address(reduction.own),
                    others: self.scratch,
                    stride: reduction.stride as u64,
                    position: reduction.position as u32,
                    ways: reduction.ways as u32,
                };
                let bytes = reduction.to.bytes as u64;
                kernels.launch(
                    device::ReduceArguments::launch(element, operation, operands, bytes),
                    stream,
                )
            }
            Step::Permute(permutation) => {
                let to =
                    [self.output + permutation.piece.start as u64, permutation.block_bytes as u64];
                let from = [self.scratch, permutation.piece.len() as u64];
                device::PermuteArguments::launches(to, from, &permutation.sources)
                    .try_for_each(|launch| kernels.launch(launch, stream))
            }
        }
    }
}

/// Queues the rounds of all local ranks in step. NCCL may hold a group's end until the peers reach
/// theirs, so a thread that ran one rank ahead of another would wait for itself.
pub fn run<'a, Rounds: Iterator<Item = Round>>(
    ranks: &mut [(LocalRank<'a>, Rounds)],
) -> Result<()> {
    ranks.iter().try_for_each(|(local, _)| local.runner.order.follow(local.to))?;
    let queued = queue_rounds(ranks);
    // The streams are marked after a failure too, since what was queued still uses the scratch.
    queued.and(ranks.iter().try_for_each(|(local, _)| local.runner.order.mark(local.to)))
}

fn queue_rounds<'a>(ranks: &mut [(LocalRank<'a>, impl Iterator<Item = Round>)]) -> Result<()> {
    let mut rounds: Vec<(LocalRank, Round, Pass)> = Vec::with_capacity(ranks.len());
    loop {
        rounds.clear();
        for (local, rest) in &mut *ranks {
            if let Some(mut round) = rest.next() {
                let pass = local.runner.gate.enter().ok_or(ENDED)?;
                local.run_in_node(&mut round)?;
                rounds.push((*local, round, pass));
            }
        }
        if rounds.is_empty() {
            return Ok(());
        }
        let exchanging =
            rounds.iter().filter(|(_, round, _)| round.sends.len() + round.receives.len() > 0);
        if exchanging.clone().next().is_some() {
            let ended = nccl::group(|| {
                exchanging.clone().try_for_each(|(local, round, _)| local.exchange(round))
            });
            // `NCCL_COMM_BLOCKING` can make a duplicate non-blocking.
            nccl::awaiting(ended, || {
                exchanging.clone().try_for_each(|(local, ..)| local.duplicate().state())
            })?;
        }
        for (local, round, _) in rounds.iter().filter(|(_, round, _)| !round.steps.is_empty()) {
            let steps = || round.steps.iter().try_for_each(|step| local.step(step));
            local.runner.order.context().entered(steps)??;
        }
    }
}
