//! Streams that were given kernels of many blocks, and have not been seen idle since.
//!
//! A block of the master needs an empty SM. Where such kernels have a block for every SM between
//! them, a small kernel would slip in beside them, and a copy would need no SM at all.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::streams::{self, StreamId};
use super::threads::{self, Thread};
use super::{contexts, lock};
use crate::driver::{self, Context, Stream};

/// The most blocks in any of the stream's kernels, which run one after another.
static CROWDING: Mutex<BTreeMap<(Context, StreamId), u32>> = Mutex::new(BTreeMap::new());

/// The thread is giving the stream such a kernel. A null `stream` is the legacy one.
pub fn note(stream: Stream, blocks: u32, thread: &Thread) {
    let id = StreamId::new(stream.or_default(false), thread);
    // The thread's next launch in a default stream goes unnoted, and may be for another context.
    let contexts = match id.handle {
        Stream::LEGACY | Stream::PER_THREAD => contexts::current().map(|_| contexts::all()),
        _ => streams::known(stream, Context::NONE).map(|known| vec![known.context]),
    };
    let mut crowding = lock(&CROWDING);
    let noted = contexts.into_iter().flatten().map(|context| {
        *crowding
            .entry((context, id))
            .and_modify(|most| *most = blocks.max(*most))
            .or_insert(blocks)
    });
    thread.set_crowding(stream, noted.min().unwrap_or(blocks));
}

/// Makes every thread note its next crowding launch again.
pub(super) fn doubt() {
    threads::all().for_each(|thread| thread.set_crowding(Stream::LEGACY, 0));
}

/// Gives the blocks that were noted for the stream.
pub(super) fn forget(context: Context, stream: StreamId) -> u32 {
    let blocks = lock(&CROWDING).remove(&(context, stream));
    blocks.inspect(|_| doubt()).unwrap_or(0)
}

pub(super) fn forget_context(context: Context) {
    lock(&CROWDING).retain(|(owner, _), _| *owner != context);
    doubt();
}

/// The noted streams that can run beside `stream`, and their blocks.
fn beside(stream: StreamId, context: Context) -> Vec<(StreamId, u32)> {
    let mut noted = Vec::from_iter(
        lock(&CROWDING).iter().filter(|it| it.0.0 == context).map(|(key, &blocks)| (key.1, blocks)),
    );
    noted.retain(|&(other, _)| !streams::are_ordered(stream, other, context));
    noted
}

/// At most this many blocks of other streams may be running beside work in `stream`.
pub fn blocks_beside(stream: StreamId, context: Context) -> u64 {
    let noted = beside(stream, context).into_iter().map(|(_, blocks)| u64::from(blocks));
    noted.sum::<u64>() + streams::orphans_blocks(context)
}

/// Whether they may leave none of `sms` empty. No stream may be destroyed meanwhile.
pub fn fills_gpu_beside(
    stream: StreamId,
    context: Context,
    sms: u32,
    thread: &Thread,
) -> driver::Result<bool> {
    let fills = || blocks_beside(stream, context) >= sms.into();
    if !fills() {
        return Ok(false);
    }
    for (other, _) in beside(stream, context) {
        // A query of the legacy stream covers the threads' own streams, which we cannot name.
        let is_nameable = other == StreamId::new(other.handle, thread);
        let queried = if is_nameable { other.handle } else { Stream::LEGACY };
        if queried.is_idle()? {
            forget(context, other);
        }
    }
    streams::bury_orphans(context);
    Ok(fills())
}
