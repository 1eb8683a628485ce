//! One rank's way from a new communicator to a registered one.

use std::mem;

use warpshim_common::{Algorithm, CollectiveMode, ForwardReason, info, settings, warn};
use warpshim_plan::{Method, Topology};

use super::peer_info::{self, PeerInfo};
use super::stream::{NewHandle, SetupStream};
use super::{auto, links, schedules};
use crate::collective::communicator::{Communicator, MethodChoice, Replacement};
use crate::collective::device::CollectiveKernels;
use crate::collective::nesting;
use crate::collective::order::CallOrder;
use crate::collective::runner::CollectiveRunner;
use crate::collective::teardown::spawn_abort;
use crate::driver::nccl::{self, Comm};
use crate::driver::{Error, Result};
use crate::state::Thread;
use crate::sync::Pass;

/// The most that a rank gives to one gather.
const GATHERED_BYTES: usize = 128;

type Agreement = std::result::Result<(Topology, MethodChoice), ForwardReason>;

struct NewRank {
    stream: SetupStream,
    clique: u64,
    /// `None` if the kernels could not be loaded.
    runner: Option<CollectiveRunner>,
}

/// Comes to the same answer as every other rank, and drops `waiting` once they have all shown up. The thread is
/// outside the safepoint. With the communicator comes what the program must be told.
pub fn set_up(program: NewHandle, waiting: Option<Pass>) -> (Communicator, Result<()>) {
    let forwarding =
        |ranks, reason| Communicator::forwarding(ranks, program.options.clone(), reason);
    let outcome = || {
        if program.call(Comm::ranks)? == 1 {
            return Ok((forwarding(1, ForwardReason::OneRank), Ok(())));
        }
        let device = program.call(Comm::device)?;
        if !device.can_map() {
            warn!("a communicator keeps NCCL's own collectives: its GPU cannot map memory");
            return Ok((forwarding(program.call(Comm::ranks)?, ForwardReason::Unprepared), Ok(())));
        }
        let context = device.primary_context_in_use()?;
        context.while_current(|| {
            let mut rank =
                NewRank::new(SetupStream::new(program.clone(), context, GATHERED_BYTES)?);
            // It goes through no stream, so a rank without the shim cannot take it for a collective.
            let met = program.complete(Comm::meet);
            drop(waiting);
            let agreement = met.and_then(|()| nesting::inside(|| rank.agree()));
            Ok(rank.finish(agreement))
        })?
    };
    outcome().unwrap_or_else(|cause: Error| {
        let plain = forwarding(0, ForwardReason::Unprepared);
        (Communicator { failure: nccl::status_of(Err(cause)), ..plain }, Err(cause))
    })
}

impl NewRank {
    /// The stream's context is current.
    fn new(stream: SetupStream) -> Self {
        let runner = || {
            let context = Thread::current().context().ok_or("its context is not known")?;
            let kernels = CollectiveKernels::of(&context)?;
            // A marker that has not been recorded may still stand for another stream's work.
            let latest = context.mark(stream.handle).map_err(|cause| cause.to_string())?;
            let order = CallOrder::new(latest, stream.program.options.orders_graphs);
            Ok(CollectiveRunner::new(stream.rank, kernels, order))
        };
        let runner = runner()
            .map_err(|why: String| warn!("a communicator keeps NCCL's own collectives: {why}"))
            .ok();
        Self { stream, clique: 0, runner }
    }

    fn agree(&mut self) -> Result<Agreement> {
        let stream = &mut self.stream;
        let own =
            PeerInfo::new(stream.device, self.runner.is_some(), stream.program.options.is_blocking);
        let infos = stream.gather(own)?;
        self.clique = infos[0].nonce;
        peer_info::compare(&infos, stream.rank)?;
        // The order of a group's calls depends on it.
        if infos.iter().any(|it| it.is_blocking != own.is_blocking) {
            return Ok(Err(ForwardReason::NonBlocking));
        }
        let Some(runner) =
            self.runner.as_mut().filter(|_| infos.iter().all(PeerInfo::has_resources))
        else {
            return Ok(Err(ForwardReason::Unprepared));
        };
        let topology = Topology::new(infos.iter().map(PeerInfo::node));
        let methods = match settings().collectives {
            CollectiveMode::Forced { algorithm, radix } => {
                let method = Method::new(algorithm, radix.map(|radix| radix as usize));
                force(stream, runner, &topology, method)?.map(|()| MethodChoice::Forced(method))
            }
            _ => auto::choose(stream, runner, &topology)?.map(MethodChoice::Measured),
        };
        Ok(methods.map(|methods| (topology, methods)))
    }

    /// There is a communicator after a failure too, since the program still has to destroy it.
    fn finish(self, outcome: Result<Agreement>) -> (Communicator, Result<()>) {
        let Self { stream, clique, runner } = self;
        let (agreement, result) = match outcome {
            Ok(agreement) => (agreement, Ok(())),
            Err(cause @ peer_info::DISAGREEMENT) => (Err(ForwardReason::Disagreement), Err(cause)),
            Err(cause) => (Err(ForwardReason::Unprepared), Err(cause)),
        };
        let replacement = match (agreement, runner) {
            (Ok((topology, methods)), Some(runner)) => {
                Ok(Replacement { runner, topology, methods })
            }
            (agreement, runner) => {
                runner.into_iter().for_each(|it| discard(it, &stream));
                Err(agreement.err().unwrap_or(ForwardReason::Unprepared))
            }
        };
        if let (0, Err(reason)) = (stream.rank, &replacement) {
            let (ranks, why) = (stream.ranks, reason.meaning());
            info!("a communicator of {ranks} ranks keeps NCCL's own collectives: {why}");
        }
        let plain = Communicator::forwarding(
            stream.ranks,
            stream.program.options.clone(),
            ForwardReason::Ended,
        );
        (Communicator { clique, replacement, failure: nccl::status_of(result), ..plain }, result)
    }
}

fn force(
    stream: &SetupStream,
    runner: &mut CollectiveRunner,
    topology: &Topology,
    method: Method,
) -> Result<std::result::Result<(), ForwardReason>> {
    if method == Method::DIRECT {
        // Ranks that pose as several hosts may still reach each other.
        let is_linked = links::connect(stream, runner, &Topology::uniform(1, stream.ranks))?;
        return Ok(is_linked.then_some(()).ok_or(ForwardReason::NoPeerAccess));
    }
    if !schedules::prepare(stream, runner, schedules::needs_scratch(topology, method))? {
        return Ok(Err(ForwardReason::Unprepared));
    }
    if method.algorithm == Algorithm::Hierarchical {
        links::connect(stream, runner, topology)?;
    }
    schedules::connect(stream, runner, topology, method).map(Ok)
}

/// NCCL's frees may wait for the GPU, so another thread ends the duplicate. A stuck kernel keeps its memory.
fn discard(runner: CollectiveRunner, stream: &SetupStream) {
    runner.links.iter().for_each(|it| it.watch.abort());
    let is_stuck = stream.is_stuck();
    if let Some(duplicate) = runner.claim() {
        _ = spawn_abort(stream.context, move || {
            _ = if is_stuck { duplicate.abort() } else { duplicate.destroy() }
        });
    }
    if is_stuck {
        mem::forget(runner);
    }
}
