//! Streams that were given a kernel with a block for every SM, and have not been seen idle since.
//!
//! A block of the master needs an empty SM, where a small kernel would slip in beside such a one.

use std::collections::BTreeSet;
use std::sync::Mutex;

use super::streams::{self, StreamId};
use super::threads::{self, Thread};
use super::{contexts, lock};
use crate::driver::{self, Context, Stream};

static CROWDING: Mutex<BTreeSet<(Context, StreamId)>> = Mutex::new(BTreeSet::new());

/// The thread is giving the stream such a kernel. A null `stream` is the legacy one.
pub fn note(stream: Stream, thread: &Thread) {
    let id = StreamId::new(stream.or_default(false), thread);
    // The thread's next launch in a default stream goes unnoted, and may be for another context.
    let contexts = match id.handle {
        Stream::LEGACY | Stream::PER_THREAD => contexts::current().map(|_| contexts::all()),
        _ => streams::known(stream, Context::NONE).map(|known| vec![known.context]),
    };
    lock(&CROWDING).extend(contexts.into_iter().flatten().map(|context| (context, id)));
    thread.set_crowding(Some(stream));
}

/// Makes every thread note its next crowding launch again.
pub(super) fn doubt() {
    threads::all().for_each(|thread| thread.set_crowding(None));
}

/// Returns whether the stream was crowding.
pub(super) fn forget(context: Context, stream: StreamId) -> bool {
    let was_crowding = lock(&CROWDING).remove(&(context, stream));
    was_crowding.then(doubt).is_some()
}

pub(super) fn forget_context(context: Context) {
    lock(&CROWDING).retain(|(owner, _)| *owner != context);
    doubt();
}

/// Whether such a kernel may be running beside work in `stream`. No stream may be destroyed meanwhile.
pub fn is_beside(stream: StreamId, context: Context, thread: &Thread) -> driver::Result<bool> {
    let noted = Vec::from_iter(lock(&CROWDING).iter().filter(|it| it.0 == context).map(|it| it.1));
    for other in noted.into_iter().filter(|&other| !streams::are_ordered(stream, other, context)) {
        // A query of the legacy stream covers the threads' own streams, which we cannot name.
        let is_nameable = other == StreamId::new(other.handle, thread);
        if !if is_nameable { other.handle } else { Stream::LEGACY }.is_idle()? {
            return Ok(true);
        }
        forget(context, other);
    }
    Ok(streams::has_crowding_orphan(context))
}
