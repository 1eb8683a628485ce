//! From a call to a record, on the program's thread.

use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

use super::ContextQueue;
use super::accepted::KnownKernel;
use super::record::{LaunchHeader, QueuedCall};
use super::ring::{Full, Writer};
use crate::driver::{Event, RawStream};
use crate::exec;
use crate::state::addresses::{Access, Location};
use crate::state::{Flag, Op, Source, StreamId, Thread, Transfer, WaitTarget};

impl ContextQueue {
    /// Says whether the operation is queued. The context is current.
    #[inline(always)]
    pub(super) fn push(&self, thread: &Thread, op: &Op) -> bool {
        let (counters, head) = (&thread.counters.queue, || self.ring.cursors.head());
        match *op {
            Op::Launch(launch) => self
                .write_work(thread, |Writer { accepted, end }| {
                    let (payload, stream) = accepted.launch(launch)?;
                    let call = QueuedCall::Launch(LaunchHeader::new(launch, &payload));
                    Some(end.push(call, Some(&payload), |at| *stream = at))
                })
                .inspect(|()| counters.launches.count()),
            Op::Transfer(&transfer) if self.is_sure_of(thread, &transfer) => self
                .write_work(thread, |Writer { accepted, end }| {
                    let stream = accepted.streams.accepted(transfer.stream)?;
                    Some(end.push(QueuedCall::Transfer(transfer), None, |at| *stream = at))
                })
                .inspect(|()| counters.copies.count()),
            Op::Record { stream, event, flags: 0 } if self.context.owns(event) => self
                .write_work(thread, |Writer { accepted, end }| {
                    let in_stream = accepted.streams.accepted(stream)?;
                    let note = |at| (*in_stream, *accepted.events.accept(event, head)) = (at, at);
                    Some(end.push(QueuedCall::Record(stream, event), None, note))
                })
                .inspect(|()| counters.events.count()),
            Op::Wait { stream, event, flags: 0 } if self.context.owns(event) => self
                .write_work(thread, |Writer { accepted, end }| {
                    accepted.events.accepted(event)?;
                    let in_stream = accepted.streams.accepted(stream)?;
                    let note = |at| (*in_stream, accepted.last_wait) = (at, at);
                    Some(end.push(QueuedCall::Wait(stream, event), None, note))
                })
                .inspect(|()| counters.events.count()),
            Op::Graph { stream, graph }
                if thread.process.has(Flag::Outranked)
                    && exec::graphs::may_queue(thread, graph, &self.context) =>
            {
                self.write_work(thread, |Writer { accepted, end }| {
                    let stream = stream.or_default(false);
                    let in_stream = accepted.streams.accepted(stream)?;
                    Some(end.push(QueuedCall::Graph(stream, graph), None, |at| *in_stream = at))
                })
                .inspect(|()| counters.graph_launches.count())
            }
            _ => None,
        }
        .is_some()
    }

    /// Says whether that is queued, behind any use of the event that is.
    pub(super) fn push_destruction(&self, thread: &Thread, event: Event) -> bool {
        let push = |Writer { end, .. }: Writer| {
            let is_due =
                self.control.is_current(self.control.generation()) && !self.ring.cursors.is_empty();
            is_due.then(|| end.push(QueuedCall::Destroy(event), None, |_| {}))
        };
        self.context.owns(event) && self.write(thread, push).is_some()
    }

    #[inline(always)]
    fn write_work(
        &self,
        thread: &Thread,
        push: impl Fn(Writer) -> Option<Result<bool, Full>>,
    ) -> Option<()> {
        self.write(thread, |mut writer| writer.end.claim(thread).then(|| push(writer))?)
    }

    /// If the ring holds another thread's work: the end of all in it that the operation must follow.
    /// `None` also if that is not known.
    pub(super) fn end_before(&self, thread: &Thread, op: &Op) -> Option<u64> {
        let event = match *op {
            Op::Launch(it) => {
                it.arguments.attributes().iter().all(|it| it.event().is_none()).then_some(None)
            }
            Op::Transfer(it) => self.is_sure_of(thread, it).then_some(None),
            Op::Record { event, flags: 0, .. } | Op::Wait { event, flags: 0, .. } => {
                self.context.owns(event).then_some(Some(event))
            }
            _ => None,
        }?;
        let stream = StreamId::new(op.stream().or_default(false), thread);
        self.context.stream(stream.handle)?;
        let of_event = self.with_writer(thread, |Writer { accepted, mut end }| {
            // A wait must get the record that came before it.
            let waits = if matches!(op, Op::Record { .. }) { accepted.last_wait } else { 0 };
            (!end.claim(thread))
                .then(|| event.map_or(0, |it| accepted.events.end_of(it)).max(waits))
        })??;
        let (own, ordered) = self.ends_of(thread, WaitTarget::Stream(stream))?;
        Some(own.max(ordered).max(of_event))
    }

    /// A full ring blocks the caller, as the driver's own queue does.
    #[inline(always)]
    fn write(
        &self,
        thread: &Thread,
        push: impl Fn(Writer) -> Option<Result<bool, Full>>,
    ) -> Option<()> {
        loop {
            match self.with_writer(thread, &push)?? {
                Ok(must_wake) => {
                    must_wake.then(|| self.wake());
                    return Some(());
                }
                Err(Full(head)) => self.run_until(thread, head),
            }
        }
    }

    /// `None` in a signal's handler that has interrupted the thread under the lock, and may be exiting.
    #[inline(always)]
    pub(super) fn with_writer<T>(
        &self,
        thread: &Thread,
        work: impl FnOnce(Writer) -> T,
    ) -> Option<T> {
        (!thread.is_queueing.replace(true)).then_some(())?;
        compiler_fence(SeqCst);
        let (writer, generation) = (self.ring.writer(), self.control.generation());
        if writer.accepted.generation != generation {
            writer.accepted.forget(generation, self.ring.cursors.head());
        }
        let result = work(writer);
        compiler_fence(SeqCst);
        thread.is_queueing.set(false);
        Some(result)
    }

    /// Nothing more is queued until the driver has accepted a call.
    pub(super) fn forget_streams(&self, thread: &Thread) {
        self.with_writer(thread, |it| it.accepted.streams.forget(self.ring.cursors.head()));
    }

    /// Whether the driver would accept it and return at once: each end is this GPU's memory or is pinned.
    fn is_sure_of(&self, thread: &Thread, transfer: &Transfer) -> bool {
        let Ok(mut addresses) = thread.addresses.try_borrow_mut() else { return false };
        let mut is_on_gpu = |operand, access| match addresses.locate_operand(
            self.context.handle,
            operand,
            transfer.bytes,
            access,
        )? {
            Location::Device { is_peer: false, .. } => Some(true),
            Location::Pinned(_) => Some(false),
            _ => None,
        };
        let mut is_plain = || {
            let to_gpu = is_on_gpu(transfer.to, Access::Write)?;
            Some(match transfer.from {
                Source::Memory(from) => is_on_gpu(from, Access::Read)? || to_gpu,
                Source::Pattern { size, .. } => {
                    to_gpu && transfer.to.address().is_multiple_of(size)
                }
            })
        };
        !transfer.is_blocking && transfer.bytes != 0 && is_plain() == Some(true)
    }

    /// After a call that succeeded, in the context and in that generation.
    pub(super) fn accept(&self, thread: &Thread, op: &Op, generation: u64) {
        let (stream, head) = (op.stream().or_default(false), || self.ring.cursors.head());
        if stream == RawStream::PER_THREAD || self.context.stream(stream).is_none() {
            return;
        }
        // The driver is asked without the lock, since it may be busy with another thread's call.
        let is_new =
            |kernel| self.with_writer(thread, |it| it.accepted.knows(kernel)) == Some(false);
        let new_kernel = match op {
            Op::Launch(it) if is_new(it.outline.function) => {
                Some((it.outline.function, KnownKernel::ask(it.outline.function)))
            }
            _ => None,
        };
        self.with_writer(thread, |Writer { accepted, .. }| {
            if accepted.generation != generation
                || !self.control.is_current(generation)
                || self.failure().is_some()
            {
                return;
            }
            accepted.streams.accept(stream, head);
            new_kernel.into_iter().for_each(|(function, it)| accepted.add_kernel(function, it));
            match *op {
                Op::Launch(launch) => accepted.add_launch(launch),
                Op::Record { event, flags: 0, .. } => _ = accepted.events.accept(event, head),
                _ => {}
            }
        });
    }
}
