//! Gives a job's processes an order, and follows it to its end. They carry it out whatever becomes of the command.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use warpshim_common::text::printable;
use warpshim_ledger::nvml::Nvml;
use warpshim_ledger::order::{Action, Commanding, Order, OrderFile, Outcome, Vote, Voter};
use warpshim_ledger::presence::{Presence, Stage};
use warpshim_ledger::{Identity, Job, Ledger, now};

use super::set::open_ledgers;
use super::text;
use crate::terminal::progress;

const POLL: Duration = Duration::from_millis(2);
/// Shorter moves show no progress. In a log, longer ones get a line this often.
const QUIET: Duration = Duration::from_secs(1);
const LINE_INTERVAL: Duration = Duration::from_secs(5);

/// A job on one GPU.
pub struct Part {
    pub uuid: String,
    pub job: Job,
    ledger: Ledger,
}

/// A job on all its GPUs, at one moment.
pub struct WholeJob(pub Vec<Part>);

impl WholeJob {
    pub fn read(directory: &Path, job: u64) -> Result<Self> {
        let part =
            |(uuid, ledger): (String, Ledger)| Some(Part { job: ledger.job(job)?, uuid, ledger });
        Ok(Self(open_ledgers(directory, |_| ())?.into_iter().filter_map(part).collect()))
    }

    pub fn total(&self, amount: impl Fn(&Job) -> u64) -> u64 {
        self.0.iter().map(|it| amount(&it.job)).fold(0, u64::saturating_add)
    }

    pub fn voters(&self) -> BTreeSet<Voter> {
        let rows = self.0.iter().flat_map(|it| &it.job.rows);
        rows.filter_map(|(_, row)| row.get::<Identity>()).map(Voter::from).collect()
    }

    pub fn stages(&self) -> impl Iterator<Item = Stage> {
        self.0.iter().flat_map(|it| &it.job.rows).map(|(_, row)| Presence::of(row).stage())
    }

    pub fn order_file(&self, directory: &Path) -> Option<OrderFile> {
        let Part { job, ledger, .. } = self.0.first()?;
        // In a user namespace its processes know it by another user, and so by another number.
        let claimed = ledger.row(job.rows.first()?.0).get::<Identity>()?;
        Some(OrderFile::new(directory, claimed.job, job.identity.uid))
    }

    fn wake(&self) {
        self.0.iter().for_each(|it| it.job.rows.iter().for_each(|&(slot, _)| it.ledger.wake(slot)));
    }
}

/// While it lives, no other command has an order out for the job.
pub struct Commander<'a> {
    directory: &'a Path,
    job: u64,
    file: &'a OrderFile,
    commanding: Commanding<'a>,
    pub nvml: Option<Nvml>,
}

impl<'a> Commander<'a> {
    pub fn take_over(directory: &'a Path, job: u64, file: &'a OrderFile) -> Result<Self> {
        let began = Instant::now();
        let mut is_told = false;
        let commanding = loop {
            let taken = file
                .try_command()
                .with_context(|| format!("cannot use {}", file.path().display()))?;
            match taken {
                Some(commanding) => break commanding,
                None if began.elapsed() > QUIET && !std::mem::replace(&mut is_told, true) => {
                    eprintln!("warpshim: waiting for another command on this job");
                }
                None => sleep(POLL),
            }
        };
        let commander = Self { directory, job, file, commanding, nvml: Nvml::start() };
        // The command before may have been killed with its order out.
        if let Some(earlier) = file.read() {
            commander.follow(&earlier.order, "finishing an earlier order", None)?;
        }
        Ok(commander)
    }

    pub fn job(&self) -> Result<WholeJob> {
        WholeJob::read(self.directory, self.job)
    }

    /// `bytes` are to move to or from those GPUs.
    pub fn order(
        &mut self,
        action: Action,
        timeout: Duration,
        bytes: u64,
        gpus: &[String],
    ) -> Result<()> {
        let job = self.job()?;
        let verb = if matches!(action, Action::Suspend { .. }) { "suspending" } else { "resuming" };
        let (serial, voters) = (now(), job.voters().into_iter().collect());
        let order = Order { serial, deadline: serial + timeout.as_nanos() as u64, action, voters };
        self.commanding
            .give(&order)
            .with_context(|| format!("cannot write {}", self.file.path().display()))?;
        job.wake();
        match self.follow(&order, verb, Some((bytes, gpus)))? {
            Outcome::Refused(voter, why) => {
                bail!("process {}: {why}; nothing has changed", voter.pid)
            }
            Outcome::Failed(voter, why) => bail!("process {}: {why}", voter.pid),
            _ => Ok(()),
        }
    }

    /// The processes that left must see the failure before another order takes its place.
    fn await_undoing(&self) -> Result<()> {
        let began = Instant::now();
        while self.job().inspect(WholeJob::wake)?.stages().any(|it| it == Stage::Held)
            && began.elapsed() < LINE_INTERVAL
        {
            sleep(POLL);
        }
        Ok(())
    }

    fn free_on(&self, gpus: &[String]) -> Option<u64> {
        gpus.iter().map(|it| self.nvml.as_ref()?.gpu(it)?.free_bytes()).sum()
    }

    /// `amount` is what is to move, and on which GPUs.
    fn follow(
        &self,
        order: &Order,
        verb: &str,
        amount: Option<(u64, &[String])>,
    ) -> Result<Outcome> {
        let (began, free_before) = (Instant::now(), amount.and_then(|it| self.free_on(it.1)));
        let (mut bar, mut next_line, mut missing) = (None, QUIET, BTreeSet::new());
        loop {
            let ballot = self
                .file
                .follow(order)
                .context("its order has been deleted; see warpshim status")?;
            let outcome = ballot.outcome();
            if !matches!(outcome, Outcome::Open | Outcome::Agreed) {
                if matches!(
                    (&outcome, &order.action),
                    (Outcome::Failed(..), Action::Suspend { .. })
                ) {
                    self.await_undoing()?;
                }
                return Ok(outcome);
            }
            // A process that is moving may be missed in both ledgers once, but not twice in a row.
            let living = self.job()?.voters();
            let absent = BTreeSet::from_iter(ballot.unfinished().filter(|it| !living.contains(it)));
            absent
                .intersection(&missing)
                .try_for_each(|&ended| self.file.vote(order, ended, &Vote::Done))?;
            missing = absent;

            if began.elapsed() >= next_line {
                let moved = amount.and_then(|(bytes, gpus)| {
                    Some((self.free_on(gpus)?.abs_diff(free_before?), bytes))
                });
                let (all, left) = (order.voters.len(), ballot.unfinished());
                let left = Vec::from_iter(left.map(|it| it.pid.to_string()));
                let what = match moved {
                    _ if outcome == Outcome::Open => "waiting for its work to end".into(),
                    Some((moved, bytes)) => {
                        format!("{} of {}", text::size(moved.min(bytes)), text::size(bytes))
                    }
                    None => format!("waiting for process {}", left.join(", ")),
                };
                let message = printable(&format!("{verb}: {what}"));
                if io::stderr().is_terminal() {
                    let bar = bar.get_or_insert_with(|| progress(all));
                    bar.set_position((all - left.len()) as u64);
                    bar.set_message(message);
                    next_line += crate::terminal::TICK;
                } else {
                    eprintln!("warpshim: {message}");
                    next_line += LINE_INTERVAL;
                }
            }
            sleep(POLL.max(began.elapsed() / 100).min(crate::terminal::TICK));
        }
    }
}
