//! `warpshim suspend` and `warpshim resume`.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use warpshim_common::settings::parse_duration;
use warpshim_common::text::printable;
use warpshim_ledger::Job;
use warpshim_ledger::nvml::Nvml;
use warpshim_ledger::order::Action;
use warpshim_ledger::presence::Stage;
use warpshim_ledger::{Ledger, directory};

use super::ordering::{Commander, WholeJob};
use super::set::{choose, open_ledgers};
use super::survey::open_roster;
use super::{DirectoryOption, text};
use crate::terminal::complain;

/// Processes may join the job while it is being suspended. Once one is held, the next wait by themselves.
const ROUNDS: usize = 3;

#[derive(clap::Args)]
pub struct SuspendArguments {
    /// The job's name or ID, as `warpshim status` shows them
    job: String,

    /// How long its processes may take to come to rest and answer. Copying their memory does not count
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
    timeout: Duration,

    #[command(flatten)]
    place: DirectoryOption,
}

#[derive(clap::Args)]
pub struct ResumeArguments {
    #[command(flatten)]
    job: SuspendArguments,

    /// Another GPU of the same kind, by its number or UUID in nvidia-smi
    #[arg(long, value_name = "N")]
    gpu: Option<String>,
}

fn duration(text: &str) -> Result<Duration> {
    parse_duration(text).context("expected a time with its unit, such as 30s or 5m")
}

pub fn suspend(arguments: &SuspendArguments) -> Result<()> {
    command("suspend", arguments, |commander| {
        for _ in 0..ROUNDS {
            let job = commander.job()?;
            if job.stages().all(|it| it == Stage::Held) {
                break;
            }
            let (bytes, gpus) =
                (job.total(Job::memory), Vec::from_iter(job.0.into_iter().map(|it| it.uuid)));
            commander.order(Action::Suspend { bytes }, arguments.timeout, bytes, &gpus)?;
        }
        let job = commander.job()?;
        ensure!(!job.0.is_empty(), "it has ended");
        Ok(format!(
            "is suspended, with {} on the host",
            text::size(job.total(Job::suspended_bytes))
        ))
    })
}

pub fn resume(ResumeArguments { job: arguments, gpu }: &ResumeArguments) -> Result<()> {
    command("resume", arguments, |commander| {
        let (job, nvml) = (commander.job()?, commander.nvml.as_ref());
        let nvml = nvml.context("NVML is missing, so nothing can tell whether there is room")?;
        let target = gpu.as_deref().map(|it| find_gpu(nvml, it)).transpose()?;
        let needs = match &target {
            Some(target) => vec![(target.clone(), job.total(Job::suspended_bytes))],
            None => job.0.iter().map(|it| (it.uuid.clone(), it.job.suspended_bytes())).collect(),
        };
        needs.iter().try_for_each(|(uuid, bytes)| {
            check_room(nvml, &arguments.place.directory()?, uuid, *bytes)
        })?;
        let gpus = Vec::from_iter(needs.into_iter().map(|it| it.0));
        let labels = Vec::from_iter(gpus.iter().map(|it| label(nvml, it)));
        commander.order(
            Action::Resume { gpu: target },
            arguments.timeout,
            job.total(Job::suspended_bytes),
            &gpus,
        )?;
        Ok(format!("is running on {}", labels.join(", ")))
    })
}

/// `act` says what has become of the job.
fn command(
    verb: &str,
    arguments: &SuspendArguments,
    act: impl FnOnce(&mut Commander) -> Result<String>,
) -> Result<()> {
    let (wanted, directory) = (arguments.job.trim(), arguments.place.directory()?);
    let run = || {
        let ledgers = open_ledgers(&directory, complain)?.into_iter().map(|it| it.1);
        let jobs =
            Vec::from_iter(ledgers.chain(open_roster(&directory)?).flat_map(|it| it.snapshot()));
        let chosen = choose(wanted, jobs.iter(), rustix::process::geteuid().as_raw())?;
        let job = WholeJob::read(&directory, chosen)?;
        let file = job.order_file(&directory).context("it is on no GPU yet")?;
        let state = act(&mut Commander::take_over(&directory, chosen, &file)?)?;
        anyhow::Ok(format!("{} {state}", job.0[0].job.identity.name()))
    };
    let line = run().with_context(|| format!("cannot {verb} {wanted}"))?;
    Ok(writeln!(io::stdout(), "{}", printable(&line))?)
}

fn label(nvml: &Nvml, uuid: &str) -> String {
    text::gpu_label(nvml.gpu(uuid).and_then(|it| it.index()), uuid)
}

fn find_gpu(nvml: &Nvml, wanted: &str) -> Result<String> {
    let (gpus, wanted) = (nvml.gpus(), wanted.trim());
    let mut named = gpus.iter().filter_map(|it| Some((it.index()?, it.name()?)));
    let found = named
        .find(|(index, uuid)| wanted.parse() == Ok(*index) || uuid.eq_ignore_ascii_case(wanted));
    found
        .map(|it| it.1)
        .with_context(|| format!("there is no GPU {wanted} among the {} here", gpus.len()))
}

fn check_room(nvml: &Nvml, directory: &Path, uuid: &str, needed: u64) -> Result<()> {
    let label = label(nvml, uuid);
    let free = nvml
        .gpu(uuid)
        .and_then(|it| it.free_bytes())
        .with_context(|| format!("NVML cannot see {label}"))?;
    if needed <= free {
        return Ok(());
    }
    let jobs = Ledger::jobs_at(&directory::ledger_of(directory, uuid));
    let most = jobs.iter().filter(|it| it.memory() > 0).max_by_key(|it| it.memory());
    let holder =
        most.map(|it| format!(" ({} holds {})", it.identity.name(), text::size(it.memory())));
    bail!(
        "it needs {} on {label}, which has {} free{}; nothing has changed",
        text::size(needed),
        text::size(free),
        holder.unwrap_or_default()
    )
}
