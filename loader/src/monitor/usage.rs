//! `warpshim usage`: what each user's jobs have used, also those that have ended.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};
use warpshim_common::text::{counted, printable};
use warpshim_ledger::SECOND;
use warpshim_ledger::nvml::Nvml;
use warpshim_ledger::usage::{JobUsage, Totals, UsageRecords, UserUsage};
use warpshim_ledger::users::user_name;

use super::survey::short_id;
use super::table::GAP;
use super::{DirectoryOption, text};
use crate::terminal::complain;

/// Keys may be added under one version.
const FORMAT: u32 = 1;
const TITLES: [&str; 8] =
    ["USER / JOB", "ID", "GPU", "STATE", "GPU TIME", "WAITED", "PEAK MEMORY", "REFUSED"];
const FIRST_NUMBER: usize = 4;
const WIDEST_CELL: usize = 32;
/// For each user, unless all are asked for.
const LATEST_JOBS: usize = 20;

#[derive(clap::Args)]
pub struct UsageArguments {
    /// Print JSON, with exact figures for every job
    #[arg(long)]
    json: bool,

    /// List every job in the record, and not only each user's latest
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    place: DirectoryOption,
}

/// Each GPU's number in `nvidia-smi`, by its UUID.
type GpuNumbers = BTreeMap<String, u32>;

pub fn usage(arguments: &UsageArguments) -> Result<()> {
    let directory = arguments.place.directory()?;
    let records = read(&directory)?;
    for (path, cause) in &records.problems {
        complain(&anyhow!("cannot read {}: {cause}", path.display()));
    }
    let nvml = Nvml::start();
    let gpus =
        nvml.iter().flat_map(Nvml::gpus).filter_map(|it| it.name().zip(it.index())).collect();
    let lines = match arguments.json {
        true => vec![text::in_ascii(&to_json(&records, &gpus, &directory))],
        false => to_lines(
            &records,
            &gpus,
            &directory,
            if arguments.all { usize::MAX } else { LATEST_JOBS },
        ),
    };
    Ok(writeln!(io::stdout(), "{}", lines.join("\n"))?)
}

/// A missing directory has no records yet.
pub fn read(directory: &Path) -> Result<UsageRecords> {
    match UsageRecords::read(directory) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(UsageRecords::default()),
        read => read.with_context(|| format!("cannot read {}", directory.display())),
    }
}

pub fn seconds_since_end(job: &JobUsage) -> Option<u64> {
    let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_secs());
    (!job.is_running).then(|| now.saturating_sub(job.last_seen))
}

fn to_lines(
    records: &UsageRecords,
    gpus: &GpuNumbers,
    directory: &Path,
    most_jobs: usize,
) -> Vec<String> {
    let place = printable(&directory.to_string_lossy());
    if records.users.is_empty() {
        return vec![format!("No job that met in {place} has used a GPU")];
    }
    let mut rows = vec![TITLES.map(String::from)];
    for (&uid, user) in &records.users {
        let mut jobs = Vec::from_iter(&user.jobs);
        jobs.sort_by_key(|job| (job.is_running, job.last_seen));
        let (earlier, latest) = jobs.split_at(jobs.len().saturating_sub(most_jobs));
        rows.push(row(
            [printable(&user_name(uid)), "".into(), "".into(), "".into()],
            user.totals(),
        ));
        let rest = earlier.iter().map(|job| job.totals).fold(user.dropped, Totals::plus);
        if !earlier.is_empty() || rest != Totals::default() {
            let name = if user.dropped == Totals::default() {
                counted(earlier.len(), "earlier job")
            } else {
                "earlier jobs".into()
            };
            rows.push(row([format!("{GAP}({name})"), "".into(), "".into(), "".into()], rest));
        }
        rows.extend(latest.iter().map(|job| job_row(job, gpus)));
    }
    let widths: [usize; TITLES.len()] = std::array::from_fn(|at| {
        rows.iter().map(|row| text::width(&row[at])).max().unwrap_or(0).min(WIDEST_CELL)
    });
    let line = |row: &[String; TITLES.len()]| {
        Vec::from_iter(
            (0..row.len()).map(|at| text::fitted(&row[at], widths[at], at >= FIRST_NUMBER)),
        )
        .join(GAP)
    };
    [format!("Usage in {place}\n")].into_iter().chain(rows.iter().map(line)).collect()
}

fn job_row(job: &JobUsage, gpus: &GpuNumbers) -> [String; TITLES.len()] {
    let state = match seconds_since_end(job) {
        None => "running".into(),
        Some(0) => "just ended".into(),
        Some(seconds) => format!("ended {} ago", text::duration(seconds.saturating_mul(SECOND))),
    };
    let gpu = text::gpu_label(gpus.get(&job.gpu).copied(), &job.gpu).replace("GPU ", "");
    row([format!("{GAP}{}", printable(&job.name)), short_id(job.job), gpu, state], job.totals)
}

fn row([name, id, gpu, state]: [String; FIRST_NUMBER], totals: Totals) -> [String; TITLES.len()] {
    let [time, waited] = [totals.gpu_time, totals.waited].map(text::duration);
    [name, id, gpu, state, time, waited, text::size(totals.peak_bytes), totals.refused.to_string()]
}

fn to_json(records: &UsageRecords, gpus: &GpuNumbers, directory: &Path) -> Value {
    let user = |(&uid, user): (&u32, &UserUsage)| {
        let name = user_name(uid);
        let job = |job: &JobUsage| {
            let about = json!({
                "name": job.name,
                "id": short_id(job.job),
                "user": name,
                "uuid": job.gpu,
                "index": gpus.get(&job.gpu),
                "state": if job.is_running { "running" } else { "ended" },
                "first_seen": job.first_seen,
                "last_seen": job.last_seen,
            });
            with_totals(about, job.totals)
        };
        let jobs = Vec::from_iter(user.jobs.iter().map(job));
        with_totals(json!({"user": name, "uid": uid, "jobs": jobs}), user.totals())
    };
    let users = Vec::from_iter(records.users.iter().map(user));
    json!({"format": FORMAT, "directory": directory.to_string_lossy(), "users": users})
}

fn with_totals(mut object: Value, totals: Totals) -> Value {
    object["gpu_seconds"] = text::seconds(totals.gpu_time).into();
    object["waited_seconds"] = text::seconds(totals.waited).into();
    object["peak_memory_bytes"] = totals.peak_bytes.into();
    object["refused_allocations"] = totals.refused.into();
    object
}
