//! Whatever ends the program's communicator, or stops its work, does the same to what we run for it.

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use warpshim_common::{ForwardReason, debug};

use super::communicator::{self, Communicator};
use super::{collectives, group};
use crate::driver::nccl::{self, Comm};
use crate::driver::{RawContext, SUCCESS, Status};
use crate::sync::with_thread_builder;
use crate::tuning::collective::USERS_TIMEOUT;

/// The duplicate is flushed when it is destroyed.
pub fn finalize(comm: Comm, forward: impl FnOnce() -> Status) -> Status {
    let (communicator, status) = (communicator::find(comm), forward());
    if let (SUCCESS | nccl::IN_PROGRESS, Ok(communicator)) = (status, communicator) {
        group::afterwards(move || {
            let runner = communicator.runner().filter(|it| it.gate.close_for_good());
            let _ = runner
                .filter(|_| communicator.options.is_blocking)
                .map(|it| it.order.synchronize());
        });
    }
    status
}

/// The program wants the communicator's memory back, so ours goes too, and later calls stay with NCCL.
pub fn suspend(comm: Comm, forward: impl FnOnce() -> Status) -> Status {
    let (communicator, status) = (communicator::find(comm), forward());
    if let (SUCCESS | nccl::IN_PROGRESS, Ok(old)) = (status, communicator) {
        group::afterwards(move || {
            let plain =
                Communicator::forwarding(old.ranks, old.options.clone(), ForwardReason::Ended);
            communicator::register(comm, Communicator { clique: old.clique, ..plain });
            // A graph that has its calls may be replayed after it has been resumed.
            if old.runner().is_some_and(|it| it.order.has_been_captured()) {
                return std::mem::forget(old);
            }
            end(old, || SUCCESS);
        });
    }
    status
}

pub fn destroy(comm: Comm, forward: impl FnOnce() -> Status) -> Status {
    collectives().in_background.cancel(comm);
    match communicator::remove(comm) {
        Some(communicator) => end(communicator, forward),
        None => forward(),
    }
}

/// A duplicate that another thread does not leave in time is never destroyed. The program's call is made
/// whatever became of ours, and its failure comes first.
fn end(communicator: Arc<Communicator>, forward: impl FnOnce() -> Status) -> Status {
    let Some(runner) = communicator.runner() else { return forward() };
    let duplicate = runner.claim();
    let is_unused = runner.gate.await_users(USERS_TIMEOUT);
    let ours = duplicate.filter(|_| is_unused).map_or(Ok(()), Comm::destroy);
    let status = Some(forward()).filter(|&it| it != SUCCESS).unwrap_or(nccl::status_of(ours));
    group::afterwards(move || {
        let has_ended =
            is_unused && communicator.runner().is_some_and(|it| it.order.synchronize().is_ok());
        if !has_ended {
            free_later(communicator);
        }
    });
    status
}

/// Its kernels may be queued behind another communicator's, which are just as stuck.
pub fn abort(comm: Comm, forward: impl FnOnce() -> Status) -> Status {
    collectives().in_background.cancel(comm);
    let Some(communicator) = communicator::remove(comm) else { return forward() };
    let status = while_aborting_ours(communicator.clone(), forward);
    group::afterwards(move || free_later(communicator));
    status
}

/// For a set-up whose end the program has not waited for. `child` is a handle that it never got.
pub fn abandon(communicator: Option<Communicator>, child: Option<Comm>) {
    let abort_child = || nccl::status_of(child.map_or(Ok(()), Comm::abort));
    match communicator.map(Arc::new) {
        Some(communicator) => {
            while_aborting_ours(communicator.clone(), abort_child);
            free_later(communicator);
        }
        None => _ = abort_child(),
    }
}

/// For a call that stops the communicator's work, and leaves its handle valid.
pub fn interrupt(comm: Comm, forward: impl FnOnce() -> Status) -> Status {
    match communicator::find(comm) {
        Ok(communicator) => while_aborting_ours(communicator, forward),
        Err(_) => forward(),
    }
}

/// Each abort waits for its communicator's kernels, which may be queued behind the other's stuck
/// ones. So both must begin before either ends.
fn while_aborting_ours(
    communicator: Arc<Communicator>,
    forward: impl FnOnce() -> Status,
) -> Status {
    let Some(runner) = communicator.runner() else { return forward() };
    runner.links.iter().for_each(|it| it.watch.abort());
    let (Some(duplicate), context) = (runner.claim(), runner.order.context()) else {
        return forward();
    };
    let await_users =
        move |timeout| communicator.runner().is_none_or(|it| it.gate.await_users(timeout));
    let abort = {
        let await_users = await_users.clone();
        // In a group, NCCL releases whoever is blocked in it at once, and frees only at the end.
        let calls = move || (duplicate.abort(), await_users(Duration::MAX)).0;
        move || {
            _ = nccl::group(calls).inspect_err(|cause| debug!("cannot abort a duplicate: {cause}"))
        }
    };
    let Ok(helper) = spawn_abort(context, abort.clone()) else {
        abort();
        return forward();
    };
    let status = forward();
    // A user may be blocked on another rank, which the program aborts next. The helper outwaits it.
    group::afterwards(move || _ = await_users(USERS_TIMEOUT).then(|| helper.join()));
    status
}

/// Runs an abort on a thread of its own. NCCL selects a thread's device again after each call, so
/// without `context` it would make a new one on the first GPU.
pub fn spawn_abort(
    context: RawContext,
    abort: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    with_thread_builder("warpshim-abort", |it| it.spawn(move || _ = context.while_current(abort)))
}

fn free_later(communicator: Arc<Communicator>) {
    collectives().unfreed.lock().push(communicator);
}

/// Frees the memory of ended communicators whose work has ended too.
pub fn free_ended() {
    // A call that the end has overtaken may still use its communicator.
    let is_unused = |communicator: &mut Arc<Communicator>| {
        Arc::get_mut(communicator).is_some_and(|it| it.runner().is_none_or(|it| it.order.is_idle()))
    };
    let unfreed = std::mem::take(&mut *collectives().unfreed.lock());
    let kept = Vec::from_iter(
        unfreed.into_iter().filter_map(|mut it| (!is_unused(&mut it)).then_some(it)),
    );
    collectives().unfreed.lock().extend(kept);
}

#[cfg(test)]
mod tests {
    use warpshim_plan::{Algorithm, Method, Topology};

    use super::*;
    use crate::collective::communicator::{MethodChoice, Replacement};
    use crate::collective::duplicate::DuplicateRoom;
    use crate::collective::order::CallOrder;
    use crate::collective::runner::CollectiveRunner;
    use crate::driver::fake;
    use crate::state::testing::thread_in_new_process;

    fn registered(comm: Comm) -> Arc<Communicator> {
        let thread = thread_in_new_process();
        fake::make_current(RawContext(comm.0));
        let latest = thread.context().unwrap().marker().unwrap();
        let mut runner = CollectiveRunner::new(0, Default::default(), CallOrder::new(latest, true));
        runner.duplicate = DuplicateRoom::on(0).map(|it| it.fill(Comm(comm.0 + 1)));
        let replacement = Ok(Replacement {
            runner,
            topology: Topology::new([0, 1]),
            methods: MethodChoice::Forced(Method::new(Algorithm::Ring, None)),
        });
        let plain = Communicator::forwarding(2, Default::default(), ForwardReason::Ended);
        communicator::register(comm, Communicator { replacement, ..plain });
        communicator::find(comm).unwrap()
    }

    #[test]
    fn a_duplicate_is_destroyed_only_if_no_thread_is_using_it() {
        // There is no NCCL here, so an attempt to destroy the duplicate shows as an error.
        registered(Comm(0x100));
        assert_eq!(destroy(Comm(0x100), || SUCCESS), nccl::INTERNAL_ERROR);
        assert!(collectives().unfreed.lock().is_empty());

        let communicator = registered(Comm(0x200));
        let user = communicator.runner().unwrap().gate.enter();
        assert_eq!(destroy(Comm(0x200), || SUCCESS), SUCCESS);
        free_ended();
        assert_eq!(collectives().unfreed.lock().len(), 1);
        drop(user);
        communicator.runner().unwrap().order.synchronize().unwrap();
        drop(communicator);
        free_ended();
        assert!(collectives().unfreed.lock().is_empty());
    }
}
