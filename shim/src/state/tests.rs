use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use warpshim_common::NativeReason;
use warpshim_common::SealReason::{self, OtherCall};

use super::code::Container;
use super::testing::{join, thread_in_new_process};
use super::*;
use crate::driver::{Device, Function, Module, RawContext, RawStream, fake};

const NOW: Duration = Duration::ZERO;

#[derive(Default)]
struct Holder {
    flushes: AtomicUsize,
}

impl Executor for Holder {
    fn flush(&self, _: &Thread, _: SealReason) {
        self.flushes.fetch_add(1, SeqCst);
    }
}

/// It is left current.
fn new_context(thread: &Thread, handle: usize) -> Arc<Context> {
    thread.process.contexts.created(thread.process, RawContext(handle), Device(0));
    fake::make_current(RawContext(handle));
    thread.context().unwrap()
}

fn new_stream(context: &Context, handle: usize) -> RawStream {
    context.add_stream(RawStream(handle), Stream { priority: 0, is_blocking: false });
    RawStream(handle)
}

fn hold_work(thread: &Thread, context: &Context) -> Arc<Holder> {
    let holder = context.executor_or_add(|| Some(Holder::default())).unwrap();
    context.safepoint.begin_opening(thread).announce();
    holder
}

#[test]
fn a_call_in_one_context_flushes_only_that_one() {
    let thread = thread_in_new_process();
    let [first, second] = [0x1000, 0x2000].map(|handle| new_context(thread, handle));
    let of_first = new_stream(&first, 0x1100);
    let holders = [&first, &second].map(|context| hold_work(thread, context));
    let flushes_after = |safepoint: Safepoint| {
        drop(safepoint.enter(thread, OtherCall));
        holders.each_ref().map(|it| it.flushes.load(SeqCst))
    };

    assert_eq!(flushes_after(thread.safepoint_of(of_first)), [1, 0]);
    hold_work(thread, &first);
    assert_eq!(flushes_after(thread.safepoint_of(RawStream::LEGACY)), [1, 1]);
    hold_work(thread, &second);
    assert_eq!(flushes_after(thread.safepoint_of(RawStream(0xbad0))), [2, 2]);
}

#[test]
fn a_stop_answers_busy_while_a_call_that_concerns_it_is_in_progress() {
    let thread = thread_in_new_process();
    let [first, second] = [0x1000, 0x2000].map(|handle| new_context(thread, handle).safepoint);
    let all = thread.process.safepoint();
    let stops = || {
        let other = join(all.process);
        [first, second, all].map(|it| it.stop(other, OtherCall, NOW).is_some())
    };
    for (entered, expected) in [(first, [false, true, false]), (all, [false; 3])] {
        let _inside = entered.enter(thread, OtherCall);
        assert_eq!(std::thread::scope(|scope| scope.spawn(stops).join().unwrap()), expected);
    }
}

#[test]
fn a_call_waits_for_as_long_as_its_context_is_stopped() {
    let thread = thread_in_new_process();
    let [first, second] = [0x1000, 0x2000].map(|handle| new_context(thread, handle).safepoint);
    let stopped = first.stop(thread, OtherCall, NOW).unwrap();
    let (entered, entries) = mpsc::channel();
    let caller = std::thread::spawn(move || {
        let other = join(first.process);
        for safepoint in [second, first] {
            drop(safepoint.enter(other, OtherCall));
            entered.send(()).unwrap();
        }
    });
    entries.recv().unwrap();
    assert!(entries.recv_timeout(Duration::from_millis(2500)).is_err());
    drop(stopped);
    entries.recv().unwrap();
    caller.join().unwrap();
}

#[test]
fn a_try_to_enter_declines_until_the_stop_ends_or_its_own_thread_exits() {
    let thread = thread_in_new_process();
    let safepoint = new_context(thread, 0x1000).safepoint;
    let enters = || {
        let enter = || safepoint.try_enter(join(safepoint.process), OtherCall).is_some();
        std::thread::scope(|scope| scope.spawn(enter).join().unwrap())
    };
    assert!(enters());
    let _stopped = safepoint.stop(thread, OtherCall, NOW).unwrap();
    assert!(!enters());
    thread.process.end_own_stop(thread);
    assert!(enters());
}

#[test]
fn a_stop_for_an_idle_gpu_declines_while_a_stream_is_busy() {
    let thread = thread_in_new_process();
    let context = new_context(thread, 0x1000);
    let stream = new_stream(&context, 0x3100);
    for is_busy in [true, false] {
        fake::set_busy(stream, is_busy);
        let stopped = context.safepoint.stop_idle(thread, OtherCall, NOW, || {});
        assert_eq!(stopped.is_none(), is_busy);
    }
}

#[test]
fn work_that_may_wait_stays_in_its_timeline_until_the_stream_is_idle() {
    let thread = thread_in_new_process();
    let context = new_context(thread, 0x1000);
    let (stream, all) = (new_stream(&context, 0x4100), thread.process.safepoint());
    let _inside = all.enter(thread, OtherCall);
    all.before_queueing(thread, Some(stream), Ending::ByItself);
    assert_eq!(context.timelines(), []);

    all.before_queueing(thread, Some(stream), Ending::UNKNOWN);
    for is_busy in [true, false] {
        fake::set_busy(stream, is_busy);
        assert_eq!(context.poll_timelines(thread).unwrap().len(), usize::from(is_busy));
        assert_eq!(all.has_noted(thread, stream), is_busy);
    }
}

#[test]
fn a_contexts_end_drops_its_executors_and_all_that_held_calls_up() {
    let thread = thread_in_new_process();
    let context = new_context(thread, 0x1000);
    let holder = Arc::downgrade(&context.executor_or_add(|| Some(Holder::default())).unwrap());
    let marker = context.mark(RawStream::LEGACY).unwrap();
    context.capture_began(StreamId::of_any_thread(new_stream(&context, 0x5100)));
    assert!(thread.process.is_capturing() && !marker.has_passed());

    thread.process.contexts.remove(&context);
    assert!(holder.upgrade().is_none() && !thread.process.is_capturing() && marker.has_passed());
    let next = new_context(thread, 0x1000);
    assert!(!Arc::ptr_eq(&next, &context) && thread.find_stream(RawStream(0x5100)).is_none());
}

#[test]
fn a_new_handle_costs_no_other_kernel_its_verdict() {
    let thread = thread_in_new_process();
    new_context(thread, 0x1000);
    let (code, module) = (&thread.process.code, Container::Module(Module(0x10)));
    let (old, new) = (Function(0x6100), Function(0x6200));
    code.add(module, image::KeptImage::keep(&image::Load::Module(0), &[], |_| None));
    code.found(old, module, c"old");
    thread.remember_refusal(old, NativeReason::NoPtx, code.changes());
    thread.remember_refusal(new, NativeReason::UnknownHandle, code.changes());

    code.found(new, module, c"new");
    assert_eq!([old, new].map(|it| thread.refusal_of(it)), [Some(NativeReason::NoPtx), None]);
    code.remove(module);
    assert_eq!(thread.refusal_of(old), None);
}
