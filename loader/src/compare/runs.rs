//! Runs the command each way, in turns.

use std::path::Path;
use std::process::{Command, ExitStatus};
use std::{env, fmt};

use anyhow::{Context, Result, ensure};
use warpshim_common::text::printable;
use warpshim_common::{Settings, log};

use super::counters::{Counters, Reports};
use super::process::{Finished, Runner};
use super::queue::{self, QueueRuns};
use super::spool::Output;
use crate::run::{Launch, preload};
use crate::terminal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Bare,
    Shimmed,
}

impl fmt::Display for Side {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(if *self == Self::Bare { "without warpshim" } else { "with warpshim" })
    }
}

pub struct Run {
    pub seconds: f64,
    pub status: ExitStatus,
    pub stdout: Output,
    pub stderr: Output,
}

#[derive(Default)]
pub struct Runs {
    /// The first is the warm-up, here and in `shimmed`.
    pub bare: Vec<Run>,
    pub shimmed: Vec<Run>,
    /// The sum of the timed runs' reports.
    pub counters: Counters,
    pub queue: Option<QueueRuns>,
    /// What the user should know of how the runs went. Fit to print.
    pub notes: Vec<String>,
}

/// The order of the warm-up, which is pair 0, and of each timed pair. Pairs take turns to start bare,
/// so a steady drift cancels. The first and last runs are bare, so if the date or the minute changes
/// at all, it changes among the bare runs.
fn order(pair: usize, pairs: usize) -> [Side; 2] {
    if pair == 0 || (pairs - pair) % 2 == 1 {
        [Side::Bare, Side::Shimmed]
    } else {
        [Side::Shimmed, Side::Bare]
    }
}

pub fn make(launch: &Launch, settings: &Settings, pairs: usize) -> Result<Runs> {
    let is_nested = matches!(&launch.command[..], [program, next, ..]
        if Path::new(program).ends_with("warpshim") && next == "run");
    ensure!(
        !is_nested,
        "no run would be bare; leave out `warpshim run`, and give its flags to compare"
    );

    let mut runner = Runner::new()?;
    // These slow the program down, so they get a run of their own.
    let has_extra_run = settings.summary || settings.trace.is_some();
    let progress = terminal::progress(2 * (pairs + 1) + usize::from(has_extra_run));
    let mut step = |command, name: String| {
        progress.set_message(name.clone());
        runner.run(command).context(name).inspect(|_| progress.inc(1))
    };

    let mut runs = Runs::default();
    for pair in 0..=pairs {
        for side in order(pair, pairs) {
            let name = match pair {
                0 => format!("warm-up {side}"),
                _ => format!("run {pair} of {pairs} {side}"),
            };
            let reports = Reports::new()?;
            let command = match side {
                Side::Bare => bare(launch),
                Side::Shimmed => timed(launch, &reports),
            };
            runs.add(side, step(command, name)?);
            if side == Side::Shimmed && pair > 0 {
                runs.counters.add(&reports)?;
            }
            if let Some(wanted) = &settings.report
                && (side, pair) == (Side::Shimmed, pairs)
                && let Err(cause) = reports.copy_to(wanted)
            {
                runs.notes.push(printable(&format!("{cause:#}")));
            }
        }
    }
    if !launch.sets(queue::VARIABLE) && queue::is_worth_trying(&runs) {
        progress.inc_length(2 * (pairs as u64 + 1));
        runs.queue = Some(try_queue(launch, pairs, &mut step)?);
    }
    if has_extra_run {
        let mut command = launch.preloaded();
        command.env_remove("WARPSHIM_REPORT");
        let Finished { messages, .. } = step(command, "the run for the summary or trace".into())?;
        progress
            .suspend(|| messages.iter().for_each(|line| log::write_stderr(&format!("{line}\n"))));
    }
    runs.notes.extend(runner.input.note());
    Ok(runs)
}

/// The same pairs again, with the user's settings in the place of the bare runs.
fn try_queue(
    launch: &Launch,
    pairs: usize,
    step: &mut impl FnMut(Command, String) -> Result<Finished>,
) -> Result<QueueRuns> {
    let mut runs = QueueRuns::default();
    for pair in 0..=pairs {
        for side in order(pair, pairs) {
            let reports = Reports::new()?;
            let mut command = timed(launch, &reports);
            if side == Side::Bare {
                runs.without.push(step(command, "a run without the queue".into())?.run);
            } else {
                command.env(queue::VARIABLE, "auto");
                runs.with.push(step(command, "a run with the queue".into())?.run);
                runs.counters.add(&reports)?;
            }
        }
    }
    Ok(runs)
}

impl Runs {
    fn add(&mut self, side: Side, Finished { run, messages, left_processes }: Finished) {
        /// The most notes that are kept. At `--log debug` the library's lines have no end.
        const MAX_NOTES: usize = 10;
        let left = "the command left processes running, which were ended and not timed";
        for note in left_processes.then(|| left.into()).into_iter().chain(messages) {
            if self.notes.len() < MAX_NOTES && !self.notes.contains(&note) {
                self.notes.push(note);
            }
        }
        match side {
            Side::Bare => self.bare.push(run),
            Side::Shimmed => self.shimmed.push(run),
        }
    }
}

fn bare(launch: &Launch) -> Command {
    let mut command = launch.unchanged();
    let is_ours = |name: &str| name.trim_start_matches('_').starts_with("WARPSHIM_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_ours)) {
        command.env_remove(name);
    }
    preload::keep_out(&mut command);
    command
}

fn timed(launch: &Launch, reports: &Reports) -> Command {
    let mut command = launch.preloaded();
    command.env_remove("WARPSHIM_SUMMARY").env_remove("WARPSHIM_TRACE");
    command.env("WARPSHIM_REPORT", reports.pattern());
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sides(pairs: usize) -> Vec<Side> {
        (0..=pairs).flat_map(|pair| order(pair, pairs)).collect()
    }

    #[test]
    fn the_first_and_last_runs_are_bare() {
        for sides in (1..10).map(sides) {
            assert_eq!([sides[0], sides[sides.len() - 1]], [Side::Bare; 2]);
        }
    }

    #[test]
    fn an_even_number_of_pairs_cancels_a_steady_drift() {
        for sides in [2, 4, 6, 20].map(sides) {
            let places = |side| (2..sides.len()).filter(|&it| sides[it] == side).sum::<usize>();
            assert_eq!(places(Side::Bare), places(Side::Shimmed));
        }
    }
}
