//! A thread's group of calls. Every call is in one, if only its own, and nothing happens before
//! the outermost ends.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::thread;

use crate::communicator::{Communicator, Gpu};
use crate::error::{Code, Result, require};
use crate::operation::{Kind, Operation};
use crate::{lock, version};

const SORTS_COMMUNICATORS: i32 = 22600;

type Job = Box<dyn FnOnce() -> Result + Send>;

#[derive(Default)]
pub struct Group {
    depth: usize,
    /// A call that fails makes the whole group fail.
    error: Option<Code>,
    blocking: Option<bool>,
    /// Those whose state follows the group's.
    members: Vec<Arc<Communicator>>,
    /// Work on communicators themselves, which runs side by side.
    jobs: Vec<Job>,
    /// In the order in which the communicators first appeared.
    kernels: Vec<(Arc<Communicator>, Vec<Operation>)>,
}

thread_local! {
    // Without a destructor, so that calls from exit handlers still find it.
    static GROUP: ManuallyDrop<RefCell<Group>> = ManuallyDrop::default();
}

fn current<T>(use_it: impl FnOnce(&mut Group) -> T) -> T {
    GROUP.with(|group| use_it(&mut group.borrow_mut()))
}

pub fn start() {
    current(|group| group.depth += 1);
}

/// Leaves one level, and gives the group if that was the outermost.
pub fn leave() -> Result<Option<Group>> {
    current(|group| {
        group.depth = group
            .depth
            .checked_sub(1)
            .ok_or_else(|| Code::InvalidUsage.because("not in a group"))?;
        Ok((group.depth == 0).then(|| std::mem::take(group)))
    })
}

pub fn end() -> Result {
    leave()?.map_or(Ok(()), Group::finish)
}

/// Makes one call a part of the thread's group.
pub fn call(add: impl FnOnce(&mut Group) -> Result) -> Result {
    start();
    let added = current(|group| add(group).inspect_err(|&code| group.error = Some(code)));
    added.and(end())
}

impl Group {
    fn wait_as(&mut self, blocking: bool) -> Result {
        require(
            *self.blocking.get_or_insert(blocking) == blocking,
            "a group mixes blocking and non-blocking communicators",
        )
    }

    pub fn add_job(
        &mut self,
        member: &Arc<Communicator>,
        job: impl FnOnce() -> Result + Send + 'static,
    ) -> Result {
        self.wait_as(member.blocking)?;
        self.members.push(member.clone());
        self.jobs.push(Box::new(job));
        Ok(())
    }

    /// The end of a communicator is waited for, whatever its kind.
    pub fn add_free(&mut self, communicator: Arc<Communicator>) {
        self.blocking = Some(true);
        self.jobs.push(Box::new(move || communicator.free()));
    }

    pub fn add_operation(
        &mut self,
        communicator: Arc<Communicator>,
        operation: Operation,
    ) -> Result {
        self.wait_as(communicator.blocking)?;
        match self.kernels.iter_mut().find(|(known, _)| Arc::ptr_eq(known, &communicator)) {
            Some((_, operations)) => operations.push(operation),
            None => {
                self.members.push(communicator.clone());
                self.kernels.push((communicator, vec![operation]));
            }
        }
        Ok(())
    }

    /// Drops the operations, and says how long the slowest communicator's would have taken. Work on
    /// the communicators themselves is done all the same.
    pub fn simulate(mut self) -> Result<u64> {
        let time = |(communicator, operations): &(Arc<Communicator>, Vec<Operation>)| {
            operations.iter().map(|operation| communicator.estimate_ns(operation)).sum()
        };
        let slowest = std::mem::take(&mut self.kernels).iter().map(time).max().unwrap_or(0);
        self.finish().map(|()| slowest)
    }

    fn finish(self) -> Result {
        if let Some(code) = self.error {
            return Err(code);
        }
        self.kernels.iter().try_for_each(|(communicator, operations)| {
            check_own_messages(communicator, operations)
        })?;
        if self.blocking == Some(true) {
            // NCCL ends by selecting the thread's device again, which is the first if it had none.
            Gpu::current()?;
        }
        if self.blocking != Some(false) {
            return self.run();
        }
        for member in &self.members {
            lock(&member.state).trouble.get_or_insert(Code::InProgress);
        }
        thread::Builder::new().name("softnccl-group".into()).spawn(|| self.run())?;
        Err(Code::InProgress)
    }

    fn run(self) -> Result {
        let running: Vec<_> = self.jobs.into_iter().map(thread::spawn).collect();
        let results: Vec<_> =
            running.into_iter().map(|job| job.join().unwrap_or(Err(Code::Internal))).collect();
        let result = results.into_iter().collect::<Result>().and_then(|()| launch(self.kernels));
        self.members.iter().for_each(|member| member.complete(result));
        result
    }
}

fn launch(mut kernels: Vec<(Arc<Communicator>, Vec<Operation>)>) -> Result {
    if version() >= SORTS_COMMUNICATORS {
        kernels.sort_by_key(|(communicator, _)| communicator.clique());
    }
    let waits: Vec<_> =
        kernels.iter().map(|(communicator, operations)| communicator.connect(operations)).collect();
    waits.into_iter().try_for_each(|wait| wait())?;
    kernels.into_iter().try_for_each(|(communicator, operations)| communicator.launch(operations))
}

fn check_own_messages(communicator: &Communicator, operations: &[Operation]) -> Result {
    let count = |kind| {
        operations.iter().filter(|it| it.kind == kind && it.root == communicator.mesh.rank).count()
    };
    match count(Kind::Send) == count(Kind::Recv) {
        true => Ok(()),
        false => Err(Code::InvalidUsage.because(
            "a rank's sends to itself and receives from itself must pair up in one group",
        )),
    }
}
