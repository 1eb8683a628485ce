//! The thread that suspends the process and brings it back: on orders, when it is idle or called again, and for
//! higher priorities.

use std::time::{Duration, Instant};

use warpshim_common::{settings, warn};
use warpshim_ledger::order::Order;
use warpshim_ledger::presence::Stage;
use warpshim_ledger::{now, sleep};

use super::away::{Away, NotBack, Urgency};
use super::locked::Locked;
use super::{Obstacle, abandon, is_abandoned, is_exiting, orders, suspension};
use crate::driver::checkpoint::{self, ProcessState};
use crate::share;
use crate::state::Thread;
use crate::tuning::suspension::*;
use crate::tuning::swap::{FIRST_DRAIN_TIMEOUT, LAST_DRAIN_TIMEOUT};

pub struct Keeper {
    pub(super) thread: &'static Thread,
    pub(super) away: Option<Away>,
    /// The order that holds it suspended.
    pub(super) held_by: Option<Order>,
    /// It comes back as soon as it can, without waiting for a call.
    pub(super) must_return: bool,
    active_at: Instant,
    told_obstacle: bool,
    told_wait: bool,
}

impl Keeper {
    pub fn new(thread: &'static Thread) -> Self {
        let active_at = Instant::now();
        Self {
            thread,
            away: None,
            held_by: None,
            must_return: false,
            active_at,
            told_obstacle: false,
            told_wait: false,
        }
    }

    pub fn serve(mut self) {
        let Some(first) = share::gpus().next() else { return };
        let after = settings().suspend_after;
        while !is_abandoned() {
            let heard = first.entry.wake_count();
            if let Some(order) = orders::new_order() {
                self.obey(&order);
            }
            let pause = match (self.away.is_some(), after) {
                (true, _) => self.return_if_wanted(),
                (false, Some(after)) if !is_exiting() => self.leave_if_due(after),
                (false, _) => return,
            };
            // Turns wake the entry far more often than there is anything to do.
            if !suspension().calls.has_waiting_call() {
                sleep(LINE_POLL / 10);
            }
            first.entry.wait_for_wake(heard, pause);
        }
        // A later exit handler may join a thread whose call is held back, and only the GPU can let that go on.
        while let Some(away) =
            self.away.as_mut().filter(|_| checkpoint::state() == ProcessState::Checkpointed)
        {
            sleep(EXIT_PATIENCE);
            if away.try_restore(Urgency::Exit).is_ok() {
                let _ = checkpoint::unlock();
            }
        }
    }

    /// Gives the nanoseconds until it should look again, like the next.
    fn leave_if_due(&mut self, after: Duration) -> u64 {
        if suspension().calls.take_activity() {
            self.active_at = Instant::now();
        }
        let is_asked = || share::gpus().any(|gpu| gpu.occupants().is_some_and(|it| it.is_asked()));
        share::gpus().for_each(|gpu| gpu.offer_to_yield());
        if is_asked() {
            self.leave(FIRST_DRAIN_TIMEOUT, LAST_DRAIN_TIMEOUT, is_asked);
            if self.away.is_none() && is_asked() {
                share::gpus()
                    .for_each(|gpu| gpu.publish_presence(|it| it.yields_from = now() + YIELD_REST));
            }
        } else if self.active_at.elapsed() >= after {
            self.leave(IDLE_DRAIN_TIMEOUT, IDLE_DRAIN_TIMEOUT, || true);
            self.active_at = Instant::now();
        }
        if self.away.is_some() {
            0
        } else {
            (after.as_nanos() as u64 / 4).clamp(LINE_POLL, KEEPER_POLL)
        }
    }

    /// It holds calls back for `first`, and then for ever longer, up to `last`.
    fn leave(&mut self, first: Duration, last: Duration, is_wanted: impl Fn() -> bool) {
        let locked = self.lock(true, 0, first, |timeout| timeout < last && is_wanted());
        if !is_wanted() {
            return;
        }
        match locked.and_then(|it| Ok(Away::leave(it, Stage::Asleep)?)) {
            Ok(away) => self.away = Some(away),
            Err(Obstacle::Busy | Obstacle::Exiting) => {}
            Err(_) if self.told_obstacle || is_abandoned() => {}
            Err(obstacle) => {
                self.told_obstacle = true;
                warn!("this process stays on its GPU despite WARPSHIM_SUSPEND_AFTER: {obstacle}");
            }
        }
    }

    /// The work in flight may need a call that is held back, so calls run between tries, each twice as long as
    /// the last.
    pub(super) fn lock(
        &self,
        wakes_at_call: bool,
        job_bytes: u64,
        mut timeout: Duration,
        tries_again: impl Fn(Duration) -> bool,
    ) -> Result<Locked, Obstacle> {
        loop {
            match Locked::new(self.thread, wakes_at_call, timeout, job_bytes) {
                Err(Obstacle::Busy) if tries_again(timeout) => {
                    sleep(FIRST_DRAIN_TIMEOUT.as_nanos() as u64 / 2)
                }
                answer => return answer,
            }
            timeout = LAST_DRAIN_TIMEOUT.min(timeout * 2);
        }
    }

    fn return_if_wanted(&mut self) -> u64 {
        self.take_back_failed_order();
        let Some(away) = &mut self.away else { return 0 };
        let is_exiting = is_exiting();
        let is_called =
            !away.is_held() && (self.must_return || suspension().calls.has_waiting_call());
        if !is_called && !is_exiting {
            return KEEPER_POLL;
        }
        match away.try_restore(if is_exiting { Urgency::Exit } else { Urgency::Call }) {
            Ok(()) => self.go_on(),
            // An exit does not wait for the GPU. Its handlers are told what they would be after the driver's teardown.
            Err(_) if is_exiting => abandon(),
            Err(NotBack::Driver(cause)) => {
                if !std::mem::replace(&mut self.told_wait, true) {
                    warn!("this process stays suspended for now: {cause}");
                }
                away.undo_move();
                sleep(KEEPER_POLL);
            }
            Err(_) => {
                let long = away
                    .line
                    .iter()
                    .find(|it| it.bytes > 0 && it.waited() > SILENT_WAIT && !self.told_wait);
                if let Some(place) = long {
                    self.told_wait = true;
                    place.say_whom_it_waits_for(
                        "this suspended process",
                        &place.gpu.neighbours_by_name(false),
                    );
                }
            }
        }
        // Two that stand in each other's way must not try again together.
        fastrand::Rng::with_seed(now()).u64(LINE_POLL / 2..LINE_POLL)
    }

    pub(super) fn go_on(&mut self) {
        (self.away, self.held_by, self.must_return) = (None, None, false);
        self.active_at = Instant::now();
    }
}
