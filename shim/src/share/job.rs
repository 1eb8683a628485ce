//! This process's job, and its entries in the ledgers. Where those are out of reach, it does without.

use std::fmt::Arguments;
use std::iter;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use once_cell::sync::OnceCell;
use warpshim_common::text::printable;
use warpshim_common::{MemoryLimit, Settings, ShareMode, info, settings, warn};
use warpshim_ledger::identity::Membership;
use warpshim_ledger::order::OrderFile;
use warpshim_ledger::{
    Identity, Ledger, LedgerEntry, LedgerError, Member, ShareStatus, VersionedTerms,
};
use warpshim_ledger::{directory, now, roster, without_cancellation};

use super::limits::own_limit;
use super::{Sharing, node_policy};
use crate::driver::Device;
use crate::state::process;

/// None of it needs `cuInit`, since a process may only ask NVML.
#[derive(Default)]
pub(super) struct OwnJob {
    membership: OnceCell<Membership>,
    directory: OnceCell<PathBuf>,
    /// Takes the place of that, once an administrator has opened it to the process.
    shared_directory: OnceCell<&'static Path>,
    /// Trouble with the directory has been reported. It guards no data.
    has_warned: AtomicBool,
}

/// A forked child stays in its parent's job, whatever has become of the environment.
fn own_job() -> &'static OwnJob {
    let first = iter::successors(Some(process()), |it| it.parent).last().unwrap_or_else(process);
    &first.part::<Sharing>().job
}

fn membership() -> &'static Membership {
    own_job().membership.get_or_init(|| without_cancellation(Membership::find))
}

/// This process and its job.
pub fn identity() -> Identity {
    membership().identity.in_this_process()
}

/// The settings that give this process's terms, even if it has lost them from its environment.
pub fn job_settings() -> &'static Settings {
    &membership().settings
}

/// The directory of the ledgers, which may not exist.
pub fn directory() -> &'static Path {
    let first =
        || &**own_job().directory.get_or_init(|| directory::find(job_settings().dir.as_deref()));
    own_job().shared_directory.get().copied().unwrap_or_else(first)
}

/// A pod may start before its node's directory has been set up.
pub fn look_for_shared_directory() {
    if job_settings().dir.is_none()
        && directory() != Path::new(directory::SHARED)
        && directory::shared().is_some_and(|it| own_job().shared_directory.set(it).is_ok())
    {
        enrol();
    }
}

pub fn order_file() -> OrderFile {
    let Identity { job, uid, .. } = membership().identity;
    OrderFile::new(directory(), job, uid)
}

/// Makes the job known before it is on any GPU. Trouble with the directory is told with the first entry.
pub fn enrol() {
    let enrol = |()| roster::enrol(directory(), &identity(), job_settings());
    if let Err(cause) = prepare_directory().and_then(enrol) {
        info!("cannot use {}: {cause}", roster::path(directory()).display());
    }
}

fn prepare_directory() -> Result<(), LedgerError> {
    // A directory that was asked for by name is probably a mount that is missing.
    if directory::prepare(directory())? && job_settings().dir.is_some() {
        let directory = directory().display();
        say_once(format_args!("{directory} did not exist, and was made for this user alone"));
    }
    Ok(())
}

/// Under MPS the kernels of several processes run side by side, which turns among equals would undo.
fn opening_status(device: Device, terms: VersionedTerms) -> ShareStatus {
    let is_bound = settings().share == ShareMode::Off && node_policy::bounds().needs_turns();
    if is_bound {
        warn!(
            "the node's policy bounds this job's weight or priority, so it takes turns despite WARPSHIM_SHARE=off"
        );
    }
    let mut status =
        ShareStatus::under(terms, settings().share != ShareMode::Off || is_bound, now());
    if settings().share != ShareMode::On && device.may_be_under_mps() {
        status.overlap();
    }
    status
}

/// What this process's settings ask for on a GPU where they give that memory limit.
fn own_terms(memory_limit: Option<u64>) -> VersionedTerms {
    VersionedTerms::of_settings(job_settings(), memory_limit.map(MemoryLimit::Bytes), now())
}

/// The same, with what a command has changed, and with what the job's processes on any GPU ask for where
/// this one asks for nothing. Ranks on different GPUs may thus have different limits.
pub fn job_terms(memory_limit: Option<u64>, gpu_bytes: u64) -> VersionedTerms {
    let enrolled = roster::job_terms(directory(), membership().identity.job, gpu_bytes);
    let own = own_terms(memory_limit).within(node_policy::bounds()).on_gpu(gpu_bytes);
    enrolled.into_iter().fold(own, VersionedTerms::completed_by)
}

/// Two programs in one Slurm step, say, are one job without looking it, so the loser must be told.
fn say_if_overruled(own: VersionedTerms, job: VersionedTerms) {
    let names: Vec<_> = own.overruled_in(job).collect();
    if !names.is_empty() {
        warn!(
            "this process joins the job {}, in which another process chose another {}; \
             give it a WARPSHIM_JOB of its own to keep its settings",
            printable(&identity().name()),
            names.join(" and "),
        );
    }
}

/// Where the ledger is out of reach, a private one keeps the process to its limits.
pub fn take_entry(device: Device, gpu: &str) -> Option<(LedgerEntry, ShareStatus)> {
    let (model, bytes) = (device.model().unwrap_or_default(), device.total_memory().unwrap_or(0));
    let (identity, limit) = (identity().on_gpu(&model, bytes), own_limit(device, bytes));
    let mut status = opening_status(device, own_terms(limit));
    let take = |ledger| LedgerEntry::take(ledger, &identity, &status);
    let path = directory::ledger_of(directory(), gpu);
    let entry = open(&path).and_then(take).or_else(|cause| {
        let path = path.display();
        say_once(format_args!(
            "cannot use {path}: {cause}; this process keeps to its limits, but meets no others"
        ));
        Ledger::private().and_then(take)
    });
    let entry = entry.inspect_err(|cause| warn!("no limit is in force: {cause}")).ok()?;
    // `warpshim set` changes the roster and then looks for entries, so it reaches this one either way.
    status.adopt(job_terms(limit, bytes));
    // Rows that an earlier job of the same name left must not pass on their terms.
    let is_sibling = |it: &Member| it.job == entry.job() && entry.is_alive(it.slot);
    entry
        .members()
        .into_iter()
        .filter(is_sibling)
        .for_each(|it| status.adopt(it.status.versioned_terms()));
    say_if_overruled(own_terms(limit), status.versioned_terms());
    Some((entry, status))
}

/// Follows the ledger when it is deleted or replaced, since newcomers would not find the old one, and when the
/// process has moved.
pub fn keep_entry(entry: &LedgerEntry, gpu: &str) {
    let ledger = entry.ledger();
    let path = directory::ledger_of(directory(), gpu);
    if ledger.is_in_place() && ledger.path() == Some(&path) {
        return entry.repair();
    }
    if !directory().is_dir() {
        let directory = directory().display();
        say_once(format_args!(
            "{directory} is gone; this process keeps to its limits, and meets no new jobs until that is back"
        ));
    } else if open(&path).and_then(|ledger| entry.move_to(ledger)).is_ok() {
        return info!("took a new entry in {}", path.display());
    }
    if !ledger.is_open() {
        let _ = Ledger::private().and_then(|ledger| entry.move_to(ledger));
    }
}

fn open(path: &Path) -> Result<Ledger, LedgerError> {
    prepare_directory()?;
    Ledger::open(path)
}

/// A process that asked for nothing from its neighbours is not told that it cannot reach them.
fn say_once(trouble: Arguments) {
    if own_job().has_warned.swap(true, Relaxed) {
        return;
    }
    if settings().share == ShareMode::Off && !job_settings().has_memory_limit() {
        info!("{trouble}");
    } else {
        warn!("{trouble}");
    }
}
