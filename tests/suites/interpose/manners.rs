//! The process is the program's.

use std::collections::BTreeSet;
use std::process::Command;

use warpshim_tests::{Run, library};

use super::mocks::{client, counts, unchanged};

#[test]
fn signal_handlers_stdout_and_stderr_are_identical() {
    assert_eq!(counts(&unchanged(client("signals").arg("use-cuda"))), [3, 3, 0]);
}

#[test]
fn errno_is_the_programs_on_the_way_in_and_the_drivers_on_the_way_out() {
    assert!(unchanged(client("error_number")).stdout.contains("errno 33"));
}

#[test]
fn no_thread_file_or_report_comes_before_cuinit() {
    assert!(unchanged(client("footprint").env("WARPSHIM_SUMMARY", "1")).reports.is_empty());
}

#[test]
fn a_namespace_or_a_deep_binding_is_passed_on_in_silence_before_cuinit() {
    assert!(unchanged(client("unusual_opens")).stdout.starts_with("libabsent.so: cannot open"));
}

#[test]
fn a_program_that_never_uses_cuda_hears_nothing_even_of_bad_settings() {
    let shell = Run::without_gpu("sh").args(["-c", "ls / | sort"]);
    let run =
        shell.env("WARPSHIM_MASTER", "bad").env("WARPSHIM_SLIP", "1").env("WARPSHIM_LOG", "debug");
    assert!(unchanged(run).reports.is_empty());
}

#[test]
fn each_process_that_used_cuda_reports_and_an_idle_forked_child_does_not() {
    let outcome = unchanged(client("children"));
    let mut copies: Vec<_> = outcome.reports.iter().map(|it| it.count("copies.native")).collect();
    copies.sort_unstable();
    assert_eq!(copies, [1, 2, 3]);
}

#[test]
fn calls_from_exit_handlers_work_before_and_after_the_report() {
    let outcome = unchanged(client("exit_handlers"));
    assert_eq!(outcome.stdout.lines().count(), 2);
    assert_eq!(counts(&outcome), [0, 1, 0]);
}

#[test]
fn the_library_exports_little_but_the_api_and_needs_nothing_private() {
    let symbols = |which| {
        let output = Command::new("nm").args(["--dynamic", which]).arg(library()).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    let exports = symbols("--defined-only");
    let names = exports.lines().filter_map(|line| line.split(' ').next_back());
    let others: BTreeSet<_> =
        names.filter(|it| !it.starts_with("cu") && !it.starts_with("nccl")).collect();
    assert_eq!(
        Vec::from_iter(others),
        [
            "__asan_default_options",
            "dlmopen",
            "dlopen",
            "dlsym",
            "dlvsym",
            "nvmlDeviceGetMemoryInfo",
            "nvmlDeviceGetMemoryInfo_v2"
        ]
    );
    let imports = symbols("--undefined-only");
    assert!(imports.contains("@GLIBC_2") && !imports.contains("GLIBC_PRIVATE"));
}

#[test]
fn the_library_brings_only_the_unwinder_into_a_process() {
    let output = Command::new("readelf").arg("--dynamic").arg(library()).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let needed = text.lines().filter_map(|line| line.split_once("Shared library: ["));
    // Before glibc 2.34, two parts of libc are libraries of their own.
    let is_libc =
        |it: &str| ["libc.", "libdl.", "libpthread.", "ld-"].iter().any(|at| it.starts_with(at));
    assert_eq!(Vec::from_iter(needed.map(|it| it.1).filter(|it| !is_libc(it))), ["libgcc_s.so.1]"]);
}
