//! The software GPU catches bugs planted in plain CUDA programs, and passes their correct twins.
//! Those that need no host are among the engine's own tests.

use warpshim_tests::{Program, Run, Schedule, seeds};

fn planted(case: &str, twin: &str) -> Run {
    Run::new(Program::new("planted/bugs.cu").build()).args([case, twin])
}

#[test]
fn a_kernel_resident_across_a_free_is_reported_as_a_deadlock() {
    let hung = planted("free", "buggy").env("SOFTGPU_STALL_SECONDS", "1").succeeds();
    assert_eq!(hung.stdout, "cudaErrorLaunchTimeout\n");
    assert!(hung.stderr.contains("deadlock"));
    for schedule in Schedule::several(4) {
        assert_eq!(planted("free", "correct").schedule(schedule).succeeds().stdout, "fine\n");
    }
}

#[test]
fn a_lost_fence_breaks_a_handshake_with_the_host() {
    for seed in seeds(3) {
        let outcome = |twin| planted("handshake", twin).seed(seed).succeeds();
        assert_eq!(outcome("buggy").stdout, "neither side saw the other\n");
        assert_eq!(outcome("correct").stdout, "fine\n");
    }
}

#[test]
fn cooperative_groups_and_libdevice_are_right_on_every_seed() {
    for architecture in ["-arch=sm_75", "-arch=sm_90"] {
        let program = Program::new("planted/library_code.cu").flags([architecture]).build();
        for schedule in Schedule::several(6) {
            assert_eq!(Run::new(&program).schedule(schedule).succeeds().stdout, "fine\n");
        }
    }
}
