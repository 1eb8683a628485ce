//! The executor of last resort: the program's own call, made behind all that the others hold.

use warpshim_common::SealReason;

use super::master::{Submitter, reclaiming};
use super::sliced::await_slices;
use crate::driver::{Event, RawStream, SUCCESS, Status};
use crate::state::Transfer;
use crate::state::addresses::{Access, Location};
use crate::state::trace::{self, DeviceSpan};
use crate::state::{
    Context, Ending, Flag, Grant, Op, Operand, Safepoint, Source, StreamId, Thread,
};

#[inline]
pub fn submit(
    thread: &Thread,
    op: &Op,
    grant: &mut impl Grant,
    forward: impl Fn() -> Status,
) -> Status {
    grant.acquire(&[]);
    let (stream, (safepoint, reason, ending)) = (op.stream(), describe(thread, op));
    let _inside = safepoint.enter(thread, reason);
    await_slices(thread, safepoint, Some(stream));
    let queue = || {
        match op {
            Op::Graph { .. } => safepoint.before_spreading(thread, stream),
            _ => safepoint.before_queueing(thread, Some(stream), ending),
        }
        if thread.process.has(Flag::Trace) {
            timed(thread, op, ending, &forward)
        } else {
            forward()
        }
    };
    // The driver may need memory for a kernel's stacks, or to load it.
    if matches!(op, Op::Launch(_)) { reclaiming(None, || 0, queue) } else { queue() }
}

/// A copy is not timed: it may queue nothing, or leave its stream idle, and markers would change that.
#[cold]
fn timed(thread: &Thread, op: &Op, ending: Ending, forward: &dyn Fn() -> Status) -> Status {
    let is_timed = matches!(op, Op::Launch(_) | Op::Graph { .. });
    let span = trace::name_of(op).filter(|_| is_timed).and_then(|name| {
        let (context, _) = thread.find_stream(op.stream())?;
        let stream = StreamId::new(op.stream(), thread);
        // A launch that the driver then refuses would have ordered none.
        (!trace::would_order_others(&context, stream)).then_some(())?;
        DeviceSpan::begin(&context, stream, || name)
    });
    let status = forward();
    DeviceSpan::finish(span, status == SUCCESS, ending);
    status
}

/// That of the contexts which the operation concerns.
pub fn safepoint_of(thread: &Thread, op: &Op) -> Safepoint {
    describe(thread, op).0
}

#[inline(always)]
fn describe(thread: &Thread, op: &Op) -> (Safepoint, SealReason, Ending) {
    let (stream, all) = (op.stream(), thread.process.safepoint());
    let own = thread.safepoint_of(stream);
    match *op {
        Op::Launch(launch) => {
            (own, SealReason::Launch, Submitter::of(thread).ending_of(own, launch))
        }
        Op::Transfer(transfer) if own != all && stays_in(thread, own, transfer) => {
            (own, SealReason::Copy, Ending::ByItself)
        }
        Op::Transfer(transfer) => (all, SealReason::Copy, ending_of(transfer)),
        Op::Rows { plane: Some((row, _)), .. } => (all, SealReason::Copy, ending_of(row)),
        Op::Rows { .. } => (all, SealReason::Copy, Ending::AfterPeersIntoArray),
        Op::Graph { .. } => (all, SealReason::Graph, Ending::UNKNOWN),
        Op::Record { .. } => (own, SealReason::Event, Ending::ByItself),
        // What the context's own events wait for is in the timelines of their streams.
        Op::Wait { event, .. } if is_own(thread, stream, event) => {
            (own, SealReason::Event, Ending::ByItself)
        }
        Op::Wait { .. } => (all, SealReason::Event, Ending::GATED),
    }
}

fn is_own(thread: &Thread, stream: RawStream, event: Event) -> bool {
    let has_both = |context: &Context| context.owns(event) && context.stream(stream).is_some();
    thread.with_context(|current| has_both(current)) == Some(true)
        || thread.find_stream(stream).is_some_and(|(context, _)| has_both(&context))
}

fn ending_of(transfer: &Transfer) -> Ending {
    match (transfer.to, transfer.from) {
        (Operand::Host(_), _) | (_, Source::Memory(Operand::Host(_)) | Source::Pattern { .. }) => {
            Ending::ByItself
        }
        _ => Ending::AfterPeers,
    }
}

/// Whether the safepoint's context is current, and each end is in its memory or the host's. The driver
/// may order any other copy with another context's work.
fn stays_in(thread: &Thread, safepoint: Safepoint, transfer: &Transfer) -> bool {
    let Ok(mut addresses) = thread.addresses.try_borrow_mut() else { return false };
    let from = if let Source::Memory(from) = transfer.from { from } else { transfer.to };
    thread.with_context(|context| {
        let mut is_near = |end: Operand| match end {
            Operand::Host(_) => true,
            Operand::DeviceOf(..) => false,
            Operand::Device(at) | Operand::Unified(at) => addresses
                .locate(context.handle, at, 1, Access::Read)
                .is_some_and(|it| !matches!(it, Location::Device { is_peer: true, .. })),
        };
        context.safepoint == safepoint && is_near(transfer.to) && is_near(from)
    }) == Some(true)
}
