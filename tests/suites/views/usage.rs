use rustix::process::Signal;

use super::*;
use crate::limits::{OUT_OF_MEMORY, take};

fn own_usage(machine: &Machine) -> Value {
    let usage = warpshim(machine, &["usage", "--json"]).succeeds();
    serde_json::from_str::<Value>(&usage.stdout).unwrap()["users"][0].clone()
}

fn job_in(usage: &Value, name: &str) -> Value {
    let mut jobs = usage["jobs"].as_array().unwrap().iter();
    jobs.find(|job| job["name"] == name).unwrap_or_else(|| panic!("no {name} in {usage}")).clone()
}

#[test]
fn a_lone_job_is_measured_and_its_account_outlives_a_kill() {
    let machine = machine();
    let mut job = busy(machine.job(HOSTILE, holder()).env("WARPSHIM_MEMORY_LIMIT", "1G"));
    let seconds = || job_in(&own_usage(&machine), HOSTILE)["gpu_seconds"].as_f64().unwrap();
    job.wait_until("it has had GPU time", || (seconds() > 0.3).then_some(()));
    assert_eq!(job_in(&own_usage(&machine), HOSTILE)["state"], "running");
    assert_eq!(job_named(&status(&machine), HOSTILE)["state"], "alone");
    take(&mut job, 300);
    job.ask("give");
    assert_eq!([take(&mut job, 2000), take(&mut job, 3000)], [OUT_OF_MEMORY; 2]);
    job.signal(Signal::KILL);
    job.outcome();

    let ended = job_in(&own_usage(&machine), HOSTILE);
    let figures = ["state", "peak_memory_bytes", "refused_allocations", "waited_seconds"]
        .map(|it| ended[it].to_string());
    assert_eq!(figures, ["\"ended\"", &(400 << 20).to_string(), "2", "0.0"]);
    assert!(seconds() > 0.3);
    let [table, page] =
        ["usage", "metrics"].map(|it| warpshim(&machine, &[it]).succeeds().stdout.clone());
    assert!(table.contains("400MiB") && table.contains("ended"), "{table}");
    for family in ["usage", "user"] {
        let line = page
            .lines()
            .find(|it| it.starts_with(&format!("warpshim_{family}_refused_allocations_total{{")));
        assert!(line.is_some_and(|it| it.ends_with(" 2.0")), "{page}");
    }
    [table, page].iter().for_each(|it| is_plain_text(it));
}

#[test]
fn an_idle_job_is_charged_next_to_nothing_and_a_refusal_by_the_driver_is_no_peak() {
    let machine = machine();
    let mut job = idle(&machine, "idle");
    assert_eq!(take(&mut job, 100_000), OUT_OF_MEMORY);
    std::thread::sleep(std::time::Duration::from_secs(2));
    job.succeeds();
    let ended = job_in(&own_usage(&machine), "idle");
    assert!(ended["gpu_seconds"].as_f64().unwrap() < 1.0, "{ended}");
    assert_eq!(ended["peak_memory_bytes"], 100 << 20);
}

#[test]
fn a_jobs_processes_are_one_row_and_a_users_jobs_add_up() {
    let machine = machine();
    assert!(warpshim(&machine, &["usage"]).succeeds().stdout.starts_with("No job"));
    let limited = |name| machine.job(name, holder()).env("WARPSHIM_MEMORY_LIMIT", "500M");
    let mut processes = ["pair", "pair", "other"].map(|name| holding(limited(name), 100));
    processes.iter_mut().for_each(|it| assert_eq!(take(it, 1000), OUT_OF_MEMORY));
    processes.into_iter().for_each(|it| _ = it.succeeds());
    assert_eq!(take(&mut limited("pair").start(), 1000), OUT_OF_MEMORY);

    let usage = own_usage(&machine);
    let figures = |of: &Value| {
        ["peak_memory_bytes", "refused_allocations"].map(|it| of[it].as_u64().unwrap())
    };
    assert_eq!(usage["jobs"].as_array().unwrap().len(), 2);
    assert_eq!(
        [figures(&job_in(&usage, "pair")), figures(&usage)],
        [[200 << 20, 3], [200 << 20, 4]]
    );
}

#[test]
fn waits_for_turns_make_a_histogram() {
    let machine = machine();
    let job = busy(machine.job("limited", holder()).env("WARPSHIM_COMPUTE_LIMIT", "20%"));
    let counts = job.wait_until("it has waited", || {
        let page = warpshim(&machine, &["metrics"]).succeeds().stdout.clone();
        let buckets =
            page.lines().filter(|it| it.starts_with("warpshim_turn_wait_seconds_bucket{"));
        let counts = Vec::from_iter(
            buckets.map(|it| it.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap()),
        );
        counts.last().is_some_and(|&all| all > 5).then_some(counts)
    });
    assert!(counts.len() == 7 && counts.is_sorted() && counts[1] < counts[6], "{counts:?}");
    assert!(job_in(&own_usage(&machine), "limited")["waited_seconds"].as_f64().unwrap() > 0.0);
}
