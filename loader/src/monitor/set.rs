//! `warpshim set`: gives a running job new terms, on each GPU that it uses now or later.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::ArgGroup;
use warpshim_common::text::printable;
use warpshim_common::{MemoryLimit, mps};
use warpshim_ledger::users::user_name;
use warpshim_ledger::{Change, Job, Ledger, TERM_NAMES, VersionedTerms, now};

use super::survey::{id_of, ledgers, open_roster};
use super::{DirectoryOption, as_flag, text};
use crate::terminal::{complain, conclude};

const BAD_VALUE: u8 = 2;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("terms").required(true).multiple(true))]
pub struct SetArguments {
    /// The job's name or ID, as `warpshim status` shows them
    job: String,

    /// Its share among busy jobs of one priority
    #[arg(long, group = "terms", value_name = "NUMBER", allow_negative_numbers = true)]
    weight: Option<OsString>,

    /// low, normal or high
    #[arg(long, group = "terms", value_name = "WORD")]
    priority: Option<OsString>,

    /// Ceiling on its share of each GPU's time, such as 30%, or none
    #[arg(long, group = "terms", value_name = "PERCENT", allow_negative_numbers = true)]
    compute_limit: Option<OsString>,

    /// Ceiling on what it allocates on each GPU, such as 4GiB or 25%, or none
    #[arg(long, group = "terms", value_name = "SIZE", allow_negative_numbers = true)]
    memory_limit: Option<OsString>,

    #[command(flatten)]
    place: DirectoryOption,
}

pub fn set(arguments: &SetArguments) -> ExitCode {
    match read_change(arguments).and_then(|change| Ok((change, arguments.place.directory()?))) {
        Ok((change, directory)) => conclude(steer(&arguments.job, change, &directory)),
        Err(bad) => {
            complain(&bad);
            BAD_VALUE.into()
        }
    }
}

fn read_change(arguments: &SetArguments) -> Result<Change> {
    let SetArguments { weight, priority, compute_limit, memory_limit, .. } = arguments;
    let values = TERM_NAMES.into_iter().zip([weight, priority, compute_limit, memory_limit]);
    values.filter_map(|(flag, value)| Some((flag, value.as_ref()?))).try_fold(
        Change::default(),
        |all, (flag, value)| {
            // An unset shell variable must not lift a limit.
            ensure!(!value.as_encoded_bytes().trim_ascii().is_empty(), "--{flag} is empty");
            Ok(all.or(Change::parse(flag, value).map_err(as_flag)?))
        },
    )
}

fn steer(wanted: &str, change: Change, directory: &Path) -> Result<()> {
    let roster = open_roster(directory).inspect_err(complain).ok().flatten();
    let gpus = open_ledgers(directory, complain)?;
    let everywhere = roster.iter().chain(gpus.iter().map(|(_, ledger)| ledger));
    let jobs = Vec::from_iter(everywhere.flat_map(Ledger::snapshot));
    let chosen = choose(wanted.trim(), jobs.iter(), rustix::process::geteuid().as_raw())
        .with_context(|| format!("cannot change {} in {}", wanted.trim(), directory.display()))?;

    // The roster is changed first. A process that joins a GPU's ledger meanwhile reads the roster
    // afterwards.
    let mut lines = Vec::new();
    let mut pending = None;
    if let Some((roster, job)) = roster.as_ref().and_then(|it| Some((it, it.job(chosen)?))) {
        roster.update_terms(&job, change).context("cannot write to the roster")?;
        let terms = describe(job.versioned_terms.changed(change, now()), 0);
        pending = Some(format!("{}, on no GPU yet: {terms}", job.identity.name()));
    }
    for (uuid, ledger) in open_ledgers(directory, |_| ())? {
        let Some(job) = ledger.job(chosen) else { continue };
        let terms = ledger.update_terms(&job, change);
        let terms = terms.with_context(|| format!("cannot write to the ledger of {uuid}"))?;
        lines.push(format!("{} on {uuid}: {}", job.identity.name(), describe(terms, job.memory())));
        lines.extend(
            (job.overlaps && terms.terms().needs_attribution())
                .then(|| mps::ONLY_PRIORITIES.into()),
        );
    }
    if lines.is_empty() {
        lines.push(pending.context("the job has just ended")?);
    }
    Ok(lines.iter().try_for_each(|line| writeln!(io::stdout(), "{}", printable(line)))?)
}

pub(super) fn open_ledgers(
    directory: &Path,
    failed: fn(&anyhow::Error),
) -> Result<Vec<(String, Ledger)>> {
    let open = |(uuid, path): (String, PathBuf)| {
        let ledger =
            Ledger::inspect(&path).with_context(|| format!("cannot read {}", path.display()));
        Some((uuid, ledger.inspect_err(failed).ok()?))
    };
    Ok(ledgers(directory)?.into_iter().filter_map(open).collect())
}

/// An ID goes before a name, so that no job can hide another by taking its ID for a name.
pub(super) fn choose<'a>(
    wanted: &str,
    jobs: impl Iterator<Item = &'a Job>,
    caller: u32,
) -> Result<u64> {
    let jobs: BTreeMap<u64, &Job> = jobs.map(|job| (job.identity.job, job)).collect();
    let those =
        |test: &dyn Fn(&Job) -> bool| Vec::from_iter(jobs.values().copied().filter(|it| test(it)));
    let mut found = those(&|job| id_of(job).eq_ignore_ascii_case(wanted));
    if found.is_empty() {
        found = those(&|job| {
            job.identity.name() == wanted || printable(&job.identity.name()) == wanted
        });
    }
    let owner = user_name(
        found.first().context("there is no such job; warpshim status lists them")?.identity.uid,
    );
    found.retain(|job| caller == 0 || job.identity.uid == caller);
    match &found[..] {
        [] => bail!("it belongs to {owner}, and only that user or root may"),
        [job] => Ok(job.identity.job),
        several => {
            let ids = several
                .iter()
                .map(|job| format!("{} ({})", id_of(job), user_name(job.identity.uid)));
            bail!(
                "several jobs have that name; give one of the IDs {}",
                Vec::from_iter(ids).join(", ")
            )
        }
    }
}

/// A job that is on no GPU may still have its memory limit as a fraction.
fn describe(versioned_terms: VersionedTerms, held: u64) -> String {
    let (terms, memory_limit) = (versioned_terms.terms(), versioned_terms.memory_limit());
    let or_none = |limit: Option<String>| limit.unwrap_or_else(|| "none".into());
    let mut line = format!(
        "weight {}, priority {}, compute limit {}, memory limit {}",
        text::weight(terms.weight),
        terms.priority.name(),
        or_none(terms.compute_limit.map(text::percent)),
        or_none(memory_limit.map(|limit| match limit {
            MemoryLimit::Bytes(bytes) => text::size(bytes),
            MemoryLimit::Fraction(fraction) => text::percent(fraction),
        })),
    );
    if terms.memory_limit.is_some_and(|limit| held > limit) {
        line += &format!(" (it keeps the {} that it holds, and gets no more)", text::size(held));
    }
    if let Some(clamped) = versioned_terms.describe_clamped() {
        line += &format!(" (the node's policy holds it to {clamped})");
    }
    line
}
