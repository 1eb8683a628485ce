//! The property: no race-free program of launches, copies, events, captures, frees and waits gives
//! another result, or hangs, with the master on. `tests/programs/random_calls.cu` generates them.

use warpshim_tests::{Build, Schedule};

use crate::programs::{matches_reference, meets_expectation};

#[test]
fn random_programs_show_no_difference_and_no_hang() {
    for case in Build::named("random-calls").cases() {
        for schedule in Schedule::several(4) {
            let script = schedule.seed.unwrap_or_default().to_string();
            let run = |mode| case.run(mode).schedule(schedule).env("TEST_SCRIPT", &script);
            let reference = run(None).succeeds().stdout.clone();
            meets_expectation(&case, |_| matches_reference(&run(Some("always")), &reference));
            matches_reference(&run(Some("auto")), &reference);
        }
    }
}
