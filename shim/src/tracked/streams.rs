//! The program's streams and open captures.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::threads::Thread;
use super::{contexts, lock};
use crate::driver::{self, Context, SUCCESS, Status, Stream};

/// Names one stream of a context, though every thread's own stream has the same handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

struct Streams {
    contexts: BTreeMap<Stream, Context>,
    /// The stream on which each open capture began.
    captures: Vec<(StreamId, Context)>,
    /// For a context where a destroyed stream may still be running: the number of the last such.
    orphans: BTreeMap<Context, u64>,
    orphans_ever: u64,
}

static STREAMS: Mutex<Streams> = Mutex::new(Streams {
    contexts: BTreeMap::new(),
    captures: Vec::new(),
    orphans: BTreeMap::new(),
    orphans_ever: 0,
});

/// Changed only from inside a call, so a census orders it.
static IS_CAPTURING: AtomicBool = AtomicBool::new(false);

fn change<T>(change: impl FnOnce(&mut Streams) -> T) -> T {
    let mut streams = lock(&STREAMS);
    let result = change(&mut streams);
    IS_CAPTURING.store(!streams.captures.is_empty(), Relaxed);
    result
}

pub fn created(stream: Stream) {
    if let Some(context) = contexts::current() {
        lock(&STREAMS).contexts.insert(stream, context);
    }
}

/// Before the stream is destroyed, while it can still be asked for unfinished work.
pub fn forget(stream: Stream) {
    let Some(context) = lock(&STREAMS).contexts.remove(&stream) else { return };
    let is_idle = stream.is_capturing() == Ok(false) && stream.is_idle() == Ok(true);
    change(|streams| {
        streams.captures.retain(|(origin, _)| origin.handle != stream);
        if !is_idle {
            streams.orphans_ever += 1;
            streams.orphans.insert(context, streams.orphans_ever);
        }
    });
}

pub(super) fn forget_context(context: Context) {
    change(|streams| {
        streams.contexts.retain(|_, owner| *owner != context);
        streams.captures.retain(|(_, owner)| *owner != context);
        streams.orphans.remove(&context);
    });
}

/// `None` for a stream that we did not see created.
pub fn context_of(stream: Stream, current: Context) -> Option<Context> {
    match stream {
        Stream::LEGACY | Stream::PER_THREAD => Some(current),
        _ => lock(&STREAMS).contexts.get(&stream).copied(),
    }
}

pub fn capture_began(origin: StreamId) {
    let context = contexts::current().and_then(|current| context_of(origin.handle, current));
    change(|streams| streams.captures.push((origin, context.unwrap_or(Context::NONE))));
}

/// A call to end a capture can fail and end it all the same, so the driver is asked.
pub fn capture_may_have_ended(origin: StreamId) {
    let position = |streams: &Streams| streams.captures.iter().position(|(it, _)| *it == origin);
    if position(&lock(&STREAMS)).is_some() && origin.handle.is_capturing() == Ok(false) {
        change(|streams| position(streams).map(|index| streams.captures.swap_remove(index)));
    }
}

#[inline]
pub fn is_any_capturing() -> bool {
    IS_CAPTURING.load(Relaxed)
}

/// Runs a wait for the whole context. If that succeeds, streams destroyed before it have finished.
pub fn draining(context: Context, wait: impl FnOnce() -> Status) -> Status {
    let before = lock(&STREAMS).orphans.get(&context).copied();
    let status = wait();
    if status == SUCCESS && before.is_some() {
        lock(&STREAMS).orphans.retain(|it, last| *it != context || Some(*last) != before);
    }
    status
}

/// Whether nothing is queued in the current context. No other thread may be inside the driver.
pub fn is_context_idle(context: Context) -> driver::Result<bool> {
    // A query of the legacy stream also covers other threads' own streams, which have no handle.
    let mut handles = vec![Stream::LEGACY];
    {
        let streams = lock(&STREAMS);
        if streams.orphans.contains_key(&context) {
            return Ok(false);
        }
        let own = streams.contexts.iter().filter(|(_, owner)| **owner == context);
        handles.extend(own.map(|(stream, _)| *stream));
    }
    handles.into_iter().try_fold(true, |is_idle, stream| Ok(is_idle && stream.is_idle()?))
}
