//! The property: no race-free program of launches, copies, events, captures, frees and waits gives
//! another result, or hangs, with the master on. `tests/programs/random_calls.cu` generates them.

use warpshim_tests::{Build, Schedule};

use crate::programs::{matches_reference, meets_expectation};

#[test]
fn random_programs_show_no_difference_and_no_hang() {
    for case in Build::named("random-calls").cases() {
        for schedule in Schedule::several(4) {
            let script = schedule.seed.unwrap_or_default().to_string();
            let run = |mode, patience| {
                let run = case.run(mode).schedule(schedule).env("TEST_SCRIPT", &script);
                run.env("TEST_PATIENCE", patience)
            };
            let reference = run(None, "0").succeeds().stdout.clone();
            meets_expectation(&case, |patience| {
                matches_reference(&run(Some(&case.master), patience), &reference)
            });
        }
    }
}
