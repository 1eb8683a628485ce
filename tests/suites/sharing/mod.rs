//! Real processes take turns on the software GPU. These tests show that the shim feeds the policy and obeys
//! it, by counts, orderings and totals. The ledger's simulation holds the policy to its deadlines.

mod debts;
mod faults;
mod freedom;
mod identity;
mod manners;
mod meeting;
mod node_policy;
pub mod preemption;
mod ranks;
mod shares;
mod usage;

use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use warpshim_ledger::{Account, Job, Ledger, TurnState, directory};
use warpshim_tests::{Machine, Outcome, Program, Run, Running};

use self::usage::{await_limit, await_share, await_usage, has_share, least_time};

const WEIGHT: &str = "WARPSHIM_WEIGHT";
/// Makes all the jobs on its GPU take turns, though none has terms.
const TURNS: (&str, &str) = ("WARPSHIM_SHARE", "on");
/// Keeps a GPU busy with kernels of a millisecond.
const BUSY: &str = "keep-busy eager 1000 50";

pub fn worker() -> PathBuf {
    Program::new("sharing/worker.cu").flags(["-lcuda", "-lpthread"]).build()
}

/// A running `worker.cu`.
struct Worker(Running);

impl Worker {
    /// Returns once it has used its first GPU.
    fn start(run: Run) -> Self {
        let mut worker = Self(run.start());
        worker.tell("device 0");
        worker
    }

    fn of_job(machine: &Machine, name: &str, settings: &[(&str, &str)]) -> Self {
        let run = machine.job(name, worker());
        Self::start(settings.iter().fold(run, |run, (name, value)| run.env(name, value)))
    }

    /// A job that keeps the first GPU busy.
    fn hog(machine: &Machine, name: &str) -> Self {
        let mut hog = Self::of_job(machine, name, &[]);
        hog.tell(BUSY);
        hog
    }

    /// The same, and its neighbours take turns with it.
    fn hog_in_turns(machine: &Machine, name: &str) -> Self {
        let mut hog = Self::of_job(machine, name, &[TURNS]);
        hog.tell(BUSY);
        hog
    }

    #[track_caller]
    fn tell(&mut self, command: &str) -> u64 {
        self.0.ask(command).parse().expect("an answer is a number")
    }

    /// Waits until it has done some more work.
    #[track_caller]
    fn goes_on(&mut self) {
        self.goes_on_by(30_000);
    }

    #[track_caller]
    fn goes_on_by(&mut self, work: u64) {
        let before = self.tell("done");
        while self.tell("done") < before + work {
            sleep(Duration::from_millis(10));
        }
    }

    /// Ends it, and checks that it had nothing to complain of.
    #[track_caller]
    fn ends_quietly(self) -> Outcome {
        let outcome = self.0.succeeds();
        assert!(outcome.complaints().is_empty());
        outcome
    }
}

/// In the order of the GPUs' names.
fn ledgers(machine: &Machine) -> Vec<PathBuf> {
    directory::ledgers(machine.directory()).unwrap().into_iter().map(|(_, path)| path).collect()
}

/// On all the GPUs.
fn jobs(machine: &Machine) -> Vec<Job> {
    let readable = ledgers(machine).into_iter().filter_map(|path| Ledger::inspect(&path).ok());
    readable.flat_map(|ledger| ledger.snapshot()).collect()
}

fn job(machine: &Machine, name: &str) -> Option<Job> {
    jobs(machine).into_iter().find(|job| job.identity.name() == name)
}

#[track_caller]
fn account(machine: &Machine, name: &str) -> Account {
    job(machine, name).expect("the job is in a ledger").account
}

#[track_caller]
fn await_state(machine: &Machine, witness: &Worker, name: &str, state: TurnState) {
    let is_reached = || job(machine, name).filter(|job| job.state == state);
    witness.0.wait_until(&format!("{name} is {}", state.name()), is_reached);
}
