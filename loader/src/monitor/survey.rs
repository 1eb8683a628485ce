//! The GPUs and their jobs at one moment, from the ledgers and from NVML.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use warpshim_ledger::node_policy::{self, NodePolicy};
use warpshim_ledger::nvml::{self, Nvml, Outsiders};
use warpshim_ledger::presence::Stage;
use warpshim_ledger::users::user_name;
use warpshim_ledger::{Identity, Job, Ledger, LedgerError, directory, now, roster};

use super::rates::Rates;

/// Stands for the GPUs where neither NVML nor a ledger shows one.
const UNKNOWN_GPU: &str = "unknown GPU";

pub struct Survey {
    pub directory: PathBuf,
    pub gpus: Vec<Gpu>,
    pub policy_problem: Option<String>,
}

pub struct Gpu {
    pub uuid: String,
    /// The GPU's number in `nvidia-smi`. Without NVML it has none.
    pub index: Option<u32>,
    pub model: String,
    pub total_bytes: Option<u64>,
    /// When its ledger was read.
    pub seen_at: u64,
    pub jobs: Vec<Entry>,
    /// `None` if NVML cannot say.
    pub outsiders: Option<Outsiders>,
    /// Why its ledger cannot be read.
    pub problem: Option<String>,
}

pub struct Entry {
    pub job: Job,
    /// Tells apart jobs with one name.
    pub id: String,
    pub name: String,
    pub user: String,
    /// What the job got since an earlier survey, if it was in that.
    pub rates: Option<Rates>,
}

/// The ledgers in a directory, by their GPU. A missing directory has none yet.
pub fn ledgers(directory: &Path) -> Result<Vec<(String, PathBuf)>> {
    match directory::ledgers(directory) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        listed => listed.with_context(|| format!("cannot read {}", directory.display())),
    }
}

/// `None` if no job has made it yet.
pub fn open_roster(directory: &Path) -> Result<Option<Ledger>> {
    let path = roster::path(directory);
    match Ledger::inspect(&path) {
        Err(LedgerError::Io(cause)) if cause.kind() == ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

pub fn id_of(job: &Job) -> String {
    short_id(job.identity.job)
}

pub fn short_id(job: u64) -> String {
    format!("{:08x}", job >> 32)
}

/// What is wrong with the node's policy. Jobs pass over a name that they do not know, as in a container.
pub fn policy_problem(directory: &Path) -> Option<String> {
    let (policy, bad) = NodePolicy::of(directory);
    bad.map(|it| it.to_string()).or_else(|| {
        let ((line, who), path) =
            (policy.strangers().next()?, directory.join(node_policy::FILE_NAME));
        Some(format!(
            "{} line {line}: there is no {who} here, so the line applies to nobody",
            path.display()
        ))
    })
}

/// What the process is called, if it can be seen from here.
pub fn command_of(pid: u32) -> Option<String> {
    let command = fs::read(format!("/proc/{pid}/comm")).ok()?;
    Some(String::from_utf8_lossy(command.trim_ascii_end()).into_owned())
}

impl Survey {
    pub fn take(directory: &Path, nvml: Option<&Nvml>) -> Result<Self> {
        let known = nvml.map(Nvml::gpus).unwrap_or_default();
        let mut paths: BTreeMap<_, _> =
            known.iter().filter_map(|it| Some((it.name()?, None))).collect();
        paths.extend(ledgers(directory)?.into_iter().map(|(uuid, path)| (uuid, Some(path))));
        let read = |(uuid, path): (String, Option<PathBuf>)| {
            let device = nvml.and_then(|nvml| nvml.gpu(&uuid));
            let gpu = Gpu::read(uuid, path.as_deref(), device);
            // A ledger stays when its GPU is gone.
            (device.is_some() || !gpu.jobs.is_empty() || gpu.problem.is_some()).then_some(gpu)
        };
        let mut gpus: Vec<_> = paths.into_iter().filter_map(read).collect();
        gpus.sort_by_key(|gpu| gpu.index.unwrap_or(u32::MAX));
        let mut survey =
            Self { directory: directory.into(), gpus, policy_problem: policy_problem(directory) };
        survey.add_pending();
        Ok(survey)
    }

    /// A job that is on no GPU yet may come to any, so it is shown on each with the terms that it would have.
    fn add_pending(&mut self) {
        let roster = open_roster(&self.directory).ok().flatten();
        let mut pending = roster.as_ref().map(Ledger::snapshot).unwrap_or_default();
        pending.retain(|job| self.entries().all(|(_, it)| it.job.identity.job != job.identity.job));
        pending.sort_by_key(|job| job.identity.name());
        if self.gpus.is_empty() && !pending.is_empty() {
            self.gpus.push(Gpu::read(UNKNOWN_GPU.into(), None, None));
        }
        for gpu in &mut self.gpus {
            gpu.jobs.extend(pending.iter().map(|job| Entry::new(job.expected_on(gpu.total_bytes))));
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Gpu, &Entry)> {
        self.gpus.iter().flat_map(|gpu| gpu.jobs.iter().map(move |entry| (gpu, entry)))
    }
}

impl Gpu {
    fn read(uuid: String, path: Option<&Path>, device: Option<nvml::NvmlDevice>) -> Self {
        let (ledger, problem) = match path.map(Ledger::inspect).transpose() {
            Ok(ledger) => (ledger, None),
            Err(cause) => (None, Some(cause.to_string())),
        };
        let (jobs, seen_at) = (ledger.as_ref().map(Ledger::snapshot).unwrap_or_default(), now());
        let identity = jobs.first().map(|job| job.identity);
        let model =
            device.and_then(nvml::NvmlDevice::model).or_else(|| Some(identity?.gpu_model()));
        let mut jobs: Vec<_> = jobs.into_iter().map(Entry::new).collect();
        jobs.sort_by(|a, b| (&a.name, &a.id).cmp(&(&b.name, &b.id)));
        Self {
            uuid,
            index: device.and_then(nvml::NvmlDevice::index),
            model: model.unwrap_or_default(),
            // NVML's size, which no job changes, is the larger, unless we run under a limit.
            total_bytes: device
                .and_then(nvml::NvmlDevice::total_bytes)
                .max(identity.map(|it| it.gpu_bytes)),
            seen_at,
            jobs,
            outsiders: device
                .filter(|_| problem.is_none())
                .and_then(|it| it.outsiders(ledger.as_ref(), None)),
            problem,
        }
    }

    /// How many jobs are on it.
    pub fn active_jobs(&self) -> usize {
        self.jobs.iter().filter(|entry| !entry.is_pending()).count()
    }

    /// What its jobs hold together.
    pub fn used_bytes(&self) -> u64 {
        self.jobs.iter().map(|entry| entry.job.memory()).fold(0, u64::saturating_add)
    }
}

impl Entry {
    fn new(job: Job) -> Self {
        let (name, user) = (job.identity.name(), user_name(job.identity.uid));
        Self { id: id_of(&job), name, user, rates: None, job }
    }

    /// It has started, and is on no GPU.
    pub fn is_pending(&self) -> bool {
        self.job.rows.is_empty()
    }

    pub fn state(&self) -> &'static str {
        match self.job.stage() {
            _ if self.is_pending() => "pending",
            Stage::Suspending => "leaving",
            Stage::Resuming => "resuming",
            _ if self.job.waits_for_memory() => "no-room",
            Stage::Held => "suspended",
            Stage::Asleep => "asleep",
            Stage::OnGpu => self.job.state.name(),
        }
    }

    /// The job's pids, each in its process's own namespace.
    pub fn pids(&self) -> Vec<u32> {
        self.job.rows.iter().filter_map(|(_, row)| row.get::<Identity>()).map(|it| it.pid).collect()
    }
}
