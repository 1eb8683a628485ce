//! The program's communicators, with what their ranks agreed.

use std::sync::Arc;

use warpshim_common::ForwardReason;
use warpshim_kernels::collective::Operation;
use warpshim_plan::{Method, MethodTable, Topology};

use super::call::CollectiveRequest;
use super::collectives;
use super::runner::CollectiveRunner;
use crate::driver::nccl::{self, Comm, CommOptions};
use crate::driver::{SUCCESS, Status, USUAL_HARDWARE_QUEUES, hardware_queues};
use crate::sync::Gate;

/// One rank's communicator.
pub struct Communicator {
    pub ranks: usize,
    /// The same at all its ranks, and at no other communicator's.
    pub clique: u64,
    pub options: CommOptions,
    /// An error is the reason for which every call is forwarded.
    pub replacement: Result<Replacement, ForwardReason>,
    /// What a set-up in the background had to tell the program.
    pub failure: Status,
    /// Closed once the program's handle is no longer valid.
    pub handle_gate: Gate,
}

pub struct Replacement {
    pub runner: CollectiveRunner,
    pub topology: Topology,
    pub methods: MethodChoice,
}

pub enum MethodChoice {
    Forced(Method),
    Measured(MethodTable),
}

impl Communicator {
    pub fn forwarding(ranks: usize, options: CommOptions, reason: ForwardReason) -> Self {
        let (replacement, handle_gate) = (Err(reason), Gate::default());
        Self { ranks, clique: 0, options, replacement, failure: SUCCESS, handle_gate }
    }

    pub fn runner(&self) -> Option<&CollectiveRunner> {
        self.replacement.as_ref().ok().map(|it| &it.runner)
    }

    /// The runner, while it still takes work.
    pub fn open_runner(&self) -> Option<&CollectiveRunner> {
        self.runner().filter(|it| it.gate.is_open())
    }

    pub fn choose(&self, request: CollectiveRequest) -> Result<Method, ForwardReason> {
        let CollectiveRequest { collective, bytes, arithmetic } = request;
        let method = match &self.replacement.as_ref().map_err(|&reason| reason)?.methods {
            _ if self.open_runner().is_none() => Err(ForwardReason::Ended),
            &MethodChoice::Forced(method) if method.serves(collective) => Ok(method),
            MethodChoice::Forced(_) => Err(ForwardReason::Algorithm),
            MethodChoice::Measured(table) => {
                table.choose(collective, bytes).ok_or(ForwardReason::NoGain)
            }
        }?;
        let averages = arithmetic.is_some_and(|(_, operation)| operation == Operation::Average);
        if averages && method != Method::DIRECT {
            Err(ForwardReason::Operation)
        } else {
            Ok(method)
        }
    }
}

pub fn register(comm: Comm, communicator: Communicator) {
    // One that ended unseen is dropped outside the lock, since dropping its marker takes another.
    let _old = collectives().communicators.lock().insert(comm, Arc::new(communicator));
}

pub fn all() -> Vec<Arc<Communicator>> {
    collectives().communicators.lock().values().cloned().collect()
}

pub fn find(comm: Comm) -> Result<Arc<Communicator>, ForwardReason> {
    let known = collectives().communicators.lock().get(&comm).cloned();
    known.ok_or_else(|| match check_release(false) {
        _ if comm == Comm::NONE => ForwardReason::Invalid,
        Err(reason) => reason,
        Ok(()) => ForwardReason::Grown,
    })
}

/// Whether this release of NCCL, and the driver, are known to behave as the replacement of calls assumes.
pub fn check_release(is_blocking: bool) -> Result<(), ForwardReason> {
    match nccl::version() {
        ..nccl::OLDEST_ACCEPTED => Err(ForwardReason::OldNccl),
        nccl::FIRST_UNREAD.. => Err(ForwardReason::NewNccl),
        ..nccl::GROUPS_HAVE_OWN_JOBS if !is_blocking => Err(ForwardReason::NonBlocking),
        _ if !is_blocking && has_few_work_queues() => Err(ForwardReason::NonBlocking),
        _ => Ok(()),
    }
}

/// Streams that share a queue hold each other up, and a set-up in the background meets the program's collectives in
/// another order at each rank.
fn has_few_work_queues() -> bool {
    hardware_queues() < USUAL_HARDWARE_QUEUES
}

/// Must precede NCCL's freeing of the handle, which another thread may be given at once.
pub fn remove(comm: Comm) -> Option<Arc<Communicator>> {
    collectives()
        .communicators
        .lock()
        .remove(&comm)
        .inspect(|it| _ = it.handle_gate.close_for_good())
}
