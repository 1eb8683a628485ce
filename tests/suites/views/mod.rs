//! `warpshim status`, `set`, `metrics`, `top` and `init`, beside live jobs.

mod init;
mod metrics;
mod pending;
mod set;
mod status;
mod top;
mod usage;

use serde_json::Value;
use warpshim_tests::{Machine, Run, Running, command};

use crate::limits::{holder, holding, machine};

/// It would clear the screen, set the title, turn the text round, and break a line and a label.
const HOSTILE: &str = "a\x1b[2J\x1b]0;x\x07\u{9b}2J\u{202e}\n\"} 1\\z";

fn warpshim(machine: &Machine, arguments: &[&str]) -> Run {
    machine.run(command()).args(arguments)
}

pub fn status(machine: &Machine) -> Value {
    serde_json::from_str(&warpshim(machine, &["status", "--json"]).succeeds().stdout).unwrap()
}

/// On the first GPU.
fn job_named(status: &Value, name: &str) -> Value {
    let mut jobs = status["gpus"][0]["jobs"].as_array().unwrap().iter();
    jobs.find(|job| job["name"] == name).unwrap_or_else(|| panic!("no {name} in {status}")).clone()
}

fn idle(machine: &Machine, name: &str) -> Running {
    holding(machine.job(name, holder()), 100)
}

fn busy(run: Run) -> Running {
    let mut job = holding(run, 100);
    job.ask("work 2000");
    job
}

#[track_caller]
fn is_plain_text(text: &str) {
    let steers = |it: char| it != '\n' && it.is_control() || it == '\u{202e}';
    assert!(!text.contains(steers), "{text:?}");
}
