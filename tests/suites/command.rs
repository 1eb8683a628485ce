//! `warpshim run`.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use warpshim_tests::{Outcome, Program, Run, command, library};

use crate::interpose::mocks::{assert_one_line, client_program, driver, on_mock_driver};
use crate::settings::copies_in;

fn run<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Run {
    on_mock_driver(command()).arg("run").args(arguments)
}

#[track_caller]
pub fn assert_refused(outcome: &Outcome, status: i32, message: &str) {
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
fn a_switchs_value_is_not_taken_for_the_program() {
    assert_refused(&run(["--swap", "true", "--", "echo"]).outcome(), 2, "write --swap=true");
    assert_refused(&run(["--summary", "OFF", "echo"]).outcome(), 2, "write --summary=OFF");
    for meant in [&["--swap", "true"][..], &["--swap", "--", "true", "x"], &["--swap", "echo", "x"]]
    {
        run([]).args(meant).succeeds();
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
fn a_sanitized_program_starts_under_the_shim_and_keeps_its_own_options() {
    for sanitizer in ["-fsanitize=address", "-fsanitize=undefined"] {
        let program = Program::new("interpose/client.c").flags([sanitizer]).build();
        for run in [run([]), run([]).args(["env", "-u", "ASAN_OPTIONS"])] {
            let outcome = run.arg(&program).arg("owners").succeeds();
            assert_eq!(outcome.stdout, "libwarpshim.so libwarpshim.so\n");
        }
    }
    let nested = run([]).arg(command()).args(["run", "printenv", "ASAN_OPTIONS"]);
    let outcome = nested.env("ASAN_OPTIONS", "exitcode=7").succeeds();
    assert_eq!(outcome.stdout, "verify_asan_link_order=0:exitcode=7\n");
}

#[test]
fn a_link_to_the_command_finds_the_library() {
    let scratch = tempfile::tempdir().unwrap();
    let link = scratch.path().join("a link");
    symlink(command(), &link).unwrap();
    let outcome = Run::without_gpu(link).args(["run", "printenv", "LD_PRELOAD"]).succeeds();
    assert!(outcome.stdout.ends_with("/libwarpshim.so\n"));
}

/// Through another process: a child that some test forks could hold a file of ours open for writing,
/// and then it would not run.
fn place(source: &Path, destination: &Path, mode: &str) {
    Run::without_gpu("install").args(["-m", mode]).args([source, destination]).succeeds();
}

pub fn script(directory: &Path, name: &str, text: &str) -> PathBuf {
    let (draft, script) = (directory.join("draft"), directory.join(name));
    fs::write(&draft, text).unwrap();
    place(&draft, &script, "755");
    script
}

/// A program that says whether the library is in it, and then runs its arguments.
fn witness<'a>(flags: impl IntoIterator<Item = &'a str>) -> PathBuf {
    Program::new("command/witness.c").flags(flags).build()
}

/// `--launcher` shows what would have happened.
#[track_caller]
fn assert_refused_rightly(program: &Path, obstacle: &str) {
    assert_refused(&run([]).arg(program).outcome(), 125, obstacle);
    assert_eq!(run(["--launcher"]).arg(program).succeeds().stdout, "without\n");
}

#[test]
fn the_program_never_runs_with_a_missing_or_damaged_library() {
    let scratch = tempfile::tempdir().unwrap();
    place(&command(), scratch.path(), "755");
    let echo = Run::without_gpu(scratch.path().join("warpshim")).args(["run", "echo"]);
    assert_refused(&echo.outcome(), 125, "libwarpshim.so is missing");
    let program = fs::read(witness([])).unwrap();
    for contents in [b"not a library", &fs::read(library()).unwrap()[..100_000], &program] {
        fs::write(scratch.path().join("libwarpshim.so"), contents).unwrap();
        assert_refused(&echo.outcome(), 125, "cannot load the library");
    }
}

#[test]
fn a_static_program_is_refused_by_path_by_name_and_as_an_interpreter() {
    let scratch = tempfile::tempdir().unwrap();
    for linking in ["-static", "-static-pie"] {
        assert_refused_rightly(&witness([linking]), "witness is statically linked");
    }
    let program = scratch.path().join("witness");
    place(&witness(["-static"]), &program, "755");
    assert_refused(&run(["witness"]).env("PATH", scratch.path()).outcome(), 125, "statically");
    let script = script(scratch.path(), "script", &format!("#! {} -x\n", program.display()));
    assert_refused(&run([]).arg(script).outcome(), 125, "its interpreter /");
}

#[test]
fn with_warpshim_disabled_a_static_program_runs() {
    let disabled = run([]).arg(witness(["-static"])).env("WARPSHIM_DISABLE", "1");
    assert_eq!(disabled.succeeds().stdout, "without\n");
}

#[test]
fn what_a_static_launcher_starts_gets_the_library() {
    let outcome = run(["--launcher"]).args([witness(["-static"]), witness([])]).succeeds();
    assert_eq!(outcome.stdout, "without\nwith\n");
}

#[test]
fn a_program_for_another_libc_or_processor_is_refused() {
    let for_musl = witness(["-Wl,--dynamic-linker=/lib/ld-musl-x86_64.so.1"]);
    assert_refused(&run([]).arg(for_musl).outcome(), 125, "musl");

    let scratch = tempfile::tempdir().unwrap();
    let [draft, for_arm] = ["draft", "arm"].map(|name| scratch.path().join(name));
    let mut elf = fs::read(witness([])).unwrap();
    let (machine, aarch64) = (18, 183);
    elf[machine] = aarch64;
    fs::write(&draft, elf).unwrap();
    place(&draft, &for_arm, "755");
    assert_refused(&run([]).arg(for_arm).outcome(), 125, "not an x86-64 program");
}

#[test]
fn a_program_that_would_become_another_user_or_group_is_refused() {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = scratch.path().join("witness");
    place(&witness([]), &program, "6755");
    assert_eq!(run([]).arg(&program).succeeds().stdout, "with\n", "it is our own");

    // Only root can give a file away.
    if program.metadata().unwrap().uid() != 0 {
        return assert_refused(&run(["passwd", "--help"]).outcome(), 125, "is set-user-ID");
    }
    chown(&program, Some(1), Some(1)).unwrap();
    for (mode, obstacle) in [("4755", "is set-user-ID"), ("2755", "is set-group-ID")] {
        Run::without_gpu("chmod").arg(mode).arg(&program).succeeds();
        assert_refused_rightly(&program, obstacle);
        let unprivileged = Run::without_gpu("setpriv").arg("--no-new-privs").arg(command());
        assert_eq!(unprivileged.arg("run").arg(&program).succeeds().stdout, "with\n");
    }
}

#[test]
fn scripts_and_the_dynamic_linker_itself_get_the_library() {
    let scratch = tempfile::tempdir().unwrap();
    for first_line in ["#!/bin/sh", "#!/usr/bin/env sh", "# a shell runs a script without a #!"] {
        let script = script(scratch.path(), "script", &format!("{first_line}\nexec \"$1\"\n"));
        assert_eq!(run([]).args([script, witness([])]).succeeds().stdout, "with\n");
    }
    assert_eq!(run(["/lib64/ld-linux-x86-64.so.2"]).arg(witness([])).succeeds().stdout, "with\n");
}

#[test]
fn a_program_that_is_there_and_is_not_found_has_the_cause_named() {
    let scratch = tempfile::tempdir().unwrap();
    for (program, cause) in [
        (script(scratch.path(), "dos", "#!/bin/sh\r\necho\r\n"), "ends in CRLF"),
        (script(scratch.path(), "old", "#!/no/python\n"), "interpreter /no/python is missing"),
        (witness(["-Wl,--dynamic-linker=/no/ld.so"]), "dynamic linker is missing"),
    ] {
        assert_refused(&run([]).arg(program).outcome(), 127, cause);
    }
}

#[test]
fn a_directory_or_a_named_pipe_cannot_be_executed() {
    let scratch = tempfile::tempdir().unwrap();
    let pipe = scratch.path().join("pipe");
    Run::without_gpu("mkfifo").arg("--mode=755").arg(&pipe).succeeds();
    for program in [scratch.path(), &pipe] {
        assert_refused(&run([]).arg(program).outcome(), 126, "Permission denied");
    }
}
