//! Each case of each test program prints the same without the shim and in every mode of the master,
//! and the report shows that its launches went where the case says.

use std::panic::catch_unwind;

use warpshim_tests::{Build, Case, Outcome, Run, Schedule};

/// Seconds of warm-up that a case at default settings gets, in turn, until its kernels are compiled.
const PATIENCE: [&str; 4] = ["0.5", "2", "8", "32"];

macro_rules! builds {
    ($($test:ident: $build:literal,)*) => {
        $(#[test]
        fn $test() {
            check_build($build);
        })*

        #[test]
        fn every_listed_build_has_a_test() {
            let listed: Vec<_> = Build::all().into_iter().map(|build| build.name).collect();
            assert_eq!(listed, [$($build,)* "random-calls"]);
        }
    };
}

builds! {
    tasks_get_their_shapes_and_parameters: "shapes",
    tasks_see_every_kind_of_memory: "memory",
    returned_threads_count_as_exited: "cooperation",
    floats_keep_their_bits: "floats",
    floats_keep_their_bits_without_fusing: "floats-unfused",
    floats_keep_their_bits_with_fast_math: "floats-fast",
    unsafe_kernels_stay_native_and_in_order: "native",
    debug_builds_stay_native: "for-a-debugger",
    profiling_builds_go_resident: "with-line-info",
    per_thread_builds_go_resident: "per-thread-default",
    images_packed_with_zstd_go_resident: "images-zstd",
    images_packed_with_lz4_go_resident: "images-lz4",
    plain_images_go_resident: "images-plain",
    driver_api_programs_go_resident: "driver-api",
    tasks_keep_stream_order: "streams",
    errors_are_the_drivers_and_nothing_hangs: "hazards",
    things_may_end_with_tasks_in_flight: "lifetime",
    the_master_opens_only_where_it_pays: "policy",
}

/// Goes on after a failure, since which cases fail together points to the cause.
fn check_build(name: &str) {
    let cases = Build::named(name).cases();
    let failing = cases.iter().filter(|case| catch_unwind(|| check_case(case)).is_err());
    let failing: Vec<_> = failing.map(|case| &case.name).collect();
    assert!(failing.is_empty(), "failing cases of {name}: {failing:#?}");
}

fn check_case(case: &Case) {
    let reference = case.run(None).env("TEST_PATIENCE", "0").succeeds().stdout.clone();
    for (index, schedule) in Schedule::several(2).enumerate() {
        let run = |mode, patience| {
            let run = case.run(Some(mode)).schedule(schedule).env("TEST_PATIENCE", patience);
            matches_reference(&run, &reference)
        };
        if index == 0 {
            for mode in ["off", "always", "auto"].into_iter().filter(|&mode| mode != case.master) {
                run(mode, "0");
            }
        }
        let attempts = if case.master == "auto" { &PATIENCE[..] } else { &PATIENCE[..1] };
        let mut outcome = run(&case.master, attempts[0]);
        for patience in &attempts[1..] {
            if outcome.report().native_for("compiling") > 0
                && !case.unmet(outcome.report()).is_empty()
            {
                outcome = run(&case.master, patience);
            }
        }
        assert_as_expected(case, &outcome);
    }
}

/// Runs under the shim, which must change no output, print nothing and account for every launch.
pub fn matches_reference(run: &Run, reference: &str) -> Outcome {
    let outcome = run.succeeds();
    assert!(outcome.stdout == reference, "without the shim it printed:\n{reference}");
    assert!(
        !outcome.stderr.lines().any(|line| line.starts_with("warpshim")),
        "the shim complained"
    );
    let report = outcome.report();
    assert_eq!(report.total("native_reasons"), report.native(), "each native launch has a reason");
    assert_eq!(report.total("seal_reasons"), report.count("residencies"), "each residency ends");
    outcome
}

pub fn assert_as_expected(case: &Case, outcome: &Outcome) {
    let unmet = case.unmet(outcome.report());
    assert!(unmet.is_empty(), "{}: {}", case.name, unmet.join("; "));
}
