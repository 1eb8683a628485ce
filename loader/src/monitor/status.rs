//! `warpshim status`: the jobs on each GPU, once.

use std::io::{self, Write};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use warpshim_common::text::printable;
use warpshim_ledger::nvml::{GpuProcess, Nvml, Outsiders};

use super::survey::{Entry, Gpu, Survey, command_of};
use super::table::{GAP, Layout};
use super::{DirectoryOption, text};

/// Shares are measured over this time, which holds dozens of turns.
const WINDOW: Duration = Duration::from_millis(500);
/// Keys may be added under one version.
const FORMAT: u32 = 1;

#[derive(clap::Args)]
pub struct StatusArguments {
    /// Print JSON, with exact figures and running totals
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    place: DirectoryOption,
}

pub fn status(arguments: &StatusArguments) -> Result<()> {
    let (directory, nvml) = (arguments.place.directory()?, Nvml::start());
    let mut survey = Survey::take(&directory, nvml.as_ref())?;
    if survey.entries().next().is_some() {
        thread::sleep(WINDOW);
        survey = Survey::take(&directory, nvml.as_ref())?.since(&survey);
    }
    let lines =
        if arguments.json { vec![text::in_ascii(&to_json(&survey))] } else { to_lines(&survey) };
    Ok(writeln!(io::stdout(), "{}", lines.join("\n"))?)
}

fn to_lines(survey: &Survey) -> Vec<String> {
    let any = if survey.entries().next().is_some() { "Jobs" } else { "No jobs" };
    let mut lines = vec![format!("{any} in {}", survey.place())];
    lines.extend(survey.warning());
    let layout = Layout::new(survey, usize::MAX);
    for gpu in &survey.gpus {
        lines.push(format!(
            "\n{}: {} ({})",
            gpu.label(),
            gpu.summary(usize::MAX),
            printable(&gpu.uuid)
        ));
        let row = |entry| layout.cells(entry).map(|(_, cell)| cell).collect::<Vec<_>>().join(GAP);
        let titles = (!gpu.jobs.is_empty()).then(|| layout.titles());
        let body = titles.into_iter().chain(gpu.jobs.iter().map(row)).chain(gpu.warning());
        lines.extend(body.map(|line| format!("{GAP}{line}")));
    }
    lines
}

fn to_json(survey: &Survey) -> Value {
    let gpus: Vec<_> = survey.gpus.iter().map(gpu_to_json).collect();
    json!({"format": FORMAT, "directory": survey.directory.to_string_lossy(), "gpus": gpus, "policy_problem": survey.policy_problem})
}

fn gpu_to_json(gpu: &Gpu) -> Value {
    json!({
        "uuid": gpu.uuid,
        "index": gpu.index,
        "model": gpu.model,
        "memory_total_bytes": gpu.total_bytes,
        "jobs": Vec::from_iter(gpu.jobs.iter().map(job_to_json)),
        "outsiders": gpu.outsiders.as_ref().map(outsiders_to_json),
        "problem": gpu.problem,
    })
}

fn outsiders_to_json(Outsiders { count, candidates }: &Outsiders) -> Value {
    let candidates = candidates.iter().map(|&GpuProcess { pid, bytes }| {
        json!({
            "pid": pid,
            "command": command_of(pid),
            "memory_bytes": bytes,
        })
    });
    json!({"count": count, "candidates": Vec::from_iter(candidates)})
}

fn job_to_json(entry: &Entry) -> Value {
    let Entry { job, rates, .. } = entry;
    json!({
        "name": entry.name,
        "id": entry.id,
        "user": entry.user,
        "uid": job.identity.uid,
        "pids": entry.pids(),
        "state": entry.state(),
        "takes_turns": job.takes_turns,
        "priority": job.terms.priority.name(),
        "weight": job.terms.weight,
        "compute_limit": job.terms.compute_limit,
        "memory_limit_bytes": job.terms.memory_limit,
        "memory_bytes": job.memory(),
        "suspended_bytes": job.suspended_bytes(),
        "share": rates.and_then(|it| it.share),
        "entitlement": rates.and_then(|it| it.entitlement),
        "waiting": rates.map(|it| it.waiting),
        "gpu_seconds": text::seconds(job.account.used),
        "waited_seconds": text::seconds(job.account.waited),
        "turns": job.account.turns,
        "launches": {"resident": job.resident_launches, "native": job.native_launches},
    })
}
