//! `auto`: measures whether the master and the queue pay, against not using them. `docs/internals/auto.md` has the method.
//!
//! It sees only the calls at which a thread's alarm rings. The policy is pure, and acts through a
//! [`Host`](host::Host); `process` is the real one.

mod budget;
mod challengers;
mod choice;
mod host;
mod policy;
mod preparation;
mod process;
#[cfg(test)]
mod tests;
mod trial;
mod verdicts;

use std::time::Instant;

use warpshim_common::AutoReport;
use warpshim_ledger::without_cancellation;

use crate::driver::{SUCCESS, Status, is_sticky};
use crate::state::{AlarmTime, Op, Process, Thread};
use crate::sync::{Mutex, rank};
use crate::tuning::auto::{CALLS_WHILE_BUSY, FIRST_CALLS, TIMED_REPLAYS};
use policy::Policy;
use process::{ProcessHost, Run, decides_master, decides_queue};

#[derive(Default)]
struct Auto {
    policy: Policy,
    run: Run,
}

/// It is only ever tried: a thread that finds another deciding goes on as it was.
type SharedAuto = Mutex<Auto, rank::Auto>;

/// For a call at which the thread's alarm has rung. `submit` makes it, and says whether it was offloaded.
#[cold]
#[inline(never)]
pub fn sample(thread: &Thread, op: &Op, submit: &dyn Fn() -> (Status, bool)) -> Status {
    let process = thread.process;
    if !decides_master(process) && !decides_queue(process) {
        thread.alarm.set(if process.mode.has_started() {
            AlarmTime::NEVER
        } else {
            AlarmTime::NOW
        });
        return submit().0;
    }
    // A captured launch does not run, and one inside NCCL cannot wait for the GPU.
    let may_decide = !process.is_capturing() && thread.nccl_depth.get() == 0;
    let next =
        may_decide.then(|| process.part::<SharedAuto>().try_lock()).flatten().map(|mut auto| {
            let Auto { policy, run } = &mut *auto;
            let (mut host, sample) = ProcessHost::at(thread, op, run);
            let next = without_cancellation(|| {
                let next = policy.sample(&mut host, sample);
                host.apply_queue();
                next
            });
            // A program's first calls are all looked at, so that a cached verdict holds from the first repeat.
            if run.samples < FIRST_CALLS && !policy.is_measuring() { AlarmTime::NOW } else { next }
        });
    thread.alarm.set(next.unwrap_or(AlarmTime { calls: CALLS_WHILE_BUSY, slack: 0 }));

    let began = Instant::now();
    let (status, is_offloaded) = submit();
    match op {
        // The shortcut would count the launches after a fault under another reason.
        _ if is_sticky(status) => thread.alarm.set(AlarmTime::NOW),
        _ if status != SUCCESS || is_offloaded || !may_decide => {}
        Op::Launch(_) => process.launch_cost.note_launch(began.elapsed()),
        _ => process.launch_cost.note_copy(began.elapsed()),
    }
    status
}

/// For a launch that comes from the queue. While that takes all of them, no sample learns their cost.
pub fn timing_launch(launch: impl FnOnce() -> Status) -> Status {
    let cost = &Thread::current().process.launch_cost;
    let began = (cost.get().1 < TIMED_REPLAYS).then(Instant::now);
    let status = launch();
    began.filter(|_| status == SUCCESS).inspect(|began| cost.note_launch(began.elapsed()));
    status
}

/// At exit: what was measured, which later runs start from.
pub fn finish(process: &Process) -> AutoReport {
    let Some(mut auto) = process.existing_part::<SharedAuto>().and_then(Mutex::try_lock) else {
        return AutoReport::default();
    };
    let Auto { policy, run } = &mut *auto;
    policy.count_savings(run.totals(process));
    let (budget, verdict) = (&policy.budget, policy.verdict);
    if policy.trials > 0 && verdict.choice.has_master() {
        run.verdicts.store(Some(host::Verdict { saved: budget.saved, ..verdict }));
    }
    AutoReport {
        trials: policy.trials,
        cached: policy.is_verdict_cached.into(),
        narrow_threads: verdict.choice.threads.into(),
        queue: verdict.choice.queue as u64,
        pairs: verdict.pairs.into(),
        direct_nanoseconds: verdict.direct_time as u64,
        offloaded_nanoseconds: verdict.offloaded_time as u64,
        launch_nanoseconds: process.launch_cost.get().0.into(),
        saved_microseconds: (budget.saved / 1e3) as u64,
        lost_microseconds: (budget.lost / 1e3) as u64,
    }
}
