//! Makes the driver's verdict on a copy what it would be on ordinary memory.
//!
//! The driver knows only where chunks end, so it misses a copy that runs past a placed allocation. It
//! also refuses some copies for where their memory lies, and those are made again in another form. Some
//! drivers take no host memory for an end that the call says is on a device. And between GPUs that
//! are no peers, only a peer copy takes memory that is mapped in chunks.

use std::collections::BTreeSet;
use std::iter;

use warpshim_ledger::without_cancellation;

use super::{physical, placed};
use crate::driver::{
    self, Allocation, INVALID_VALUE, RawContext, RawStream, Rows, Status, status_of,
};
use crate::state::{Operand, Source, Thread, Transfer, process};

/// Whether either end of the copy or fill runs past its placed allocation.
#[inline]
pub fn overruns(thread: &Thread, transfer: &Transfer) -> bool {
    let directory = &thread.process.directory;
    let overruns = |memory: Operand| {
        let at = memory.address();
        directory.holding(at).is_some_and(|it| transfer.bytes as u64 > it.range.end - at)
    };
    !directory.is_empty()
        && (overruns(transfer.to)
            || matches!(transfer.from, Source::Memory(from) if overruns(from)))
}

struct RetryEnd {
    at: u64,
    is_placed: bool,
    /// `None` if the program knows the memory to be on the host.
    context: Option<RawContext>,
}

impl RetryEnd {
    /// `None` if the program is at fault, which the forms that are tried next would not notice.
    fn of(memory: Operand, bytes: u64) -> Option<Self> {
        let at = memory.address();
        let ours = process().directory.holding(at);
        let known = Allocation::holding(ours.as_ref().map_or(at, |it| it.shadow.0)).ok()?;
        let is_placed = touches_placed(at, bytes);
        let fits = match (&ours, &known) {
            (None, Some(known)) if known.owner == RawContext::NONE => {
                is_mapped_throughout(at, bytes)
            }
            (None, Some(known)) => bytes <= known.range.end - at,
            _ => true,
        };
        let on_gpu = physical::describe(at, |it| (it.home, RawContext::NONE))
            .or_else(|| known.and_then(|it| Some((it.device?, it.owner))));
        let is_as_said = match memory {
            Operand::Host(_) => on_gpu.is_none(),
            Operand::Device(_) | Operand::DeviceOf(..) => on_gpu.is_some(),
            Operand::Unified(_) => true,
        };
        let context = on_gpu.and_then(|(gpu, owner)| match owner {
            RawContext::NONE => process().contexts.on(gpu).map(|it| it.handle),
            owner => Some(owner),
        });
        (fits && is_as_said).then_some(Self { at, is_placed, context })
    }
}

/// A copy may run from one of the program's own mappings into the next.
fn touches_placed(at: u64, bytes: u64) -> bool {
    process().directory.holding(at).is_some()
        || !physical::handles_in(&(at..at.saturating_add(bytes))).is_empty()
}

fn is_mapped_throughout(at: u64, bytes: u64) -> bool {
    let next =
        |&start: &u64| Some(Allocation::holding(start).ok()??.range.end).filter(|&it| it > start);
    iter::successors(Some(at), next).any(|end| end - at >= bytes)
}

/// For a copy that has just been refused as invalid, and runs past no placed allocation.
#[cold]
pub fn copy_again(transfer: &Transfer) -> Status {
    let Source::Memory(from) = transfer.from else { return INVALID_VALUE };
    let (ends, bytes) = ([transfer.to, from], transfer.bytes as u64);
    let is_placed = |memory: &Operand| touches_placed(memory.address(), bytes);
    match ends.iter().any(is_placed).then(|| ends.map(|it| RetryEnd::of(it, bytes))) {
        Some([Some(to), Some(from)]) => {
            let queue = || copy_by_chunks(&to, &from, bytes, transfer.stream);
            let involves_host = to.context.is_none() || from.context.is_none();
            retry(queue, transfer.stream, transfer.is_blocking && involves_host)
        }
        _ => INVALID_VALUE,
    }
}

/// Cuts the copy at the borders of chunks, so that each end of each part lies in one tier.
fn copy_by_chunks(
    to: &RetryEnd,
    from: &RetryEnd,
    bytes: u64,
    stream: RawStream,
) -> driver::Result<()> {
    let mut borders = BTreeSet::from([bytes]);
    for end in [to, from].into_iter().filter(|end| end.is_placed) {
        let heap = placed().heap.lock();
        let chunks = heap.region_holding(end.at).into_iter().flat_map(|it| &it.chunks);
        let range = end.at..end.at.saturating_add(bytes);
        let mapped = heap.mappings_in(&range).flat_map(|(it, _)| [it.start, it.end]);
        let offsets = chunks.map(|it| it.at).chain(mapped).filter_map(|it| it.checked_sub(end.at));
        borders.extend(offsets.filter(|offset| (1..bytes).contains(offset)));
    }
    let mut done = 0;
    for border in borders {
        let (target, source) = (to.at + done, from.at + done..from.at + border);
        // SAFETY: it is a part of the copy that the program has asked for.
        let queued = unsafe { stream.copy(target, source.start, border - done) };
        match (queued, to.context.zip(from.context)) {
            (Err(error), Some((to, from))) if error.status == INVALID_VALUE => {
                stream.copy_across((to, target), (from, source))?
            }
            _ => queued?,
        }
        done = border;
    }
    Ok(())
}

/// As [`copy_again`]. The other end keeps its kind, so the driver still checks it.
#[cold]
pub fn copy_rows_again<const DIMENSIONS: usize, const AROUND: usize>(
    rows: &Rows<DIMENSIONS, AROUND>,
    stream: RawStream,
    is_blocking: bool,
) -> Status {
    // Rows that start in the driver's own memory may run on into a mapping of placed memory.
    let may_lead_there = |at| {
        let is_mapped = |it: Allocation| it.device.is_some() && it.owner == RawContext::NONE;
        physical::is_in_use() && Allocation::holding(at).ok().flatten().is_some_and(is_mapped)
    };
    let is_blocking = is_blocking && rows.may_involve_host();
    match rows.unified_at(|address| touches_placed(address, 1) || may_lead_there(address)) {
        // SAFETY: it is the copy that the program has asked for.
        Some(rows) => retry(|| unsafe { rows.queue(stream) }, stream, is_blocking),
        None => INVALID_VALUE,
    }
}

/// No copy within devices waits, whichever its form.
fn retry(
    queue: impl FnOnce() -> driver::Result<()>,
    stream: RawStream,
    is_blocking: bool,
) -> Status {
    let wait = |()| if is_blocking { stream.synchronize() } else { Ok(()) };
    status_of(without_cancellation(|| queue().and_then(wait)))
}
