//! Settings under a bare preload, and the report and summary that they ask for.

use std::fs;
use std::os::unix::fs::{FileTypeExt, symlink};
use std::path::Path;

use serde_json::Value;
use warpshim_tests::{Outcome, Run};

use crate::interpose::mocks::{assert_one_line, client, unchanged, unchanged_but_for};

fn report_to(path: impl AsRef<Path>) -> Run {
    client("by_dlsym").env("WARPSHIM_REPORT", path.as_ref())
}

pub fn copies_in(report: &str) -> u64 {
    serde_json::from_str::<Value>(report).unwrap()["copies"]["native"].as_u64().unwrap()
}

fn refused(variable: &str, value: &str) -> Outcome {
    let outcome =
        client("by_dlsym").shim().env("WARPSHIM_LOG", "off").env(variable, value).outcome();
    assert_eq!(outcome.stdout, "cuInit gave 1, then 1\n");
    outcome
}

#[test]
fn a_bad_value_makes_cuinit_fail_after_one_line_even_with_the_log_off() {
    for (variable, value, accepted) in [
        ("WARPSHIM_MASTER", "sometimes", "auto, always, off"),
        ("WARPSHIM_DISABLE", "2", "1 or 0"),
        ("WARPSHIM_LOG", "loud\nlouder", "off, error, warn, info, debug"),
        ("WARPSHIM_NARROW_THREADS", "4,096", "a whole number"),
        ("WARPSHIM_IDLE_MICROSECONDS", "50us", "from 0 to 1000000"),
    ] {
        let outcome = refused(variable, value);
        assert_one_line(&outcome.stderr, variable);
        assert!(outcome.stderr.contains(accepted));
    }
}

#[test]
fn values_from_a_file_saved_on_windows_work() {
    let run = client("by_dlsym").env("WARPSHIM_MASTER", "Off\r").env("WARPSHIM_LOG", "\r");
    assert_eq!(
        unchanged(run.env("WARPSHIM_SUMMARY", " No\r")).report().native_for("master-off"),
        2
    );
}

#[test]
fn an_unknown_variable_gets_one_warning_with_the_nearest_name() {
    let run = client("closed_driver").env("WARPSHIM_SUMARY", "1");
    unchanged_but_for("the nearest is WARPSHIM_SUMMARY", run.clone());
    unchanged(run.env("WARPSHIM_LOG", "error"));
}

#[test]
fn the_summary_shows_the_counters_on_stderr() {
    let outcome = client("by_dlsym").master("off").env("WARPSHIM_SUMMARY", "yes").succeeds();
    let rows: Vec<Vec<_>> =
        outcome.stderr.lines().map(|row| row.split_whitespace().collect()).collect();
    assert_eq!(rows[0][..4], ["warpshim:", "summary", "of", "client"]);
    assert!(rows.contains(&vec!["launches", "0", "2"]) && rows.contains(&vec!["copies", "0", "3"]));
    assert!(rows.iter().any(|row| row.starts_with(&["master-off", "2"])));
}

#[test]
fn a_relative_report_lands_where_the_program_was_and_leaves_nothing_else() {
    let scratch = tempfile::Builder::new().prefix("100%p é ").tempdir().unwrap();
    let report = scratch.path().join("my report.json");
    fs::write(&report, "an older and much longer report".repeat(1000)).unwrap();
    let run = client("leave_directory").env("WARPSHIM_REPORT", "my report.json");
    unchanged(run.directory(scratch.path()));
    assert_eq!(copies_in(&fs::read_to_string(report).unwrap()), 1);
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 1);
}

#[test]
fn a_report_that_cannot_be_written_costs_one_line_and_not_the_exit_status() {
    let scratch = tempfile::tempdir().unwrap();
    unchanged_but_for(
        "missing/r.json: No such file",
        report_to(scratch.path().join("missing/r.json")),
    );
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
}

#[test]
fn a_report_follows_a_link_and_leaves_it_in_place() {
    let scratch = tempfile::tempdir().unwrap();
    let (link, file) = (scratch.path().join("link"), scratch.path().join("file"));
    fs::write(&file, "").unwrap();
    symlink(&file, &link).unwrap();
    unchanged(report_to(&link));
    assert!(link.is_symlink());
    assert_eq!(copies_in(&fs::read_to_string(file).unwrap()), 3);
}

#[test]
fn a_pipe_without_a_reader_does_not_hold_up_the_exit() {
    let scratch = tempfile::tempdir().unwrap();
    let pipe = scratch.path().join("pipe");
    Run::without_gpu("mkfifo").arg(&pipe).succeeds();
    unchanged_but_for("cannot write the report", report_to(&pipe));
    assert!(fs::metadata(pipe).unwrap().file_type().is_fifo());
}

#[test]
fn a_report_to_stderr_neither_overwrites_nor_is_overwritten() {
    let run = report_to("/dev/stderr").env("WARPSHIM_SLIP", "1").env("WARPSHIM_SUMMARY", "1");
    let outcome = run.shim().succeeds();
    let (warning, rest) = outcome.stderr.split_once('\n').unwrap();
    assert_one_line(warning, "WARPSHIM_SLIP");
    assert_eq!(copies_in(rest.split_once("warpshim: summary").unwrap().0), 3);
}
