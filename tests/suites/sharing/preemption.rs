//! A higher priority goes at once, and the long work of those below it goes in parts. The cases are in
//! `tests/programs/sliced`.

use warpshim_tests::{Case, Schedule};

use super::*;
use crate::programs::{check_each, matches_reference, meets_timed_expectation};

const HIGH: (&str, &str) = ("WARPSHIM_PRIORITY", "high");

/// A machine with an idle job of high priority.
pub fn beside_server(options: &[&str]) -> (Machine, Running) {
    let machine = Machine::new(options);
    let server = Worker::of_job(&machine, "server", &[HIGH]).0;
    (machine, server)
}

fn check_cases(source: &str) {
    let (machine, _server) = beside_server(&[]);
    check_each(&Case::chosen_of(&Program::new(source).build()), |case| {
        let reference = case.run(None).succeeds().stdout.clone();
        meets_timed_expectation(case, case.on(&machine), &reference);
        for (schedule, master) in Schedule::several(2).zip(["off", "always"].into_iter().cycle()) {
            let run = case.on(&machine).schedule(schedule).master(master);
            let queue = if master == "off" { "always" } else { "off" };
            matches_reference(&run.env("WARPSHIM_QUEUE", queue), &reference);
        }
    });
}

#[test]
fn long_kernels_go_in_slices_with_the_same_bits() {
    check_cases("sliced/kernels.cu");
}

#[test]
fn long_graphs_go_in_segments_and_behave_as_one() {
    check_cases("sliced/graphs.cu");
}

#[test]
fn a_kernel_without_ptx_goes_whole_and_the_summary_says_so() {
    let (machine, _server) = beside_server(&[]);
    let program =
        Program::new("sliced/kernels.cu").flags(["-G"]).output("sliced-for-a-debugger").build();
    let run = machine.job("low", program).arg("a_threads_own_stream_is_sliced_by_its_own_thread");
    let outcome = run.env("WARPSHIM_SUMMARY", "1").succeeds();
    assert_eq!(outcome.report().count("launches.sliced"), 0);
    let mut lines = outcome.stderr.lines().skip_while(|line| !line.contains("why work went whole"));
    assert!(lines.any(|line| line.contains("no-ptx")), "{}", outcome.stderr);
}

#[test]
fn a_request_does_not_wait_for_a_lower_priority_that_holds_the_turn() {
    let machine = Machine::new(&[]);
    let [mut server, mut low] = [("server", &[HIGH][..]), ("low", &[])]
        .map(|(name, terms)| Worker::of_job(&machine, name, terms));
    for _ in 0..5 {
        low.tell("queue 60000 1");
        server.tell("request 10 20");
        low.tell("request 0 1");
    }
    assert_eq!(account(&machine, "server").waited, 0);
    assert!(server.ends_quietly().report().count("turns.taken") > 0);
}

/// Gives the report of a job that was under that load before the server came, and until it had left.
fn preempted_for_a_while(load: &str, settings: &[(&str, &str)]) -> Outcome {
    let machine = Machine::new(&[]);
    let mut low = Worker::of_job(&machine, "low", settings);
    low.tell(load);
    low.goes_on();
    let mut server = Worker::of_job(&machine, "server", &[HIGH]);
    for _ in 0..12 {
        server.tell("request 50 20");
        low.goes_on();
    }
    server.ends_quietly();
    low.goes_on();
    low.tell("rest");
    assert_eq!(low.tell("done"), low.tell("launched") + 1, "all ran once");
    low.ends_quietly()
}

#[test]
fn a_graph_from_before_the_higher_priority_came_is_cut_and_whole_again_once_it_has_left() {
    let outcome = preempted_for_a_while("load nodes 10000 2", &[]);
    assert!(outcome.report().count("graphs.segmented") > 0);
}

#[test]
fn a_kernel_from_before_the_higher_priority_came_is_sliced_also_with_the_master_off() {
    let outcome = preempted_for_a_while("load waves 10000 2", &[("WARPSHIM_MASTER", "off")]);
    assert!(outcome.report().count("launches.sliced") > 0);
}

#[test]
fn short_kernels_are_not_queued_for_long() {
    let (machine, _server) = beside_server(&[]);
    let mut low = Worker::of_job(&machine, "low", &[]);
    (0..100).for_each(|_| _ = low.tell("request 1 2"));
    assert!(low.ends_quietly().report().count("launches.queued") < 100);
}

#[test]
fn a_master_yields_between_tasks() {
    let machine = Machine::new(&[]);
    // Left to itself, this master would never close for want of tasks.
    let settings = [("WARPSHIM_MASTER", "always"), ("WARPSHIM_IDLE_MICROSECONDS", "1000000")];
    let mut low = Worker::of_job(&machine, "low", &settings);
    let mut server = Worker::of_job(&machine, "server", &[HIGH]);
    low.tell("load tasks 0 2000");
    low.goes_on_by(2000);
    server.tell(BUSY);
    await_state(&machine, &low, "low", TurnState::Waiting);
    server.tell("rest");
    low.goes_on_by(2000);
    let outcome = low.ends_quietly();
    assert!(outcome.report().resident() > 1000 && outcome.report().sealed_by("turn") > 0);
}

fn under_mps(machine: &Machine, name: &str, settings: &[(&str, &str)]) -> Worker {
    Worker::of_job(machine, name, &[settings, &[("SOFTGPU_MPS", "1")]].concat())
}

#[test]
fn under_mps_a_higher_priority_goes_first_and_equal_ones_overlap() {
    let machine = Machine::new(&[]);
    let mut lows = ["one", "other"].map(|name| under_mps(&machine, name, &[]));
    let mut server = under_mps(&machine, "server", &[HIGH]);
    await_state(&machine, &server, "server", TurnState::Idle);
    lows.iter_mut().for_each(|low| _ = low.tell("keep-busy eager 100 50"));
    let hold_together = || {
        let jobs = jobs(&machine);
        (jobs.iter().filter(|job| job.state == TurnState::Holding).count() == 2).then_some(())
    };
    (0..20).for_each(|_| server.0.wait_until("both have the GPU", hold_together));
    assert_eq!(["one", "other"].map(|name| account(&machine, name).waited), [0, 0]);

    server.tell(BUSY);
    await_state(&machine, &server, "one", TurnState::Waiting);
    let [one, _] = &mut lows;
    await_usage(&machine, [("server", &mut server), ("one", one)], |[high, low]| {
        high.done > 1e6 && low.done < 0.1 * high.done
    });
    server.ends_quietly();
}

#[test]
fn under_mps_a_job_with_a_weight_or_a_compute_limit_is_told_once() {
    for term in [(WEIGHT, "3"), ("WARPSHIM_COMPUTE_LIMIT", "50%")] {
        let machine = Machine::new(&[]);
        let [first, second] = [(); 2].map(|()| under_mps(&machine, "job", &[term]));
        second.ends_quietly();
        let outcome = first.0.succeeds();
        assert!(
            matches!(outcome.complaints()[..], [line] if line.contains("under MPS")),
            "{}",
            outcome.stderr
        );
    }
}
