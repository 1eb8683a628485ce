//! Carries out the calls of a group, or a single one.

use std::sync::Arc;

use warpshim_common::{ForwardReason, error};
use warpshim_plan::{Method, Schedule};

use super::call::{CollectiveRequest, NcclCall};
use super::communicator::Communicator;
use super::order::{CallOrder, Destination};
use super::positions::{self, GroupMember};
use super::runner::{self, ENDED, LocalRank};
use crate::dispatch::queue::drain_context;
use crate::driver::nccl::{self, Comm, RedOp};
use crate::driver::{Library, Result, Status};
use crate::state::Thread;
use crate::state::trace::{self, Topic};

/// A call that we queue ourselves, at once or at the end of its group.
pub struct DeferredCall {
    pub communicator: Arc<Communicator>,
    pub choice: std::result::Result<(CollectiveRequest, Method), ForwardReason>,
    call: NcclCall,
    to: Destination,
}

impl DeferredCall {
    /// Fails for a call that must reach NCCL at once.
    pub fn new(
        communicator: Arc<Communicator>,
        call: NcclCall,
    ) -> std::result::Result<Self, ForwardReason> {
        if call.may_be_invalid(communicator.ranks) {
            return Err(ForwardReason::Invalid);
        }
        if communicator.ranks == 1 {
            return Err(ForwardReason::OneRank);
        }
        let to = match communicator.open_runner() {
            Some(runner) => {
                runner.order.destination(call.stream).or(Err(ForwardReason::Invalid))?
            }
            None => Destination { stream: call.stream, capture: None },
        };
        let choice = call
            .request(communicator.ranks)
            .and_then(|request| Ok((request, communicator.choose(request)?)));
        Ok(Self { communicator, choice, call, to })
    }

    pub fn uses(&self, operation: RedOp, comm: Comm) -> bool {
        self.call.comm == comm && self.call.operation() == Some(operation)
    }

    pub fn forward(&self) -> Result<()> {
        if self.communicator.handle_gate.is_open() { self.call.forward() } else { Err(ENDED) }
    }

    fn as_member(&self) -> GroupMember<Comm> {
        GroupMember {
            clique: self.communicator.clique,
            handle: self.call.comm,
            is_replaced: self.choice.is_ok(),
            is_point_to_point: self.call.is_made_of_sends(),
            is_blocking: self.communicator.options.is_blocking,
        }
    }
}

pub fn replay(calls: &[DeferredCall]) -> Status {
    let ranks = destinations(calls.iter());
    // Our own calls of the driver do not drain the queue, as NCCL's do.
    if ranks.iter().any(|(order, _)| drain_context(Thread::current(), order.context()).is_some()) {
        return nccl::UNHANDLED_CUDA_ERROR;
    }
    // NCCL refuses a rank's group whose streams are not all in one capture, or in none.
    if ranks.iter().any(|(_, all)| all.iter().any(|it| it.capture != all[0].capture)) {
        return nccl::status_of(nccl::group(|| calls.iter().try_for_each(DeferredCall::forward)));
    }
    let result = queue(calls, &ranks);
    match result {
        Err(cause) if cause.api.library() == Library::Cuda => {
            error!("a collective failed: {cause}")
        }
        Err(cause) if cause.status == nccl::IN_PROGRESS => {
            ranks.into_iter().for_each(|(order, all)| order.finish_later(all));
        }
        _ => {}
    }
    nccl::status_of(result)
}

/// The streams that each rank uses, each once.
fn destinations<'a>(
    calls: impl Iterator<Item = &'a DeferredCall>,
) -> Vec<(&'a CallOrder, Vec<Destination>)> {
    let mut ranks: Vec<(&CallOrder, Vec<_>)> = Vec::new();
    for (order, to) in calls.filter_map(|it| Some((&it.communicator.open_runner()?.order, it.to))) {
        match ranks.iter_mut().find(|it| std::ptr::eq(it.0, order)) {
            Some((_, all)) => all.extend(Some(to).filter(|it| !all.contains(it))),
            None => ranks.push((order, vec![to])),
        }
    }
    ranks
}

/// NCCL starts a rank's part of a group after the work in all its streams, and holds them all back
/// until the end.
fn queue(calls: &[DeferredCall], ranks: &[(&CallOrder, Vec<Destination>)]) -> Result<()> {
    let mut tied = ranks.iter().filter(|(_, all)| all.len() > 1);
    tied.clone().try_for_each(|(order, all)| order.join(all))?;
    let members = Vec::from_iter(calls.iter().map(DeferredCall::as_member));
    for batch in positions::batches(&members, nccl::version() >= nccl::SORTS_COMMUNICATORS) {
        let all = batch.iter().map(|&number| &calls[number]);
        if members[batch[0]].is_replaced { replace(all) } else { forward(all) }?;
    }
    tied.try_for_each(|(order, all)| all.iter().try_for_each(|&it| order.follow(it)))
}

/// NCCL runs a communicator's work in order whatever the streams, and cannot know that ours belongs in that
/// order. It ties a rank's streams together, so one of them stands for all.
fn forward<'a>(mut batch: impl Iterator<Item = &'a DeferredCall> + Clone) -> Result<()> {
    let ranks = destinations(batch.clone());
    ranks.iter().try_for_each(|(order, all)| order.follow(all[0]))?;
    nccl::group(|| {
        batch.try_for_each(|deferred| {
            deferred.choice.err().inspect(|&reason| deferred.call.count_forwarded(reason));
            deferred.forward()
        })
    })?;
    ranks.iter().try_for_each(|(order, all)| order.mark(all[0]))
}

fn replace<'a>(batch: impl Iterator<Item = &'a DeferredCall>) -> Result<()> {
    let (mut scheduled, mut spans) = (Vec::new(), Vec::new());
    for DeferredCall { communicator, choice, call, to } in batch {
        let (Ok((request, method)), Ok(replacement)) = (*choice, &communicator.replacement) else {
            unreachable!("a method is chosen only where there is a replacement");
        };
        let CollectiveRequest { collective, bytes, arithmetic } = request;
        let runner = communicator.open_runner().ok_or(ENDED)?;
        Thread::current().counters.replaced(method.algorithm).count();
        if trace::is_on() {
            let name = format!("{collective} {method}");
            let mut span = trace::span(Topic::Collectives, runner.rank as u32, name);
            span.measure("bytes", bytes as u64);
            spans.push(span);
        }
        match Schedule::new(&replacement.topology, collective, method, bytes) {
            Some(schedule) => {
                scheduled.push(
                    LocalRank::new(runner, *to, call.buffers, arithmetic).with_rounds(&schedule),
                );
            }
            None => runner.run_direct(request, call.buffers, *to)?,
        }
    }
    runner::run(&mut scheduled)
}
