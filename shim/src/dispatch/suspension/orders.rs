//! This process's part in `warpshim suspend` and `warpshim resume`. It acts only if all the job's processes will.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use warpshim_ledger::order::{Action, Order, Outcome, Vote, Voter};
use warpshim_ledger::presence::Stage;
use warpshim_ledger::{now, sleep};

use super::away::{Away, MoveRefusal, NotBack, Urgency};
use super::keeper::Keeper;
use super::{Obstacle, is_exiting, suspension};
use crate::share::{self, job};
use crate::tuning::suspension::{LINE_POLL, VOTE_POLL};
use crate::tuning::swap::FIRST_DRAIN_TIMEOUT;

/// One for this process that it has not taken up.
pub fn new_order() -> Option<Order> {
    let ballot = job::order_file()
        .read()
        .filter(|it| it.order.serial != suspension().last_order.load(SeqCst))?;
    (ballot.outcome() == Outcome::Open && ballot.order.voters.contains(&own_voter()))
        .then_some(ballot.order)
}

fn own_voter() -> Voter {
    job::identity().into()
}

/// A vote that cannot be written is missed at the deadline.
fn vote(order: &Order, vote: &Vote) {
    let _ = job::order_file().vote(order, own_voter(), vote);
}

fn refuse(order: &Order, why: impl ToString) {
    vote(order, &Vote::Refused(why.to_string()));
}

fn is_open(order: &Order) -> bool {
    job::order_file().follow(order).is_some_and(|it| it.outcome() == Outcome::Open)
}

/// Votes for the order, and says whether all have.
fn agree(order: &Order) -> bool {
    vote(order, &Vote::Ready);
    while is_open(order) {
        if is_exiting() {
            refuse(order, Obstacle::Exiting);
        }
        sleep(VOTE_POLL);
    }
    job::order_file().follow(order).is_some_and(|it| it.outcome() == Outcome::Agreed)
}

impl Keeper {
    pub(super) fn obey(&mut self, order: &Order) {
        suspension().last_order.store(order.serial, SeqCst);
        let done = match &order.action {
            Action::Suspend { bytes } => self.suspend(order, *bytes),
            Action::Resume { gpu } => self.resume(order, gpu.as_deref()),
        };
        done.inspect(|it| vote(order, it));
    }

    /// Gives the last vote, like the next, or `None` if the order was refused.
    fn suspend(&mut self, order: &Order, job_bytes: u64) -> Option<Vote> {
        if let Some(away) = &mut self.away {
            agree(order).then(|| away.set_held(true))?;
        } else {
            // It gives its own reason before anybody refuses for it.
            let has_time =
                |timeout: Duration| now() + 3 * (timeout.as_nanos() as u64) < order.deadline;
            let locked = self
                .lock(false, job_bytes, FIRST_DRAIN_TIMEOUT, |it| has_time(it) && is_open(order));
            let locked = locked.map_err(|obstacle| refuse(order, obstacle)).ok()?;
            agree(order).then_some(())?;
            match Away::leave(locked, Stage::Held) {
                Ok(away) => self.away = Some(away),
                Err(cause) => return Some(Vote::Failed(cause.to_string())),
            }
        }
        (self.held_by, self.must_return) = (Some(order.clone()), false);
        Some(Vote::Done)
    }

    fn resume(&mut self, order: &Order, target: Option<&str>) -> Option<Vote> {
        let Some(away) = &mut self.away else {
            let contexts = &self.thread.process.contexts;
            let mut used = share::gpus().filter(|it| contexts.on(it.device).is_some());
            if target.is_some_and(|target| used.any(|it| it.name() != target)) {
                refuse(order, MoveRefusal::Running);
            }
            return agree(order).then_some(Vote::Done);
        };
        let places = target
            .map(|it| away.plan_move(it))
            .transpose()
            .map_err(|why| refuse(order, why))
            .ok()?;
        agree(order).then_some(())?;
        away.set_held(false);
        places.into_iter().for_each(|it| away.move_to(it));
        // The command has seen room for the whole job. If that has been taken since, the process waits for more.
        (self.held_by, self.must_return) = (None, true);
        loop {
            return Some(match away.try_restore(Urgency::Order) {
                Ok(()) => {
                    self.go_on();
                    Vote::Done
                }
                Err(NotBack::InLine) if !is_exiting() && now() < order.deadline => {
                    sleep(fastrand::Rng::with_seed(now()).u64(..LINE_POLL));
                    continue;
                }
                Err(lost @ NotBack::Lost(_)) => Vote::Failed(lost.to_string()),
                Err(cause) => {
                    if matches!(cause, NotBack::Driver(_)) {
                        away.undo_move();
                    }
                    Vote::Failed(format!("{cause}; it resumes by itself as soon as it can"))
                }
            });
        }
    }

    /// A job of which one process could not be suspended goes on whole.
    pub(super) fn take_back_failed_order(&mut self) {
        let ballot = self.held_by.as_ref().and_then(|order| job::order_file().follow(order));
        if let Some(away) = self.away.as_mut().filter(|_| ballot.is_some_and(|it| it.has_failure()))
        {
            away.set_held(false);
            (self.held_by, self.must_return) = (None, true);
        }
    }
}
