//! Each case of each test program prints the same without the shim and in every mode of the master,
//! and the report shows that its launches went where the case says.

use std::panic::{RefUnwindSafe, catch_unwind};

use warpshim_tests::{Build, Case, Outcome, Run, Schedule, differences};

/// The most that a case waits for `auto` to compile and open its master. It is there to end hangs.
const WARM_UP_SECONDS: &str = "300";

macro_rules! builds {
    ($($test:ident: $build:literal,)*) => {
        $(#[test]
        fn $test() {
            check_build($build);
        })*

        #[test]
        fn every_listed_build_has_a_test() {
            let listed: Vec<_> = Build::all().into_iter().map(|build| build.name).collect();
            assert_eq!(listed, [$($build,)* "progress", "endurance", "random-calls"]);
        }
    };
}

builds! {
    tasks_get_their_shapes_and_parameters: "shapes",
    tasks_see_every_kind_of_memory: "memory",
    returned_threads_count_as_exited: "cooperation",
    lanes_keep_their_masks_and_their_step: "warps",
    tasks_read_only_textures_that_they_cannot_write: "textures",
    floats_keep_their_bits: "floats",
    floats_keep_the_bits_of_shipped_code: "floats-shipped",
    floats_keep_their_bits_without_fusing: "floats-unfused",
    floats_keep_their_bits_with_fast_math: "floats-fast",
    unsafe_kernels_stay_native_and_in_order: "native",
    debug_builds_stay_native: "for-a-debugger",
    builds_without_ptx_stay_native: "machine-code-only",
    cubins_that_embed_ptx_go_resident: "ptx-in-the-cubin",
    profiling_builds_go_resident: "with-line-info",
    per_thread_builds_go_resident: "per-thread-default",
    images_packed_with_zstd_go_resident: "images-zstd",
    images_packed_with_lz4_go_resident: "images-lz4",
    plain_images_go_resident: "images-plain",
    large_images_cost_little_memory: "large-images",
    driver_api_programs_go_resident: "driver-api",
    tasks_keep_stream_order: "streams",
    guests_share_a_master_and_keep_their_order: "guests",
    bystanders_get_the_drivers_answers: "bystanders",
    threads_post_side_by_side: "threading",
    events_order_guests: "events",
    events_leave_a_carried_master_open: "carried-events",
    freed_blocks_are_reused_in_one_residency: "pools",
    masters_reopen_behind_native_launches: "mixed-loops",
    rows_are_copied_and_filled_as_tasks: "planes",
    questions_about_kernels_leave_masters_open: "queries",
    copies_and_fills_run_as_tasks: "copies",
    bad_copies_get_the_drivers_answer: "bad-copies",
    errors_are_the_drivers_and_nothing_hangs: "hazards",
    overruns_fault_or_harm_no_one: "overruns",
    the_program_keeps_its_sms_stack_and_cancellation: "hospitality",
    pollers_see_a_stream_in_order: "observers",
    things_may_end_with_tasks_in_flight: "lifetime",
    the_master_opens_only_where_it_pays: "policy",
    masters_stay_right_as_their_memory_grows: "pinning",
    queued_calls_keep_their_order_and_their_errors: "queued",
    grids_run_piece_by_piece_on_one_gpu: "pieces-on-one-gpu",
    grids_run_in_pieces_on_peers: "pieces-on-peers",
    grids_are_cut_to_match_the_stripes: "stripes",
}

fn check_build(name: &str) {
    check_cases(name, |case| {
        let reference = case.run(None).succeeds().stdout.clone();
        for (index, schedule) in Schedule::several(2).enumerate() {
            let run = |mode| case.run(Some(mode)).schedule(schedule);
            for mode in ["off", "always", "auto"] {
                if mode == case.master {
                    meets_expectation(case, run(mode), &reference);
                } else if index == 0 {
                    matches_reference(&run(mode), &reference);
                }
            }
            let beside_queue = ["off", "always"][index % 2];
            matches_reference(&run(beside_queue).env("WARPSHIM_QUEUE", "always"), &reference);
        }
    });
}

pub fn check_cases(build: &str, check: impl Fn(&Case) + RefUnwindSafe) {
    check_each(&Build::named(build).cases(), check);
}

/// Goes on after a failure, since which cases fail together points to the cause. The last panic
/// repeats each one's message, for logs that keep only their end.
pub fn check_each(cases: &[Case], check: impl Fn(&Case) + RefUnwindSafe) {
    let failure = |case: &Case| {
        let panic = catch_unwind(|| check(case)).err()?;
        let message = panic.downcast_ref::<String>().map(String::as_str);
        let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
        Some(format!("{}: {message}", case.name))
    };
    let failures: Vec<_> = cases.iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "failing cases:\n{}", failures.join("\n"));
}

/// Runs under the shim, which must change no output, print nothing and account for every launch.
pub fn matches_reference(run: &Run, reference: &str) -> Outcome {
    let outcome = run.succeeds();
    let differences = differences(reference, &outcome.stdout, &outcome.stderr);
    let line = &outcome.command_line;
    assert!(differences.is_empty(), "{differences:?}\n$ {line}\nwithout the shim:\n{reference}");
    assert_eq!(outcome.report().inconsistencies(), [""; 0]);
    outcome
}

/// The same in the case's own mode, where the report must also be as the case expects.
pub fn meets_expectation(case: &Case, run: Run, reference: &str) -> Outcome {
    let outcome = matches_reference(&run.env("TEST_WARM_UP_SECONDS", WARM_UP_SECONDS), reference);
    let unmet = case.unmet(outcome.report());
    assert!(unmet.is_empty(), "{}\n$ {}", unmet.join("; "), outcome.command_line);
    outcome
}

/// For a report that follows from measured times, which a loaded host can spoil. Every try must give the right output.
pub fn meets_timed_expectation(case: &Case, run: Run, reference: &str) {
    let run = run.env("TEST_WARM_UP_SECONDS", WARM_UP_SECONDS);
    if !(0..3).any(|_| case.unmet(matches_reference(&run, reference).report()).is_empty()) {
        meets_expectation(case, run, reference);
    }
}

#[test]
fn cold_modules_are_never_compiled() {
    let case =
        Build::named("driver-api").case("of_hundreds_of_modules_only_the_hot_one_is_compiled");
    let run = case.run(Some("auto")).env("SOFTGPU_TRACE", "calls");
    let outcome = meets_expectation(&case, run, &case.run(None).succeeds().stdout);
    let compilations = outcome.stderr.matches("cuLinkComplete").count();
    assert!((1..=3).contains(&compilations), "{compilations} compilations");
}

/// Under `--serial` no kernel overtakes another, so only the master can let the quick tasks pass.
#[test]
fn a_slow_task_holds_up_only_its_own_lane() {
    let case = Build::named("guests").case("a_slow_task_beside_quick_ones");
    let is_overtaken = |run: Run| run.serial().succeeds().stderr.contains("overtaken");
    assert!(is_overtaken(case.run(Some("always")).env("TEST_TURNS", "400000")));
    assert!(!is_overtaken(case.run(None)));
}

/// A summary takes every launch past the shortcut, which must decide as the full hook does.
#[test]
fn a_summary_changes_no_launchs_way() {
    let case = Build::named("native").case("tasks_take_turns_with_wide_and_refused_launches");
    let always = [("launches.resident", 20), ("native_reasons.runtime-call", 10)];
    let auto = [("launches.resident", 0), ("native_reasons.cold", 30)];
    for (mode, counts) in [("always", always), ("auto", auto)] {
        for summary in ["0", "1"] {
            let outcome = case.run(Some(mode)).env("WARPSHIM_SUMMARY", summary).succeeds();
            let (report, line) = (outcome.report(), &outcome.command_line);
            assert_eq!(outcome.stderr.contains("warpshim: summary"), summary == "1", "$ {line}");
            assert_eq!(counts.map(|(path, _)| (path, report.count(path))), counts, "$ {line}");
            assert_eq!(report.native_for("wide"), 10, "$ {line}");
        }
    }
}

#[test]
fn the_summary_names_the_call_that_ended_residencies() {
    let case = Build::named("queries").case("a_free_ends_each_residency");
    let summary = case.run(Some("always")).env("WARPSHIM_SUMMARY", "1").succeeds().stderr.clone();
    let mut from_reason = summary.lines().skip_while(|line| !line.contains("memory was allocated"));
    assert!(from_reason.nth(1).is_some_and(|line| line.ends_with(" cuMemFree")), "{summary}");
}

/// From the launch of one wide kernel to that of the next. There are 15 such cycles, and 5 lanes.
#[test]
fn a_master_reopens_with_three_calls() {
    let case = Build::named("mixed-loops").case("one_wide_launch_in_eight");
    let trace = case.run(Some("always")).env("SOFTGPU_TRACE", "calls").succeeds().stderr.clone();
    // The thread that keeps the job's accounts makes calls of its own meanwhile.
    let of_program = trace.lines().filter_map(|it| it.strip_prefix("softgpu: thread 1: "));
    let calls =
        of_program.filter_map(|it| it.split(' ').next()).filter(|&it| it != "cuCtxGetCurrent");
    let cycle = [
        "cuLaunchKernel",
        "cuStreamIsCapturing",
        "cuLaunchKernel",
        "cuEventRecord",
        "cuLaunchKernel",
    ];
    let cycles = Vec::from_iter(calls).windows(cycle.len()).filter(|&it| it == cycle).count();
    assert!(cycles >= 10, "{cycles} short cycles in\n{trace}");
}
