//! Serves the calls that have no hook. They come through the trampoline, which needs no signature.

use once_cell::race::OnceBox;
use warpshim_common::SealReason;

use super::compilers::CompilerCall;
use super::description::{Class, Description, Reach, Workload};
use super::process::give_up;
use super::stubs::{self, Frame, SLOTS};
use crate::api::guarded;
use crate::collective::nesting;
use crate::dispatch::suspension::{calls, note_obstacle};
use crate::dispatch::{self, lifetimes, queue};
use crate::driver::linker::Address;
use crate::driver::{Api, DEINITIALIZED, Library, RawStream, SUCCESS, Status, UNKNOWN};
use crate::exec::queue::{Change, drain_for_work};
use crate::share::turns::Work;
use crate::share::{self, Admitted};
use crate::state::{Safepoint, Thread, sealing_calls};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Treatment {
    Described(Description),
    /// A compiler's function, whose arguments are read once it has succeeded.
    Watched(CompilerCall),
    /// A hook or a harmless function, which only passes the gate for suspension here.
    Gated,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Callee(Address, Treatment);

// SAFETY: the address is that of code, which any thread may call.
unsafe impl Send for Callee {}
// SAFETY: as for `Send`.
unsafe impl Sync for Callee {}

/// For each of the trampoline's slots: those of the table, and then the spare ones.
static CALLEES: [OnceBox<Callee>; SLOTS] = [const { OnceBox::new() }; SLOTS];

/// The stub that serves calls of `api`, whose real function is at `real`.
pub fn stub(api: Api, real: Address) -> Address {
    let treatment = || Treatment::Described(Description::of(api));
    CALLEES[api as usize].get_or_init(|| Box::new(Callee(real, treatment())));
    stubs::unhooked(api as usize)
}

/// The stub that serves calls of `api` by `target`.
pub fn gated(api: Api, target: Address) -> Address {
    CALLEES[api as usize].get_or_init(|| Box::new(Callee(target, Treatment::Gated)));
    stubs::unhooked(api as usize)
}

/// A stub for a function that the table lacks, while any are left. Asking again gives the same.
pub fn spare_stub(real: Address, treatment: Treatment) -> Option<Address> {
    let callee = Callee(real, treatment);
    let claims = |&slot: &usize| *CALLEES[slot].get_or_init(|| Box::new(callee)) == callee;
    (Api::COUNT..SLOTS).find(claims).map(stubs::unhooked)
}

/// Called by the trampoline, which then returns the results in `frame`.
pub extern "C-unwind" fn serve(slot: usize, frame: Frame) {
    let Callee(real, treatment) = CALLEES[slot].get().expect("a stub is given out with its callee");
    let forward = || frame.forward(*real);
    let is_drivers = || slot >= Api::COUNT || Api::at(slot).library() == Library::Cuda;
    let is_gated =
        calls::are_gated() && is_drivers() && !matches!(treatment, Treatment::Watched(_));
    let in_call = is_gated.then(|| guarded(calls::begin).flatten());
    if let Some(None) = in_call {
        return frame.set_status(DEINITIALIZED);
    }
    match treatment {
        Treatment::Gated => _ = forward(),
        Treatment::Watched(call) => {
            if forward() == SUCCESS {
                // SAFETY: the function has just accepted the frame's arguments.
                guarded(|| unsafe { call.note(*real, frame) });
            }
        }
        Treatment::Described(description) if description.class == Class::Capture => {
            let stream = description.stream(|at| frame.argument(at)).unwrap_or_default();
            let status = guarded(|| lifetimes::begin_capture(stream, forward));
            frame.set_status(status.unwrap_or(UNKNOWN));
        }
        // The real function runs outside the guard, so that its `errno` and its unwinding get through.
        Treatment::Described(description) => {
            let code_call = description.code_call(slot, |at| frame.argument(at));
            if code_call.is_some_and(|call| guarded(|| call.loads_nothing()) == Some(true)) {
                forward();
                return;
            }
            description.obstacle.inspect(|&it| _ = guarded(|| note_obstacle(it)));
            let stream = description.stream(|at| frame.argument(at));
            if let Some(Some(failure)) = guarded(|| drain(description, stream)) {
                return frame.set_status(failure);
            }
            let change = guarded(|| begin_change(description));
            let admitted = guarded(|| admit(slot, description, stream)).flatten();
            let safepoint = guarded(|| {
                let _named = (slot < Api::COUNT).then(|| sealing_calls::begin(Api::at(slot)));
                enter(description, stream)
            });
            let status = forward();
            guarded(|| {
                code_call.filter(|_| status == SUCCESS).inspect(|call| call.succeeded());
                // SAFETY: the call has succeeded.
                let recorded = (status == SUCCESS)
                    .then(|| unsafe { description.recorded_event(|at| frame.argument(at)) });
                recorded
                    .flatten()
                    .inspect(|&(it, by)| dispatch::events::may_be_recorded_unseen(it, by));
                match description.class {
                    Class::Nccl { .. } => nesting::leave(),
                    _ => safepoint.into_iter().for_each(dispatch::leave),
                }
                admitted.into_iter().for_each(|it| it.done(false));
                drop(change);
                queue::noticing_faults(status);
            });
        }
    }
}

/// Work takes its turn behind what is queued. It gets the status of a queued call that has failed.
fn drain(description: &Description, stream: Option<RawStream>) -> Option<Status> {
    let thread = Thread::current();
    match stream {
        _ if !description.follows_work() => None,
        Some(stream) if description.reach != Reach::AllContexts => {
            queue::drain_stream(thread, stream)
        }
        _ => drain_for_work(thread, thread.process.safepoint()),
    }
}

fn begin_change(description: &Description) -> Option<Change> {
    let change = description.changes_launches.then(|| Change::begin(Thread::current()))??;
    if description.reach == Reach::StreamsContext {
        change.sets_stream_attributes();
    }
    Some(change)
}

fn admit(slot: usize, description: &Description, stream: Option<RawStream>) -> Option<Admitted> {
    let workload = description.workload?;
    share::admit(stream.unwrap_or(description.default_stream()), || match workload {
        Workload::Wait => Work::WAIT,
        // The slot tells the functions apart, and all calls of one count alike.
        Workload::Unsized { is_blocking } => Work::copy(!(slot as u64), 0, is_blocking),
    })
}

/// Gives the safepoint that the thread is inside.
fn enter(description: &Description, stream: Option<RawStream>) -> Safepoint {
    let thread = Thread::current();
    let safepoint = match (description.reach, stream) {
        (Reach::CurrentContext, _) => thread.safepoint_of(RawStream::LEGACY),
        (Reach::StreamsContext, Some(stream)) => thread.safepoint_of(stream),
        _ => thread.process.safepoint(),
    };
    match description.class {
        Class::Careful(reason) => {
            dispatch::enter(safepoint, reason);
            if reason == SealReason::Copy {
                thread.counters.copies.count(false);
            }
        }
        Class::Nccl { is_collective } => {
            if nesting::enter() && is_collective {
                thread.counters.collectives.count();
            }
        }
        Class::Capture | Class::Unreadable => {
            dispatch::enter(safepoint, SealReason::OtherCall);
            give_up(format_args!("the program called a driver function in an unknown form"));
        }
    }
    safepoint.before_queueing(thread, stream, description.ending);
    safepoint
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::{Device, RawContext, fake};
    use crate::state::Stream;
    use crate::state::testing::thread_in_new_process;

    #[test]
    fn a_call_is_inside_only_the_contexts_that_it_concerns() {
        let thread = thread_in_new_process();
        let [other, current] = [0x1000, 0x2000].map(|handle| {
            thread.process.contexts.created(thread.process, RawContext(handle), Device(0));
            fake::make_current(RawContext(handle));
            thread.context().unwrap()
        });
        let of_other = RawStream(0x1100);
        other.add_stream(of_other, Stream { priority: 0, is_blocking: false });
        for (api, calls_inside) in [
            (Api::cuFuncGetAttribute, [0, 1]),
            (Api::cuStreamWriteValue32_v2, [1, 0]),
            (Api::cuMemAdvise, [1, 1]),
        ] {
            let description = Description::of(api);
            let safepoint = enter(&description, description.stream(|_| of_other.0));
            let inside = || [&other, &current].map(|it| it.safepoint.census().inside);
            assert_eq!(inside(), calls_inside, "{api:?}");
            dispatch::leave(safepoint);
            assert_eq!(inside(), [0, 0]);
        }
    }
}
