use std::thread;

use warpshim_common::SealReason;
use warpshim_ledger::usage::UsageWriter;
use warpshim_ledger::{Identity, Ledger, Terms};

use super::*;
use crate::driver::{RawContext, fake};
use crate::share::usage::OwnUsage;
use crate::state::testing::{join, thread_in_new_process};
use crate::state::{Stream, StreamId, Thread};

/// A GPU on which the process takes turns, and a stream that the driver finds idle.
fn in_turns(
    thread: &Thread,
    handle: usize,
) -> (&'static SharedGpu, impl Fn() -> Submission + use<>) {
    let terms = Terms { compute_limit: Some(0.99), ..Terms::default() };
    let status = ShareStatus::new(terms, true, now());
    let entry = LedgerEntry::take(Ledger::private().unwrap(), &Identity::named("job"), &status);
    let usage =
        OwnUsage::with(UsageWriter::new("/nowhere".as_ref(), &Identity::named("job"), "gpu"));
    let gpu =
        Box::leak(Box::new(SharedGpu::new(Device(0), "gpu".into(), entry.unwrap(), status, usage)));
    gpu.start_turns();

    thread.process.contexts.created(thread.process, RawContext(handle), Device(0));
    fake::make_current(RawContext(handle));
    let (context, stream) = (thread.context().unwrap(), StreamId::of_any_thread(RawStream(handle)));
    context.add_stream(stream.handle, Stream { priority: 0, is_blocking: false });
    (gpu, move || Submission { context: context.clone(), stream, work: Work::launch(1, 1) })
}

/// How many launches have been seen to end.
fn ended_after_poll(gpu: &SharedGpu) -> u64 {
    gpu.step(gpu.turns.turn.lock(), Trigger::Event).in_flight.ended_launches()
}

#[test]
fn a_poll_waits_for_no_stop_and_queries_nothing_after_an_exit() {
    let thread = thread_in_new_process();
    let (process, (gpu, call)) = (thread.process, in_turns(thread, 0x5100));
    gpu.admit(call()).unwrap().done(false);
    let poll = move || {
        join(process);
        ended_after_poll(gpu)
    };
    let stopped = process.safepoint().stop(thread, SealReason::OtherCall, Duration::ZERO).unwrap();
    assert_eq!(thread::spawn(poll).join().unwrap(), 0);
    assert!(stop(Duration::MAX));
    drop(stopped);
    assert_eq!(ended_after_poll(gpu), 0, "the stream is not queried once turns have stopped");
}

#[test]
fn an_answer_covers_no_work_that_was_added_while_the_driver_was_asked() {
    let (gpu, call) = in_turns(thread_in_new_process(), 0x5200);
    gpu.admit(call()).unwrap().done(false);
    let polls = gpu.turns.turn.lock().in_flight.polls(true);
    let idle = polls.into_iter().next().unwrap().run();
    gpu.admit(call()).unwrap().done(false);
    let mut turn = gpu.turns.turn.lock();
    turn.in_flight.apply(&idle);
    turn.in_flight.prune();
    assert!(!turn.in_flight.is_empty());
    drop(turn);
    assert_eq!(ended_after_poll(gpu), 2);
}
