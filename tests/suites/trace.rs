//! What a run shows of itself: the trace, and the kernels in the summary.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use warpshim_tests::{Build, Outcome, Program, Run, Toolchain, root};

use crate::programs::check_cases;
use crate::sharing::worker;

const COMPLAINTS: &str =
    "SELECT json_group_array(name) FROM stats WHERE value > 0 AND severity != 'info'";

/// Runs with a trace, and gives the outcome and the trace's events.
pub fn traced(run: Run) -> (Outcome, Vec<Value>) {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("trace.json");
    let outcome = run.env("WARPSHIM_TRACE", &path).succeeds();
    (outcome, serde_json::from_slice(&fs::read(path).unwrap()).unwrap())
}

pub fn in_topic<'a>(events: &'a [Value], topic: &'a str) -> impl Iterator<Item = &'a Value> {
    events.iter().filter(move |event| event["cat"] == topic)
}

#[test]
fn the_trace_has_every_residency_and_task_that_the_report_counts() {
    let case = Build::named("guests").case("streams_share_a_master");
    let (outcome, events) = traced(case.run(Some("always")));
    let report = outcome.report();
    let tasks = report.resident() + report.count("copies.resident");
    assert!(report.resident() > 0);
    assert_eq!(in_topic(&events, "tasks").count() as u64, tasks);
    assert_eq!(in_topic(&events, "residencies").count() as u64, report.count("residencies"));
    let held = in_topic(&events, "residencies").map(|it| it["args"]["tasks"].as_u64().unwrap());
    assert_eq!(held.sum::<u64>(), tasks);

    let titled = |row: &Value| events.iter().any(|it| it["ph"] == "M" && it["tid"] == *row);
    assert!(in_topic(&events, "tasks").all(|task| titled(&task["tid"])));
    assert!(
        in_topic(&events, "tasks").all(|task| !task["name"].as_str().unwrap().starts_with("_Z"))
    );
}

/// What Perfetto's trace processor answers to a query that gives one text of JSON.
fn ask_perfetto(trace: &Path, query: &str) -> Value {
    let node = Run::without_gpu("node").arg(root().join("tests/programs/perfetto.js"));
    let run = node.arg(Toolchain::Perfetto.directory()).arg(trace).arg(query);
    serde_json::from_str(&run.succeeds().stdout).unwrap()
}

#[test]
fn perfetto_shows_each_native_launch_and_then_its_time_on_the_gpu() {
    let scratch = tempfile::tempdir().unwrap();
    let trace = scratch.path().join("trace.json");
    let mut job = Run::new(worker()).master("off").env("WARPSHIM_TRACE", &trace).start();
    for line in ["device 0", "request 20000 3", "second-stream 100 5", "capture 2"] {
        job.ask(line);
    }
    let native = job.succeeds().report().count("launches.native");
    let rows = ask_perfetto(
        &trace,
        "SELECT json_group_array(json_array(category, name, ts, dur, extract_arg(arg_set_id, 'args.reason')))
         FROM (SELECT * FROM slice ORDER BY ts)",
    );
    let rows: Vec<(String, String, u64, u64, Option<String>)> =
        serde_json::from_value(rows).unwrap();
    let named =
        |topic, name| Vec::from_iter(rows.iter().filter(|it| it.0 == topic && it.1 == name));
    let (calls, runs) = (named("native", "occupy"), named("device", "occupy"));
    assert_eq!(calls.len() + named("native", "count_one").len(), native as usize);
    assert!(calls.iter().all(|it| it.4.as_deref() == Some("master-off")));
    assert_eq!(runs.len(), calls.len());
    // Of its captured launches, only the graphs have run.
    assert_eq!([named("device", "count_one").len(), named("device", "graph").len()], [1, 2]);
    for (call, run) in calls.iter().zip(&runs).skip(1).take(3) {
        assert!(run.2 >= call.2 && run.3 >= 20_000_000, "{call:?} and {run:?}");
    }
    assert_eq!(ask_perfetto(&trace, COMPLAINTS), json!([]));
}

#[test]
fn masters_and_the_queues_graphs_have_their_times_on_the_gpu() {
    let case = Build::named("guests").case("streams_share_a_master");
    let (outcome, events) = traced(case.run(Some("always")));
    let masters = in_topic(&events, "device").filter(|it| it["name"] == "master").count() as u64;
    assert!((1..=outcome.report().count("residencies")).contains(&masters));

    let backlog = "printf 'device 0\\nrequest 10 200\\n' | \"$0\"";
    let run = Run::new("sh").args(["-c", backlog]).arg(worker()).master("off").launch_cost("20ms");
    let (outcome, events) = traced(run.env("WARPSHIM_QUEUE", "always"));
    let launches = |it: &Value| {
        it["args"]["launches"].as_u64().unwrap_or(it["args"]["reason"].is_string().into())
    };
    let all = outcome.report().count("launches.native");
    assert_eq!(in_topic(&events, "native").map(launches).sum::<u64>(), all);
    assert!(outcome.report().count("launches.batched") > 0);
    assert!(in_topic(&events, "device").any(|it| it["name"] == "graph of queued launches"));
}

/// With one hardware queue, a marker behind a kernel that waits would hold up what it waits for.
#[test]
fn timing_holds_up_no_work_that_a_kernel_waits_for() {
    check_cases("progress", |case| {
        let reference = case.run(None).succeeds().stdout.clone();
        for master in ["off", "always"] {
            assert_eq!(traced(case.run(Some(master))).0.stdout, reference);
        }
    });
}

#[test]
fn markers_change_no_answer_and_each_of_many_streams_has_its_times() {
    let program = Program::new("traced.cu").flags(["-lpthread"]).build();
    let scratch = tempfile::tempdir().unwrap();
    let trace = scratch.path().join("trace.json");
    let run = Run::new(program).master("off").env("SOFTGPU_LATENCY_MS", "1");
    run.clone()
        .env("CUDA_LAUNCH_BLOCKING", "1")
        .arg("blocking")
        .env("WARPSHIM_TRACE", &trace)
        .succeeds();
    run.env("WARPSHIM_TRACE", &trace).succeeds();
    let bounded = "SELECT count(*) FROM slice WHERE name = 'nothing' AND extract_arg(arg_set_id, 'args.until') NOT NULL";
    assert!(ask_perfetto(&trace, bounded).as_u64().unwrap() > 290);
    assert_eq!(ask_perfetto(&trace, COMPLAINTS), json!([]));
}

#[test]
fn the_summary_names_a_native_kernel_with_its_reason_and_the_remedy() {
    let run = Build::named("native").case("assert").run(Some("always"));
    let outcome = run.env("WARPSHIM_SUMMARY", "1").succeeds();
    let mut lines =
        outcome.stderr.lines().skip_while(|line| !line.contains("runtime-call")).skip(1);
    assert!(lines.next().unwrap().ends_with("build with -DNDEBUG"));
    assert_eq!(lines.next().unwrap().split_whitespace().last(), Some("copy_and_assert"));
}
