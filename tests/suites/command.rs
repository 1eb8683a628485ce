//! `warpshim run`.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use warpshim_tests::{Outcome, Run, command, library};

use crate::interpose::mocks::{assert_one_line, client_program, driver, on_mock_driver};
use crate::settings::copies_in;

fn run<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Run {
    on_mock_driver(command()).arg("run").args(arguments)
}

#[track_caller]
fn assert_refused(outcome: &Outcome, status: i32, message: &str) {
    assert_eq!((outcome.status.code(), outcome.stdout.as_str()), (Some(status), ""));
    assert_one_line(&outcome.stderr, message);
}

#[test]
fn the_program_runs_under_the_shim() {
    let outcome = run(["--summary", "--"]).arg(client_program()).arg("owners").succeeds();
    assert_eq!(outcome.stdout, "libwarpshim.so libwarpshim.so\n");
    assert!(outcome.stderr.starts_with("warpshim: summary of client"));
}

#[test]
fn arguments_pass_untouched_with_or_without_the_dashes() {
    for dashes in [&["--"][..], &[]] {
        let words = ["printf", "[%s]", "--summary", "a b", "", "--", "$HOME", "--help"];
        let outcome = run([]).args(dashes).args(words).succeeds();
        assert_eq!(outcome.stdout, "[--summary][a b][][--][$HOME][--help]");
    }
}

#[test]
fn the_programs_status_or_signal_is_the_commands() {
    assert_eq!(run(["sh", "-c", "exit 7"]).outcome().status.code(), Some(7));
    assert_eq!(run(["sh", "-c", "kill -USR1 $$"]).outcome().status.signal(), Some(10));
}

#[test]
fn an_ignored_or_default_sigpipe_is_inherited() {
    let signals = |option: &str, prefix: &[&Path]| {
        let env = Run::without_gpu("env").arg(option).args(prefix);
        env.arg(client_program()).arg("signals").succeeds().stdout.clone()
    };
    let options = ["--ignore-signal=PIPE", "--default-signal=PIPE"];
    let plain = options.map(|option| signals(option, &[]));
    assert_ne!(plain[0], plain[1]);
    assert_eq!(options.map(|option| signals(option, &[&command(), Path::new("run")])), plain);
}

#[test]
fn a_flag_outranks_its_variable_and_the_last_flag_wins() {
    let flags = ["--master", "auto", "--master=OFF", "--summary=no", "--narrow-threads", "64"];
    let print = ["printenv", "WARPSHIM_MASTER", "WARPSHIM_SUMMARY", "WARPSHIM_NARROW_THREADS"];
    let outcome = run(flags).args(print).env("WARPSHIM_MASTER", "bad").succeeds();
    assert_eq!(outcome.stdout, "OFF\nno\n64\n");
}

#[test]
fn a_bad_value_exits_2_before_the_program_starts() {
    assert_refused(&run(["--master", "maybe", "echo"]).outcome(), 2, "--master");
    assert_refused(&run(["--narrow-threads", "-1", "echo"]).outcome(), 2, "a whole number");
    assert_refused(&run(["echo"]).env("WARPSHIM_LOG", "loud").outcome(), 2, "WARPSHIM_LOG");
    for usage in [run([]), run(["--sumary", "--", "echo"])] {
        assert_eq!(usage.outcome().status.code(), Some(2));
    }
}

#[test]
fn an_unknown_variable_gets_one_warning_however_many_processes_follow() {
    let nested = run([]).arg(command()).arg("run").arg(client_program()).arg("children");
    let outcome = nested.env("WARPSHIM_MASTR", "off").succeeds();
    assert_one_line(&outcome.stderr, "the nearest is WARPSHIM_MASTER");
}

#[test]
fn a_program_that_is_missing_or_cannot_run_gives_a_shells_status() {
    assert_refused(&run(["./no such\nprogram"]).outcome(), 127, "./no such\\nprogram");
    assert_refused(&run(["/etc/passwd"]).outcome(), 126, "Permission denied");
}

#[test]
fn a_relative_report_lands_where_the_command_was_typed() {
    let scratch = tempfile::Builder::new().prefix("100%p ").tempdir().unwrap();
    let elsewhere = run(["--report", "r.json", "env", "--chdir=/"]).arg(client_program());
    elsewhere.arg("by_dlsym").directory(scratch.path()).succeeds();
    assert_eq!(copies_in(&fs::read_to_string(scratch.path().join("r.json")).unwrap()), 3);
}

#[test]
fn nested_runs_preload_the_library_once_and_keep_the_others() {
    let nested =
        run(["--log=error"]).arg(command()).args(["run", "printenv", "LD_PRELOAD", "WARPSHIM_LOG"]);
    let outcome = nested.env("LD_PRELOAD", format!("libm.so.6 {}", driver().display())).succeeds();
    let library = library().canonicalize().unwrap();
    assert_eq!(
        outcome.stdout,
        format!("{}:libm.so.6:{}\nerror\n", library.display(), driver().display())
    );
}

#[test]
fn a_link_to_the_command_finds_the_library() {
    let scratch = tempfile::tempdir().unwrap();
    let link = scratch.path().join("a link");
    symlink(command(), &link).unwrap();
    let outcome = Run::without_gpu(link).args(["run", "printenv", "LD_PRELOAD"]).succeeds();
    assert!(outcome.stdout.ends_with("/libwarpshim.so\n"));
}

#[test]
fn the_program_never_runs_without_the_library() {
    let whole = fs::read(library()).unwrap();
    for (directory, contents, message) in [
        ("missing", None, "libwarpshim.so is missing"),
        ("damaged", Some(&b"not a library"[..]), "cannot load the library"),
        ("my tools", Some(&whole), "a space or a colon"),
        ("a:b", Some(&whole), "a space or a colon"),
        ("$LIB", Some(&whole), "cannot load the library"),
    ] {
        let scratch = tempfile::tempdir().unwrap();
        let directory = scratch.path().join(directory);
        fs::create_dir(&directory).unwrap();
        // A child that another test forks could hold our own copy open, and then it would not run.
        Run::without_gpu("cp").args([&command(), &directory]).succeeds();
        if let Some(contents) = contents {
            fs::write(directory.join("libwarpshim.so"), contents).unwrap();
        }
        let outcome = Run::without_gpu(directory.join("warpshim")).args(["run", "echo"]).outcome();
        assert_refused(&outcome, 125, message);
    }
}
