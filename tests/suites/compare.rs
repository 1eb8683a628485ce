//! `warpshim compare`. The statistics and the comparison of text have unit tests beside their code.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};
use warpshim_tests::{Run, Signal, command, library, root, samples};

use crate::command::assert_refused;
use crate::interpose::mocks::{client_program, directory_of, driver, on_mock_driver};

/// Lets a script ask whether the library is in it.
const PRELUDE: &str = "shimmed() { grep -q libwarpshim /proc/$$/maps; }; ";

fn compare(flags: &[&str], script: &str) -> Run {
    with_script(on_mock_driver(command()), flags, script)
}

/// From a shell line in which `"$@"` is the comparison.
fn compare_in(line: &str, script: &str) -> Run {
    with_script(
        Run::without_gpu("bash").args(["-c", line, "-"]).arg(command()),
        &["--json"],
        script,
    )
}

fn with_script(warpshim: Run, flags: &[&str], script: &str) -> Run {
    let run = warpshim.args(["compare", "--runs", "2"]).args(flags);
    run.args(["--", "sh", "-c", &format!("{PRELUDE}{script}")])
}

/// The JSON of a run that must exit with `status`.
#[track_caller]
fn verdict(run: Run, status: i32) -> Value {
    let outcome = run.outcome();
    println!("{outcome}");
    assert_eq!(outcome.status.code(), Some(status));
    let verdict: Value = serde_json::from_str(&outcome.stdout).unwrap();
    let [low, speedup, high] =
        ["speedup_low", "speedup", "speedup_high"].map(|key| verdict[key].as_f64().unwrap());
    assert!(0.0 < low && low <= speedup && speedup <= high);
    verdict
}

#[track_caller]
fn verdict_of(script: &str, status: i32) -> Value {
    verdict(compare(&["--json"], script), status)
}

/// What a script wrote to the file `log`, over all its runs.
fn log_of(run: Run) -> String {
    let scratch = tempfile::tempdir().unwrap();
    run.directory(scratch.path()).succeeds();
    fs::read_to_string(scratch.path().join("log")).unwrap()
}

fn is_alive(pid: &str) -> bool {
    Path::new("/proc").join(pid).exists()
}

#[test]
fn the_sides_take_turns_after_a_warm_up() {
    let script = "shimmed && printf S >>log || printf b >>log";
    assert_eq!(log_of(compare(&["--runs", "4"], script)), "bSbSSbbSSb");
}

#[test]
fn the_speed_up_is_that_of_the_times_that_are_listed() {
    let verdict = verdict_of("shimmed || sleep 0.1", 0);
    let product = |side: &str| {
        let seconds = verdict[side]["seconds"].as_array().unwrap();
        assert_eq!(seconds.len(), 2);
        seconds.iter().map(|it| it.as_f64().unwrap()).product::<f64>()
    };
    assert!(product("bare") >= 0.01);
    let expected = (product("bare") / product("warpshim")).sqrt();
    assert!((verdict["speedup"].as_f64().unwrap() / expected - 1.0).abs() < 1e-9);
}

#[test]
fn one_run_gives_numbers_but_no_judgement_and_none_is_refused() {
    assert_eq!(verdict(compare(&["--json", "--runs=1"], "sleep 0.5"), 0)["speed"], "too-few-runs");
    for runs in ["0", "-1", "many", "1001"] {
        let outcome = compare(&["--runs", runs], "echo").outcome();
        assert_eq!((outcome.status.code(), outcome.stdout.as_str()), (Some(2), ""));
        assert!(outcome.stderr.contains("--runs"));
    }
}

#[test]
fn timings_dates_and_pids_are_set_aside_and_a_result_beside_them_is_not() {
    let noise = "$(date) pid $$ took $(date +%N) ns";
    let same = verdict_of(&format!("echo {noise} sum 42; echo {noise} >&2"), 0);
    assert_eq!(same["same_output"], true);
    assert!(same["set_aside"]["words"].as_u64().unwrap() >= 4);

    let wrong =
        verdict_of(&format!("echo start; echo {noise} sum $(shimmed && echo 43 || echo 42)"), 1);
    assert_eq!((&wrong["same_output"], &wrong["difference"]["line"]), (&json!(false), &json!(2)));
    assert!(wrong["difference"]["warpshim"].as_str().unwrap().ends_with("sum 43"));
}

#[test]
fn a_timing_that_only_the_library_changes_is_a_difference_unless_its_line_is_measured() {
    let script = "shimmed && echo in 1.1 s || echo in 2.0 s";
    assert_eq!(verdict_of(script, 1)["same_output"], false);

    let stdout =
        compare(&[], &format!("echo -n $(date +%N) it/s ''; {script}")).succeeds().stdout.clone();
    assert!(stdout.contains("Output    the same\n"), "{stdout}");
    assert!(stdout.contains(" in 2.0 s\n") && stdout.contains(" in 1.1 s\n"));
}

#[test]
fn a_difference_in_one_run_of_stderr_is_shown_safely() {
    let script = r"! shimmed || ! mkdir once 2>/dev/null || printf '\033[2Jbad\n' >/dev/stderr; echo ok >/dev/stderr";
    let scratch = tempfile::tempdir().unwrap();
    let outcome = compare(&[], script).directory(scratch.path()).outcome();
    assert_eq!((outcome.status.code(), outcome.stderr.as_str()), (Some(1), ""));
    assert!(outcome.stdout.contains("DIFFERENT, first at line 1 of stderr"));
    assert!(outcome.stdout.contains("\\u{1b}[2Jbad") && !outcome.stdout.contains('\x1b'));
}

#[test]
fn bare_runs_that_disagree_leave_the_output_unjudged() {
    let verdict = verdict_of("head -c 99999 /dev/urandom", 0);
    assert_eq!((&verdict["same_output"], &verdict["difference"]), (&json!(false), &Value::Null));
    assert_eq!(verdict["unclear_difference"]["in"], "stdout");
}

#[test]
fn output_larger_than_memory_is_compared_to_its_last_byte() {
    let small = r#"ulimit -d 32768; exec "$@""#;
    let last = "shimmed && echo a || echo b";
    let binary = verdict(compare_in(small, &format!("head -c 50000000 /dev/zero; {last}")), 1);
    assert_eq!(binary["difference"]["byte"], 50_000_001);
    let line = format!("head -c 50000000 /dev/zero | tr '\\0' x; echo; {last}");
    assert_eq!(verdict(compare_in(small, &line), 1)["difference"]["line"], 2);
}

#[test]
fn a_failure_is_put_down_to_the_side_that_has_it() {
    let killed = verdict_of("! shimmed || { echo oh no >&2; kill -KILL $$; }", 1);
    let failure =
        json!({"runs": 3, "ending": "killed by signal 9 (SIGKILL)", "last_line": "oh no"});
    assert_eq!(
        (&killed["warpshim"]["failure"], &killed["bare"]["failure"]),
        (&failure, &Value::Null)
    );
    assert_eq!(
        (&killed["difference"]["in"], &killed["speed"]),
        (&json!("status"), &json!("failed"))
    );

    assert_eq!(verdict_of("shimmed", 1)["bare"]["failure"]["ending"], "exit status 1");
    assert_eq!(verdict_of("exit 7", 3)["same_output"], true);
    let stdout = compare(&[], "echo no data; exit 7").outcome().stdout.clone();
    assert!(stdout.contains("3 of 3 runs without warpshim failed, the first with: exit status 7"));
}

#[test]
fn a_command_that_works_only_once_is_not_blamed_on_the_library() {
    let scratch = tempfile::tempdir().unwrap();
    let verdict = verdict(compare(&["--json"], "mkdir out").directory(scratch.path()), 3);
    assert_eq!(
        (&verdict["bare"]["failure"]["runs"], &verdict["difference"]),
        (&json!(2), &Value::Null)
    );
}

#[test]
fn what_cannot_be_compared_is_refused() {
    let compare = || Run::without_gpu(command()).arg("compare");
    assert_refused(&compare().arg("./missing").outcome(), 127, "cannot run ./missing");
    assert_refused(&compare().arg("/etc/passwd").outcome(), 126, "Permission denied");
    assert_refused(&compare().args(["--master", "maybe", "true"]).outcome(), 2, "--master");
    assert_refused(
        &compare().arg(command()).args(["run", "true"]).outcome(),
        125,
        "no run would be bare",
    );
    assert_refused(&compare().arg("true").env("TMPDIR", "/missing").outcome(), 125, "TMPDIR");
}

#[test]
fn bare_runs_have_neither_the_library_nor_its_settings() {
    let script = "shimmed || echo $LD_PRELOAD $(env | grep WARPSHIM_) >>log";
    let nested = on_mock_driver(command()).args(["run", "--master", "off", "--"]).arg(command());
    let run = with_script(nested.env("LD_PRELOAD", "libm.so.6"), &["--weight", "2"], script);
    assert_eq!(log_of(run), "libm.so.6\n".repeat(3));

    let script =
        "shimmed && echo $WARPSHIM_WEIGHT $WARPSHIM_MASTER >>log || echo ${LD_PRELOAD-unset} >>log";
    let run = compare(&["--weight=2", "--runs=1"], script).env("LD_PRELOAD", library());
    assert_eq!(log_of(run.env("WARPSHIM_MASTER", "off")), "unset\n2 off\n2 off\nunset\n");
}

#[test]
fn every_run_reads_the_same_stdin() {
    let each = |line, script| log_of(compare_in(line, &format!("{script} >>log")));
    assert_eq!(each(r#"seq 200000 | "$@""#, "tail -n 1"), "200000\n".repeat(6));
    assert_eq!(each(r#"{ echo a; sleep 1; echo b; } | "$@""#, "cat"), "a\nb\n".repeat(6));
    assert_eq!(each(r#"seq 3 >in; { read -r; "$@"; } <in"#, "cat"), "2\n3\n".repeat(6));
    assert_eq!(each(r#"yes | "$@""#, "head -n 1"), "y\n".repeat(6));
    assert_eq!(each(r#""$@" <&-"#, "wc -c"), "0\n".repeat(6));
    // The writer is a child of the process that becomes the command, and must outlive the first run.
    let late = r#"exec "$@" < <(until test -e log; do sleep 0.1; done; sleep 2; echo late)"#;
    assert_eq!(each(late, "{ ! shimmed || cat; }"), "late\n".repeat(3));
}

#[test]
fn a_pipe_that_never_closes_does_not_hang_it() {
    let note_after = |script| {
        let mut running = compare(&["--json"], script).start();
        running.say("a line");
        running.wait_until("it ends", || (!running.is_running()).then_some(()));
        serde_json::from_str::<Value>(&running.succeeds().stdout).unwrap()["notes"][0].clone()
    };
    assert_eq!(note_after("read line"), Value::Null);
    assert!(note_after("test $(wc -c) = 7").as_str().unwrap().contains("ended after 7 B"));
}

#[test]
fn on_a_terminal_it_shows_progress_and_no_run_waits_for_keys() {
    let line =
        format!("{} compare --runs 1 -- sh -c 'cat; cat /dev/tty; sleep 0.3'", command().display());
    let terminal = Run::without_gpu("script").args([
        "-qec",
        &format!("stty cols 80 rows 24; {line}"),
        "/dev/null",
    ]);
    let running = terminal.env("TERM", "xterm").start();
    running.wait_until("it ends", || (!running.is_running()).then_some(()));
    let screen = &running.succeeds().stdout;
    assert!(screen.contains("run 1 of 1 with warpshim") && screen.contains("Speed-up"), "{screen}");
}

#[test]
fn processes_that_a_run_leaves_are_ended_though_they_hold_its_output_open() {
    let scratch = tempfile::tempdir().unwrap();
    let script = "setsid sleep 999 & echo $! >>log";
    let verdict = verdict(compare(&["--json", "--runs=1"], script).directory(scratch.path()), 0);
    assert!(verdict["notes"][0].as_str().unwrap().contains("left processes running"));
    assert!(!fs::read_to_string(scratch.path().join("log")).unwrap().lines().any(is_alive));
}

#[test]
fn a_script_that_signals_its_own_group_does_not_end_the_comparison() {
    verdict_of("trap '' TERM; kill 0", 0);
}

#[test]
fn an_interruption_leaves_no_process_and_no_file() {
    for signal in [Signal::INT, Signal::TERM] {
        let [scratch, temporary] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let script = "! shimmed || { trap '' INT TERM; setsid sleep 999 & echo $$ $! >log; wait; }";
        let warpshim = Run::without_gpu("env").arg("--default-signal").arg(command());
        let run = with_script(warpshim, &[], script).env("TMPDIR", temporary.path());
        let running = run.directory(scratch.path()).start();
        let pids = running.wait_until("the warm-up has started", || {
            fs::read_to_string(scratch.path().join("log")).ok().filter(|it| it.ends_with('\n'))
        });
        running.signal(signal);
        let outcome = running.outcome();
        assert_eq!(outcome.status.signal(), Some(signal.as_raw()));
        assert!(outcome.stderr.contains("warm-up with warpshim: interrupted"));
        assert!(!pids.split_whitespace().any(is_alive));
        assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
    }
}

#[test]
fn a_program_that_never_uses_cuda_is_told_so() {
    let outcome = compare(&[], "echo hello").succeeds();
    assert!(outcome.stdout.contains("no process used CUDA"));
    assert_eq!(outcome.stderr, "");
}

#[test]
fn the_users_report_summary_and_trace_are_given_without_slowing_a_timed_run() {
    let scratch = tempfile::Builder::new().prefix("100%p ").tempdir().unwrap();
    let client = client_program();
    let script = format!(
        "echo ${{WARPSHIM_SUMMARY-no}}${{WARPSHIM_TRACE+trace}} >>log; {} by_dlsym",
        client.display()
    );
    let flags = ["--json", "--summary", "--trace", "trace", "--report", "report"];
    let run = compare(&flags, &script).env("TMPDIR", scratch.path()).directory(scratch.path());
    let outcome = run.succeeds();
    let read = |name| fs::read_to_string(scratch.path().join(name)).unwrap();
    assert_eq!(read("log"), "no\n".repeat(6) + "1trace\n");
    assert!(read("report").contains("native_reasons") && read("trace").starts_with(['[', '{']));
    assert_eq!(outcome.stderr.matches("warpshim: summary of client").count(), 1);
    let verdict: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!((&verdict["same_output"], &verdict["processes"]), (&json!(true), &json!(2)));
}

#[test]
fn a_report_may_go_to_a_stream_or_to_a_pipe_that_nobody_reads() {
    let script = format!("{} by_dlsym", client_program().display());
    let with =
        |line: &str| compare_in(line, &script).env("LD_LIBRARY_PATH", directory_of(&driver()));
    let log = log_of(with(r#"echo earlier >log; WARPSHIM_REPORT=/dev/stderr "$@" 2>>log"#));
    assert!(log.starts_with("earlier\n{") && log.contains("native_reasons"), "{log}");
    let log = log_of(with(r#"mkfifo unread; WARPSHIM_REPORT=unread "$@" >log"#));
    assert!(log.contains("cannot write the report"), "{log}");
}

#[test]
fn the_librarys_own_lines_are_notes_and_no_difference() {
    let script = format!("WARPSHIM_MASTR=off {} by_dlsym", client_program().display());
    let verdict = verdict_of(&script, 0);
    assert_eq!(
        (&verdict["same_output"], verdict["notes"].as_array().unwrap().len()),
        (&json!(true), 1)
    );
    assert!(verdict["notes"][0].as_str().unwrap().contains("the nearest is WARPSHIM_MASTER"));
}

#[test]
fn the_page_has_every_key() {
    let page = fs::read_to_string(root().join("docs/guide/compare.md")).unwrap();
    let verdict = verdict_of("! shimmed", 1);
    let mut tables = vec![&verdict];
    while let Some(table) = tables.pop() {
        for (key, value) in table.as_object().into_iter().flatten() {
            let is_there =
                [format!("{key}`"), format!("`{key}.")].iter().any(|it| page.contains(it));
            assert!(is_there, "docs/guide/compare.md needs {key}");
            tables.push(value);
        }
    }
}

fn on_software_gpu(flags: &[&str]) -> Run {
    let run = Run::new(command()).args(["compare", "--json", "--runs", "1"]).args(flags).arg("--");
    run.time_limit(Duration::from_secs(900))
}

fn sample(name: &str) -> String {
    format!("{}/{name}", samples(&["build", name]).trim_end())
}

#[test]
fn launches_are_summed_over_the_processes_and_the_advice_fits_them() {
    let twice = format!("{0} && {0}", sample("template"));
    let verdict =
        verdict(on_software_gpu(&["--narrow-threads", "1"]).args(["sh", "-c", &twice]), 0);
    assert_eq!(
        (&verdict["processes"], &verdict["native_reasons"]),
        (&json!(2), &json!({"wide": 2}))
    );
    assert!(verdict["advice"].as_str().unwrap().starts_with("if --narrow-threads is set"));
}

/// `scripts::the_demo_is_mostly_resident_at_default_settings` does the same for the solver.
#[test]
fn nvidias_samples_print_the_same_apart_from_their_timings() {
    let mut set_aside = 0;
    for (name, arguments) in [
        ("matrixMul", &["-wA=32", "-hA=32", "-wB=32", "-hB=32"][..]),
        ("transpose", &["-dimX=64", "-dimY=64"]),
        ("simpleTemplates", &[]),
    ] {
        let verdict = verdict(on_software_gpu(&[]).arg(sample(name)).args(arguments), 0);
        assert_eq!((&verdict["same_output"], &verdict["processes"]), (&json!(true), &json!(1)));
        let count = |kind: &str| verdict["set_aside"][kind].as_u64().unwrap();
        set_aside += count("words") + count("timings");
    }
    // A sample that times itself on the GPU's clock may print the very same each time.
    assert!(set_aside > 0, "no sample printed a timing");
}

#[test]
fn a_sample_that_runs_resident_prints_the_same_too() {
    let verdict = verdict(on_software_gpu(&["--master", "always"]).arg(sample("template")), 0);
    assert_eq!((&verdict["same_output"], &verdict["resident_share"]), (&json!(true), &json!(1.0)));
}

/// Stands in for a program with so many launches, which the queue saves most of a second.
fn queue_verdict(flags: &[&str], launches: u32, when_queued: &str) -> Value {
    let script = format!(
        r#"if [ "$WARPSHIM_QUEUE" = auto ]; then queued={launches}; {when_queued}; else queued=0; sleep 1; fi
        ! shimmed || echo '{{"launches": {{"native": {launches}, "queued": '$queued'}}}}' >"${{WARPSHIM_REPORT%\%p}}$$""#
    );
    verdict(compare(&[&["--json"], flags].concat(), &script), 0)
}

#[test]
fn the_queue_is_tried_where_launches_matter_and_recommended_only_if_it_wins() {
    let won = queue_verdict(&["--runs", "4"], 1_000_000, "sleep 0.05");
    assert_eq!(won["queue"]["queued_share"], 1.0);
    assert_eq!(won["advice"], "add --queue auto");

    let changed = queue_verdict(&[], 1_000_000, "echo other");
    assert_eq!(changed["queue"]["same_output"], false);
    assert_eq!(changed["queue"]["recommended"], false);
    assert_eq!(queue_verdict(&[], 10, "true")["queue"], Value::Null);
    assert_eq!(queue_verdict(&["--queue", "off"], 1_000_000, "true")["queue"], Value::Null);
}
