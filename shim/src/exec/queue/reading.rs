//! From records to calls: on the queue's own thread, or on one that needs them made.

use std::cell::OnceCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use warpshim_common::{SealReason, error, info};
use warpshim_ledger::without_cancellation;

use super::ContextQueue;
use super::batches::Batches;
use super::cursors::Reading;
use super::record::QueuedCall;
use super::ring::RingBacklog;
use crate::driver::{self, SUCCESS, Status, UNKNOWN, is_sticky, status_of};
use crate::state::{Flag, Op, Thread};
use crate::sync::{self, poll_until};
use crate::tuning::queue::{IDLE_SPIN, START_TIMEOUT};

impl ContextQueue {
    /// Without its thread a queue takes nothing, since a record must not depend on a later call.
    pub(super) fn start_thread(self: &Arc<Self>) {
        let (queue, process) = (self.clone(), self.context.process);
        let serve = move || {
            let thread = Thread::attach_to(process);
            queue.control.threads.fetch_add(1, Relaxed);
            queue.thread.get_or_init(std::thread::current);
            queue.serve(thread);
            queue.control.threads.fetch_sub(1, Relaxed);
        };
        let queue = self.clone();
        match sync::spawn("warpshim-queue", serve, move || queue.fail(UNKNOWN)) {
            // It cannot start while the caller holds the dynamic linker's lock.
            Ok(()) => _ = poll_until(START_TIMEOUT, || self.thread.get().is_some()),
            Err(cause) => info!("launches are not queued: {cause}"),
        }
    }

    fn serve(&self, thread: &Thread) {
        let (cursors, is_wanted) = (&self.ring.cursors, || !self.is_stopped.load(SeqCst));
        // The context stays current, which spares each record two calls. Only a record that has yet to
        // be run shows that it still exists.
        let current = OnceCell::new();
        let run = |reading: &mut Reading| {
            current.get_or_init(|| {
                self.context.handle.make_current().map_err(|it| self.fail(it.status))
            });
            self.run(thread, reading);
        };
        thread.is_replaying.set(true);
        while is_wanted() {
            if poll_until(IDLE_SPIN, || !cursors.is_empty()) {
                let tail = cursors.tail();
                let run = |reading: &mut Reading| is_wanted().then(|| run(reading)).is_some();
                poll_until(Duration::MAX, || cursors.try_drain(tail, run));
            } else if cursors.may_sleep() {
                std::thread::park();
            }
        }
    }

    pub(super) fn wake(&self) {
        self.thread.get().inspect(|it| it.unpark());
    }

    pub(super) fn stop_thread(&self) {
        self.is_stopped.store(true, SeqCst);
        self.wake();
    }

    /// Returns once the driver has all the calls up to there. The caller makes them, unless another thread is.
    #[cold]
    pub(super) fn run_until(&self, thread: &Thread, target: u64) {
        // The driver may call us from a record, and a signal's handler may interrupt one.
        if self.ring.cursors.head() >= target || thread.is_replaying.get() {
            return;
        }
        thread.counters.queue.drains.count();
        let run = |reading: &mut Reading| {
            let run = || self.run(thread, reading);
            if let Err(cause) = self.context.handle.entered(run) {
                self.fail(cause.status);
                self.run(thread, reading);
            }
            true
        };
        self.as_reader(thread, || self.ring.cursors.try_drain(target, run));
    }

    /// Says whether there were any.
    pub(super) fn forget_graphs(&self, thread: &Thread) -> bool {
        let mut had_any = false;
        let mut forget = |mut reading| had_any = self.ring.read(&mut reading, |it, _| it.forget());
        if !thread.is_replaying.get() {
            self.as_reader(thread, || self.ring.cursors.try_read().map(&mut forget).is_some());
        }
        had_any
    }

    /// Repeats an attempt to read until it succeeds. A record may need to stop the process, so its waiter
    /// must not be inside a call. Nor are the calls those of a library that the thread may be in.
    fn as_reader(&self, thread: &Thread, attempt: impl FnMut() -> bool) {
        let nccl_depth = thread.nccl_depth.replace(0);
        thread.is_replaying.set(true);
        let wait = || without_cancellation(|| poll_until(Duration::MAX, attempt));
        if thread.is_inside() {
            thread.outside(SealReason::OtherCall, wait)
        } else {
            wait()
        };
        thread.is_replaying.set(false);
        thread.nccl_depth.set(nccl_depth);
    }

    /// Takes the head at least one record further, if there is one.
    fn run(&self, thread: &Thread, reading: &mut Reading) {
        let head = self.ring.read(reading, |batches, backlog| {
            let send = AssertUnwindSafe(|| self.send(thread, batches, backlog));
            // After a panic it is not known what the driver has had.
            let sent = self
                .failure()
                .is_none()
                .then(|| panic::catch_unwind(send).map_err(|_| self.fail(UNKNOWN)));
            sent.and_then(Result::ok).flatten().unwrap_or(backlog.tail)
        });
        reading.advance(head);
    }

    /// Gives the end of what it has sent.
    fn send(&self, thread: &Thread, batches: &mut Batches, backlog: RingBacklog) -> Option<u64> {
        // These need to see each launch.
        let is_watched = [Flag::Turns, Flag::Split, Flag::Swap].map(|it| thread.process.has(it));
        if self.control.makes_graphs()
            && !is_watched.contains(&true)
            && let Some(end) = batches.send(thread, &self.context, backlog)
        {
            return Some(end);
        }
        let (record, end) = backlog.records().next()?;
        let replay = |op, call: &dyn Fn() -> driver::Result<()>| {
            self.replay.submit(&op, &|| status_of(call()))
        };
        let status = match *record.call {
            QueuedCall::Launch(header) => record.launch()?.with(&mut batches.pointers, |launch| {
                // SAFETY: these are copies of the program's own parameters.
                let call = || status_of(unsafe { launch.as_call().launch(header.outline.stream) });
                self.replay.submit(&Op::Launch(launch), &call)
            }),
            // SAFETY: the program has asked for this.
            QueuedCall::Transfer(ref it) => replay(Op::Transfer(it), &|| unsafe { it.enqueue() }),
            QueuedCall::Record(stream, event) => {
                replay(Op::Record { stream, event, flags: 0 }, &|| event.record(stream))
            }
            QueuedCall::Wait(stream, event) => {
                replay(Op::Wait { stream, event, flags: 0 }, &|| stream.wait_for(event))
            }
            QueuedCall::Graph(stream, graph) => {
                replay(Op::Graph { stream, graph }, &|| graph.launch(stream))
            }
            QueuedCall::Destroy(event) => self.replay.destroy(event),
        };
        if matches!(record.call, QueuedCall::Launch(_) | QueuedCall::Transfer(_)) {
            thread.counters.queue.replayed.count();
        }
        match status {
            SUCCESS => {}
            // The driver refuses all later work by itself.
            _ if is_sticky(status) => self.control.forget(),
            _ => self.fail(status),
        }
        Some(end)
    }

    /// The program was told that the call had succeeded, so the context is as good as faulted.
    fn fail(&self, status: Status) {
        self.failure.get_or_init(|| {
            // A driver that is being torn down refuses every call.
            if !self.context.process.mode.is_exiting() {
                error!("a queued call failed with CUDA error {status}, which all later work in its context gets too");
            }
            status
        });
        let mut flag = self.failure_flag.lock();
        if !self.context.has_ended() {
            flag.get_or_insert_with(|| self.context.process.raise(Flag::Queue));
        }
        self.control.forget();
    }

    #[inline]
    pub(super) fn failure(&self) -> Option<Status> {
        self.failure.get().copied()
    }
}
