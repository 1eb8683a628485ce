//! `warpshim run --gpu`: gives the program one GPU, by its number or because it has the most room.

use std::cmp::Reverse;
use std::env;
use std::fs::File;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::fs::{FlockOperation, flock};
use warpshim_ledger::nvml::{Nvml, NvmlDevice};
use warpshim_ledger::{Job, Ledger, directory, roster};

pub const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";
/// A choice takes milliseconds, so whoever holds the lock for longer than this has been stopped.
const LOCK_TRIES: usize = 500;
const LOCK_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub enum GpuChoice {
    Auto,
    Number(u32),
}

impl GpuChoice {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        match text.trim() {
            word if word.eq_ignore_ascii_case("auto") => Ok(Self::Auto),
            number => number
                .parse()
                .map(Self::Number)
                .or(Err("expected auto, or a GPU's number in nvidia-smi")),
        }
    }
}

pub struct ChosenGpu {
    pub uuid: String,
    /// Held until the job is in the roster, so that jobs which start together see each other's choices.
    _lock: Option<File>,
}

pub fn choose(choice: GpuChoice, meeting: &Path) -> Result<ChosenGpu> {
    let nvml = Nvml::start().context("NVML, which comes with NVIDIA's driver, shows no GPU")?;
    let allowed = visible(nvml.gpus())?;
    let among =
        if env::var_os(VISIBLE_DEVICES).is_some() { " in CUDA_VISIBLE_DEVICES" } else { "" };
    let lock = lock(meeting);
    let gpu = match choice {
        GpuChoice::Number(number) => (allowed.into_iter().find(|it| it.index() == Some(number)))
            .with_context(|| format!("there is no GPU {number}{among}"))?,
        GpuChoice::Auto => {
            let started = Ledger::jobs_at(&roster::path(meeting));
            (allowed.into_iter().min_by_key(|&gpu| rank(gpu, meeting, &started)))
                .with_context(|| format!("there is no GPU{among}"))?
        }
    };
    Ok(ChosenGpu { uuid: gpu.name().context("NVML does not name the GPU")?, _lock: lock })
}

/// As the driver reads the variable: numbers or the starts of UUIDs, up to the first that names no GPU.
fn visible(gpus: Vec<NvmlDevice>) -> Result<Vec<NvmlDevice>> {
    let Some(list) = env::var_os(VISIBLE_DEVICES) else { return Ok(gpus) };
    let list = list.to_string_lossy();
    let entries = || list.split(',').map(str::trim);
    // Otherwise the driver counts from the fastest.
    let is_in_nvmls_order = env::var("CUDA_DEVICE_ORDER").is_ok_and(|it| it == "PCI_BUS_ID")
        || gpus.iter().all(|it| it.model() == gpus[0].model());
    ensure!(
        is_in_nvmls_order || entries().all(|it| it.parse::<usize>().is_err()),
        "the GPUs differ, so the numbers in {VISIBLE_DEVICES} are ambiguous; \
         give UUIDs, or set CUDA_DEVICE_ORDER=PCI_BUS_ID"
    );
    let named = |entry: &str| match entry.parse::<usize>() {
        Ok(number) => gpus.get(number),
        Err(_) if entry.is_empty() => None,
        Err(_) => gpus.iter().find(|it| it.name().is_some_and(|name| name.starts_with(entry))),
    };
    Ok(entries().map_while(named).copied().collect())
}

/// The least comes first. Room is free memory that no limit has promised, split with the jobs that were sent
/// there and have yet to show what they need.
fn rank(gpu: NvmlDevice, meeting: &Path, started: &[Job]) -> (Reverse<u64>, usize) {
    let uuid = gpu.name().unwrap_or_default();
    let mut jobs = Ledger::jobs_at(&directory::ledger_of(meeting, &uuid));
    let mut unknown = 0;
    for job in started {
        let sent = job.runs_sent_to(&uuid);
        if sent > 0 && jobs.iter().all(|it| it.identity.job != job.identity.job) {
            jobs.push(job.expected_on(gpu.total_bytes()));
        }
        let is_unknown = |it: &Job| {
            it.identity.job == job.identity.job
                && it.terms.memory_limit.is_none()
                && it.memory() == 0
        };
        unknown += if jobs.iter().any(is_unknown) { sent } else { 0 };
    }
    let unspent = |job: &Job| job.terms.memory_limit.unwrap_or(0).saturating_sub(job.memory());
    let room = jobs.iter().map(unspent).fold(gpu.free_bytes().unwrap_or(0), u64::saturating_sub);
    (Reverse(room / (unknown as u64 + 1)), jobs.len())
}

/// Without it a choice is only less well informed.
fn lock(meeting: &Path) -> Option<File> {
    let directory = File::open(meeting).ok()?;
    let is_taken = |_| {
        let taken = flock(&directory, FlockOperation::NonBlockingLockExclusive);
        taken.inspect_err(|_| sleep(LOCK_PAUSE)).is_ok()
    };
    (0..LOCK_TRIES).any(is_taken).then_some(directory)
}
