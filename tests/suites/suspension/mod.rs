//! Jobs that leave their GPU and come back. The programs check every byte themselves, and a GPU has 64 MiB.

mod by_hand;
mod by_itself;
mod mishaps;
mod waiting;

use serde_json::Value;
use warpshim_ledger::presence::Stage;
use warpshim_ledger::{Job, Ledger, directory};
use warpshim_tests::{Machine, Run, command};

use crate::peer::{MIB, OUT_OF_MEMORY, Tenant, machine};

fn warpshim(machine: &Machine, line: &str) -> Run {
    machine.run(command()).args(line.split(' '))
}

/// Gives what it said on stderr.
#[track_caller]
fn is_refused(machine: &Machine, line: &str) -> String {
    let outcome = warpshim(machine, line).outcome();
    assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(1), ""), "{}", outcome.stderr);
    outcome.stderr.clone()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}

/// A job that holds so much, which a kernel has written.
fn holder(machine: &Machine, name: &str, mebibytes: u64, settings: &[(&str, &str)]) -> Tenant {
    let mut tenant = Tenant::start(machine, name, settings);
    tenant.allocates("a", mebibytes).does("launch a; wait");
    tenant
}

fn job(machine: &Machine, name: &str) -> Option<Job> {
    let ledgers = directory::ledgers(machine.directory()).unwrap().into_iter();
    let mut jobs = ledgers.flat_map(|(_, path)| Ledger::inspect(&path).unwrap().snapshot());
    jobs.find(|it| it.identity.name() == name)
}

#[track_caller]
fn await_stage(machine: &Machine, witness: &Tenant, name: &str, stage: Stage) {
    witness.0.wait_until(&format!("{name} is {stage:?}"), || {
        job(machine, name).filter(|it| it.stage() == stage)
    });
}

#[track_caller]
fn await_waiting(machine: &Machine, witness: &Tenant, name: &str) {
    witness
        .0
        .wait_until(&format!("{name} waits"), || job(machine, name).filter(Job::waits_for_memory));
}

/// The number of its GPU, and what `status --json` says of it there.
#[track_caller]
fn shown(machine: &Machine, name: &str) -> (u64, Value) {
    let status: Value =
        serde_json::from_str(&warpshim(machine, "status --json").succeeds().stdout).unwrap();
    let on = |gpu: &Value| {
        let job = gpu["jobs"].as_array()?.iter().find(|it| it["name"] == name)?;
        Some((gpu["index"].as_u64()?, job.clone()))
    };
    status["gpus"].as_array().unwrap().iter().find_map(on).expect("status shows the job")
}

/// The pids that NVML finds on the GPU, with a context or with memory.
pub fn pids_on(machine: &Machine, gpu: usize) -> Vec<u64> {
    let elsewhere = tempfile::tempdir().unwrap();
    let status = warpshim(machine, "status --json --dir").arg(elsewhere.path()).succeeds();
    let status: Value = serde_json::from_str(&status.stdout).unwrap();
    let outsiders = status["gpus"][gpu]["outsiders"]["candidates"].as_array().unwrap();
    outsiders.iter().map(|it| it["pid"].as_u64().unwrap()).collect()
}

#[track_caller]
fn suspensions(tenant: Tenant) -> u64 {
    tenant.finish().report().count("memory.suspensions")
}
