//! The administrator's file bounds real jobs. The ledger's own tests cover its lines.

use std::fs;

use warpshim_ledger::Terms;
use warpshim_tests::command;

use super::*;

fn write_policy(machine: &Machine, text: &str) {
    fs::write(machine.directory().join("policy.conf"), text).unwrap();
}

fn terms(machine: &Machine, name: &str) -> Terms {
    job(machine, name).expect("the job is in a ledger").terms
}

fn only_complaint(worker: Worker) -> String {
    let outcome = worker.0.succeeds();
    let [line] = outcome.complaints()[..] else { panic!("not one line: {}", outcome.stderr) };
    line.into()
}

#[test]
fn a_job_gets_its_defaults_may_tighten_them_and_is_told_once_of_a_ceiling() {
    let machine = Machine::new(&["--memory", "1G"]);
    let (user, group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let policy = format!(
        "* default memory-limit 100MiB\n@{group} max memory-limit 25%\n{user} max priority normal\n{} max weight 0.1",
        user + 1
    );
    write_policy(&machine, &policy);

    let mut plain = Worker::of_job(&machine, "plain", &[]);
    assert_eq!(
        terms(&machine, "plain"),
        Terms { memory_limit: Some(100 << 20), ..Terms::default() }
    );
    assert_eq!(plain.tell("allocate 99"), 1);
    plain.ends_quietly();
    let modest = Worker::of_job(
        &machine,
        "modest",
        &[("WARPSHIM_MEMORY_LIMIT", "10M"), ("WARPSHIM_PRIORITY", "low")],
    );
    assert_eq!(terms(&machine, "modest").memory_limit, Some(10 << 20));
    modest.ends_quietly();

    let asked = [("WARPSHIM_MEMORY_LIMIT", "none"), ("WARPSHIM_PRIORITY", "high")];
    let [first, mut second] = [(); 2].map(|()| Worker::of_job(&machine, "greedy", &asked));
    assert_eq!([200, 100].map(|size| second.tell(&format!("allocate {size}"))), [1, 0]);
    second.ends_quietly();
    let set = machine.run(command()).args(["set", "greedy", "--priority", "high"]).succeeds();
    assert!(
        set.stdout.contains("priority normal") && set.stdout.contains("policy holds it"),
        "{}",
        set.stdout
    );
    assert_eq!(terms(&machine, "greedy").priority.name(), "normal");
    assert!(
        only_complaint(first)
            .ends_with("holds the job greedy to priority normal and memory limit 256 MiB")
    );
}

#[test]
fn a_change_reaches_running_jobs_and_a_bad_one_changes_nothing() {
    let machine = Machine::new(&[]);
    let running = Worker::of_job(&machine, "running", &[]);
    let await_limit = |limit| {
        let has_it = || (terms(&machine, "running").compute_limit == limit).then_some(());
        running.0.wait_until("the limit holds", has_it);
    };
    write_policy(&machine, "* max compute-limit 50%");
    await_limit(Some(0.5));

    write_policy(&machine, "* max compute-limit 90%\n* max wieght 2");
    running.0.wait_until("it is told", || running.0.stderr().contains("line 2").then_some(()));
    let late = Worker::of_job(&machine, "late", &[]);
    assert_eq!(["running", "late"].map(|name| terms(&machine, name).compute_limit), [Some(0.5); 2]);
    let status = machine.run(command()).arg("status").succeeds().stdout.clone();
    for message in [only_complaint(late), status] {
        assert!(message.contains("policy.conf line 2: wieght is none of"), "{message}");
    }

    fs::remove_file(machine.directory().join("policy.conf")).unwrap();
    await_limit(None);
    assert!(only_complaint(running).ends_with("the last good policy holds"));
}

#[test]
fn a_running_job_keeps_its_ceilings_when_the_copy_is_lost_too() {
    let machine = Machine::new(&[]);
    write_policy(&machine, "* max compute-limit 50%");
    let mut running = Worker::of_job(&machine, "running", &[]);
    let copy = machine.directory().join("policy.last-good");
    fs::remove_file(&copy).and_then(|()| fs::create_dir(&copy)).unwrap();
    write_policy(&machine, "* max wieght 2");
    running.0.wait_until("it is told", || running.0.stderr().contains("line 1").then_some(()));
    running.tell("request 1 1");
    assert_eq!(terms(&machine, "running").compute_limit, Some(0.5));
    assert!(only_complaint(running).ends_with("the last good policy holds"));
}

#[test]
fn a_job_cannot_leave_the_turns_to_escape_a_ceiling() {
    let machine = Machine::new(&[]);
    write_policy(&machine, "* max priority low\nnobody-of-this-name max weight 1");
    let worker = Worker::of_job(&machine, "apart", &[("WARPSHIM_SHARE", "off")]);
    assert!(job(&machine, "apart").unwrap().takes_turns);
    assert!(only_complaint(worker).contains("despite WARPSHIM_SHARE=off"));
    let status = machine.run(command()).arg("status").succeeds().stdout.clone();
    assert!(status.contains("line 2: there is no user nobody-of-this-name"), "{status}");
}
