//! Keeps other threads' work from getting between the parts of one operation.
//!
//! The slicing thread lists its stream, raises a flag, and waits for the calls in progress to end. Later
//! calls see the flag once they have entered the safepoint, as for any other.

use std::sync::Arc;
use std::time::Duration;

use warpshim_common::{SealReason, UnslicedReason};

use super::Slicing;
use crate::driver::{RawContext, RawStream};
use crate::state::{Context, Flag, Raised, Safepoint, StreamId, Thread};
use crate::sync::{Mutex, poll_until};
use crate::tuning::sliced::CALLS_TIMEOUT;

#[derive(Default)]
struct SlicedStreams(Mutex<Vec<SlicedStream>>);

#[derive(Clone)]
struct SlicedStream {
    thread: u64,
    context: Arc<Context>,
    stream: StreamId,
}

/// While it lives, no other thread gives work to the stream, or to one that is ordered with it.
#[must_use]
pub struct Exclusion<'a> {
    thread: &'a Thread,
    _flag: Raised,
}

impl Slicing<'_> {
    pub(super) fn exclude_others(&self) -> Result<Exclusion<'_>, UnslicedReason> {
        let Self { thread, ref context, stream, .. } = *self;
        let own = SlicedStream { thread: thread.serial, context: context.clone(), stream };
        let mut listed = thread.process.part::<SlicedStreams>().0.lock();
        if listed
            .iter()
            .any(|it| it.context.handle == context.handle && context.are_ordered(it.stream, stream))
        {
            return Err(UnslicedReason::Busy);
        }
        listed.push(own);
        drop(listed);
        let exclusion = Exclusion { thread, _flag: thread.process.raise(Flag::Slices) };
        let is_alone = context.safepoint.await_queueing_calls(thread, CALLS_TIMEOUT);
        is_alone.then_some(exclusion).ok_or(UnslicedReason::Busy)
    }
}

impl Drop for Exclusion<'_> {
    fn drop(&mut self) {
        self.thread
            .process
            .part::<SlicedStreams>()
            .0
            .lock()
            .retain(|it| it.thread != self.thread.serial);
    }
}

/// For a call that may give work to `stream`, or with `None` to any of the safepoint's contexts. It counts
/// only once the thread has entered that.
#[inline]
pub fn await_slices(thread: &Thread, safepoint: Safepoint, stream: Option<RawStream>) {
    if thread.process.has(Flag::Slices) {
        await_others(thread, safepoint, stream);
    }
}

#[cold]
fn await_others(thread: &Thread, safepoint: Safepoint, stream: Option<RawStream>) {
    let is_ordered = |SlicedStream { context, stream: sliced, .. }: &SlicedStream| {
        stream.map(|it| StreamId::new(it, thread)).is_none_or(|own| {
            let is_there =
                !own.handle.is_default() || RawContext::current() == Some(context.handle);
            is_there && context.are_ordered(own, *sliced)
        })
    };
    let is_clear = || {
        let listed = thread.process.part::<SlicedStreams>().0.lock().clone();
        !listed
            .iter()
            .any(|it| it.thread != thread.serial && safepoint.covers(&it.context) && is_ordered(it))
    };
    while !is_clear() {
        thread.outside(SealReason::Launch, || poll_until(Duration::MAX, is_clear));
    }
}
