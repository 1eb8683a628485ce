//! The program's streams, and what may be running in them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use super::threads::{self, Thread};
use super::{captures, contexts, lock};
use crate::driver::{self, Context, Event, Stream};

/// Names one stream of a context, though every thread's own stream has the same handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamId {
    pub handle: Stream,
    owner: u64,
}

impl StreamId {
    /// `handle` is not null.
    #[inline]
    pub fn new(handle: Stream, thread: &Thread) -> Self {
        Self { handle, owner: if handle == Stream::PER_THREAD { thread.serial() } else { 0 } }
    }
}

#[derive(Clone, Copy)]
pub struct Known {
    pub context: Context,
    pub priority: i32,
    /// It is ordered with the legacy stream.
    pub is_blocking: bool,
}

/// A stream that was destroyed while busy.
#[derive(Clone, Copy)]
struct Orphan {
    context: Context,
    /// `None` if it could not be marked.
    end: Option<Event>,
    was_crowding: bool,
}

struct Streams {
    created: BTreeMap<Stream, Known>,
    orphans: Vec<Orphan>,
    /// Streams that were given a kernel with a block for every SM, and not seen idle since. The
    /// legacy stream stands for the threads' own too, as a query of it covers them.
    crowding: BTreeSet<(Context, Stream)>,
}

static STREAMS: Mutex<Streams> = Mutex::new(Streams {
    created: BTreeMap::new(),
    orphans: Vec::new(),
    crowding: BTreeSet::new(),
});

impl Streams {
    fn get(&self, stream: Stream, current: Context) -> Option<Known> {
        match stream {
            Stream::LEGACY | Stream::PER_THREAD => {
                Some(Known { context: current, priority: 0, is_blocking: true })
            }
            _ => self.created.get(&stream).copied(),
        }
    }

    fn stop_crowding(&mut self, context: Context, stream: Stream) -> bool {
        self.crowding.remove(&(context, stream)).then(doubt_crowding).is_some()
    }
}

pub fn created(stream: Stream, is_blocking: bool) {
    if let (Some(context), Ok(priority)) = (contexts::current(), stream.priority()) {
        lock(&STREAMS).created.insert(stream, Known { context, priority, is_blocking });
    }
}

/// Before the stream is destroyed, while its unfinished work can still be marked.
pub fn forget(stream: Stream) {
    let Some(Known { context, .. }) = lock(&STREAMS).created.remove(&stream) else { return };
    let was_crowding = lock(&STREAMS).stop_crowding(context, stream);
    captures::forget_stream(stream);

    let is_capturing = stream.is_capturing() != Ok(false);
    if is_capturing || stream.is_idle() != Ok(true) {
        bury_orphans(context);
        let mark = || Event::untimed().and_then(|end| end.record(stream).map(|()| end));
        let end = (!is_capturing).then(|| context.while_current(mark).ok()?.ok()).flatten();
        lock(&STREAMS).orphans.push(Orphan { context, end, was_crowding });
    }
}

/// Drops the context's orphans that have finished, and returns whether that was all of them.
fn bury_orphans(context: Context) -> bool {
    let own: Vec<_> = lock(&STREAMS).orphans.extract_if(.., |it| it.context == context).collect();
    let has_ended = |end: Event| end.has_passed() == Ok(true) && end.destroy().is_ok();
    let left: Vec<_> = own.into_iter().filter(|it| !it.end.is_some_and(has_ended)).collect();
    lock(&STREAMS).orphans.extend(&left);
    left.is_empty()
}

pub(super) fn forget_context(context: Context) {
    let mut streams = lock(&STREAMS);
    streams.created.retain(|_, known| known.context != context);
    streams.orphans.retain(|orphan| orphan.context != context);
    streams.crowding.retain(|(owner, _)| *owner != context);
    doubt_crowding();
}

/// `None` for a stream that we did not see created.
pub fn known(stream: Stream, current: Context) -> Option<Known> {
    lock(&STREAMS).get(stream, current)
}

/// The created streams that are ordered with the context's legacy stream.
pub fn blocking(context: Context) -> Vec<Stream> {
    let streams = lock(&STREAMS);
    let is_blocking = |known: &Known| known.context == context && known.is_blocking;
    streams.created.iter().filter(|it| is_blocking(it.1)).map(|it| *it.0).collect()
}

/// Whether nothing is queued in the current context. No other thread may be inside the driver.
pub fn is_context_idle(context: Context) -> driver::Result<bool> {
    // A query of the legacy stream also covers other threads' own streams, which have no handle.
    let mut handles = vec![Stream::LEGACY];
    handles
        .extend(lock(&STREAMS).created.iter().filter(|it| it.1.context == context).map(|it| it.0));
    for stream in handles {
        if !stream.is_idle()? {
            return Ok(false);
        }
    }
    Ok(bury_orphans(context))
}

/// The stream is being given a kernel that may leave no SM empty.
pub fn may_crowd(stream: Stream, thread: &Thread) {
    // The thread's next launch in a default stream goes unnoted, and may be for another context.
    let is_default = stream <= Stream::PER_THREAD;
    let contexts = is_default.then(contexts::current).flatten().map(|_| contexts::all());
    let mut streams = lock(&STREAMS);
    let created = streams.created.get(&stream).map(|known| (known.context, stream));
    streams
        .crowding
        .extend(contexts.into_iter().flatten().map(|it| (it, Stream::LEGACY)).chain(created));
    thread.set_crowding(Some(stream));
}

/// Makes every thread note its next crowding launch again.
pub(super) fn doubt_crowding() {
    threads::all().for_each(|thread| thread.set_crowding(None));
}

/// Whether such a kernel may be running beside work in `stream`. No stream may be destroyed meanwhile.
pub fn is_crowded_beside(stream: Stream, context: Context) -> driver::Result<bool> {
    let others: Vec<Stream> = {
        let streams = lock(&STREAMS);
        let is_blocking = |it| streams.get(it, context).is_some_and(|known| known.is_blocking);
        let is_ordered = |other| {
            let with_legacy = other == Stream::LEGACY || stream == Stream::LEGACY;
            other == stream || with_legacy && is_blocking(other) && is_blocking(stream)
        };
        let own = streams.crowding.iter().filter(|it| it.0 == context);
        own.map(|it| it.1).filter(|&other| !is_ordered(other)).collect()
    };
    for other in others {
        if !other.is_idle()? {
            return Ok(true);
        }
        lock(&STREAMS).stop_crowding(context, other);
    }
    let has_crowding_orphan =
        || lock(&STREAMS).orphans.iter().any(|it| it.context == context && it.was_crowding);
    Ok(has_crowding_orphan() && !bury_orphans(context) && has_crowding_orphan())
}
