//! Sets a new communicator up: its ranks compare settings, link their memory, and connect or calibrate.
//!
//! Each new rank has a thread of its own, so that no rank waits for one that is queued behind it. None of them
//! makes a call that waits for the program's work, which may be waiting for this call to return.

mod auto;
mod background;
mod calibration;
mod links;
mod peer_info;
mod rank;
mod schedules;
mod stream;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use warpshim_common::{SealReason, error, warn};

pub use background::BackgroundSetups;

use super::runner::ENDED;
use super::{communicator, group, teardown};
use crate::driver::nccl::{self, Comm, CommOptions, Config};
use crate::driver::{Api, Error, Result, SUCCESS, Status};
use crate::state::Thread;
use crate::sync::{Gate, Pass, with_thread_builder};
use crate::tuning::collective::LATE_RANK_WARNING;
use background::Polled;
use stream::NewHandle;

const NO_THREAD: Error = Error { api: Api::ncclCommSplit, status: nccl::INTERNAL_ERROR };

/// A call that makes communicators.
pub struct CommInit {
    /// Where the program wants their handles.
    pub handles: *mut Comm,
    pub count: usize,
    /// Null for the default, or for the parent's.
    pub config: *const Config,
    /// For a split or a shrink.
    pub parent: Option<Comm>,
}

pub struct NewComm {
    handle: CommHandle,
    options: CommOptions,
    /// `None` unless NCCL makes it in the background.
    polled: Option<Polled>,
}

enum CommHandle {
    Known(Comm),
    /// NCCL writes a child's handle only once it is made, and we pass it on once it is set up. A thread of
    /// NCCL's may write it after a set-up was given up, so its place is never freed.
    Later {
        ours: &'static AtomicUsize,
        programs: &'static AtomicUsize,
    },
}

/// Serves a call that makes communicators. `forward` makes it with the given place for their handles.
///
/// # Safety
///
/// `init` has the program's arguments.
pub unsafe fn create(init: CommInit, forward: impl FnOnce(*mut Comm) -> Status) -> Status {
    let Ok(parent) = init.parent.map(communicator::find).transpose() else {
        return forward(init.handles);
    };
    let inherited = parent.as_ref().map(|it| it.options.clone()).filter(|_| init.config.is_null());
    // SAFETY: the program vouches for the configuration.
    let options = || inherited.clone().unwrap_or_else(|| unsafe { CommOptions::read(init.config) });
    if init.handles.is_null() || communicator::check_release(true).is_err() {
        return forward(init.handles);
    }
    let child = parent.as_ref().map(|_| &*Box::leak(Box::new(AtomicUsize::new(0))));
    let status = forward(child.map_or(init.handles, |it| it.as_ptr().cast()));
    // SAFETY: the program keeps the place until it has its handle. NCCL too begins by clearing it.
    let later = child.map(|ours| (ours, unsafe { AtomicUsize::from_ptr(init.handles.cast()) }));
    later.inspect(|(_, programs)| programs.store(0, SeqCst));
    if !matches!(status, SUCCESS | nccl::IN_PROGRESS) {
        return status;
    }

    // NCCL has read its files of settings by now.
    let options = options();
    let is_blocking = parent.as_ref().map_or(&options, |it| &it.options).is_blocking;
    let new_comm = |index| {
        // SAFETY: NCCL has just written it, and the program may not keep the variable.
        let known = || unsafe { *init.handles.add(index) };
        let handle = later.map_or_else(
            || CommHandle::Known(known()),
            |(ours, programs)| CommHandle::Later { ours, programs },
        );
        let polled = (!is_blocking).then(|| Polled::new(init.parent.unwrap_or_else(known)));
        NewComm { handle, options: options.clone(), polled }
    };
    if parent.is_none() && communicator::check_release(is_blocking).is_err() {
        return status;
    }
    match group::set_up_when_made((0..init.count).map(new_comm).collect()) {
        // NCCL never says so of a child.
        nccl::IN_PROGRESS if parent.is_some() => status,
        ours => ours,
    }
}

/// After the end of their group, which NCCL has accepted.
pub fn set_up(new_comms: Vec<NewComm>) -> Status {
    teardown::free_ended();
    if new_comms.iter().all(|it| it.polled.is_none()) {
        return nccl::status_of(
            Thread::current().outside(SealReason::Collective, || set_up_in_parallel(new_comms)),
        );
    }
    let started =
        with_thread_builder("warpshim-setup", |it| it.spawn(|| set_up_in_parallel(new_comms)));
    started.map_or(NO_THREAD.status, |_| nccl::IN_PROGRESS)
}

/// After a group that has failed. The program still gets what NCCL has made.
pub fn give_up(new_comms: Vec<NewComm>) {
    new_comms.iter().for_each(|it| it.handle.pass_on());
}

fn set_up_in_parallel(new_comms: Vec<NewComm>) -> Result<()> {
    // Several may have one parent, which takes one poll at a time.
    let made = Vec::from_iter(new_comms.iter().map(NewComm::await_nccl));
    let meeting = Gate::default();
    thread::scope(|scope| {
        let spawn = |(new_comm, made): (NewComm, _)| {
            let waiting = meeting.enter();
            with_thread_builder("warpshim-rank", |it| {
                it.spawn_scoped(scope, move || new_comm.set_up(made, waiting))
            })
        };
        let started = Vec::from_iter(new_comms.into_iter().zip(made).map(spawn));
        if !meeting.await_users(LATE_RANK_WARNING) {
            warn!(
                "still waiting for the other ranks of a new communicator; every rank needs warpshim, \
                 and the same WARPSHIM_COLLECTIVES"
            );
        }
        let outcome = |thread: thread::ScopedJoinHandle<_>| thread.join().ok();
        started
            .into_iter()
            .map(|it| it.ok().and_then(outcome).unwrap_or(Err(NO_THREAD)))
            .fold(Ok(()), Result::and)
    })
}

impl NewComm {
    fn await_nccl(&self) -> Result<()> {
        let Some(Polled { comm, gate }) = &self.polled else { return Ok(()) };
        let state = || gate.enter().ok_or(ENDED).and_then(|_pass| comm.state());
        nccl::awaiting(state(), state)
    }

    /// If NCCL has failed, the program hears so from NCCL.
    fn set_up(self, made: Result<()>, waiting: Option<Pass>) -> Result<()> {
        let Self { handle, options, polled } = self;
        let (comm, gate) =
            (handle.get(), polled.as_ref().map_or_else(Arc::default, |it| it.gate.clone()));
        let is_served = made.is_ok()
            && comm != Comm::NONE
            && communicator::check_release(options.is_blocking).is_ok();
        let outcome = is_served
            .then(|| rank::set_up(NewHandle { comm, options, gate: gate.clone() }, waiting));
        let (communicator, result) =
            outcome.map_or((None, Ok(())), |(it, result)| (Some(it), result));

        let Some(_pass) = gate.enter() else {
            teardown::abandon(
                communicator,
                Some(comm).filter(|_| is_served && matches!(handle, CommHandle::Later { .. })),
            );
            return Ok(());
        };
        communicator.into_iter().for_each(|it| communicator::register(comm, it));
        handle.pass_on();
        result.inspect_err(|&cause| {
            if cause != peer_info::DISAGREEMENT {
                error!("cannot prepare a communicator for WARPSHIM_COLLECTIVES: {cause}");
            }
        })
    }
}

impl CommHandle {
    fn get(&self) -> Comm {
        match *self {
            Self::Known(comm) => comm,
            Self::Later { ours, .. } => Comm(ours.load(SeqCst)),
        }
    }

    fn pass_on(&self) {
        if let Self::Later { programs, .. } = self {
            programs.store(self.get().0, SeqCst);
        }
    }
}
