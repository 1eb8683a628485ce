//! Answers waits and queries from a lane's `done` counter, so that they need not seal the master.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::dispatcher::Dispatcher;
use super::handshake::Control;
use super::lane::FAULT_POLL;
use super::site::{self, Site};
use super::spin::{spin_for, spin_until};
use super::{switch, teardown};
use crate::driver::{Context, Event};
use crate::tracked::streams::StreamId;
use crate::tracked::threads::{self, Thread};

/// After this long, sealing and asking the driver costs nothing that one could measure.
const PATIENCE: Duration = Duration::from_millis(10);
/// In a context whose waits must sleep, spinning stops at about the cost of a wake-up.
const BLOCKING_PATIENCE: Duration = Duration::from_micros(20);
/// A drained master ends within microseconds, unless other work keeps its last blocks off the GPU.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);

/// What a wait is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Stream(StreamId),
    Context,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Query,
    /// Does all that a query does, and also flushes `printf` and trims memory pools.
    Wait,
}

/// The last real wait or query, for as long as only tasks have followed it.
///
/// Tasks leave a wait nothing to do but wait. So until another call reaches the driver, `done` tells
/// all that the driver would.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Synchronized {
    epoch: u64,
    scope: Scope,
    kind: Kind,
    /// The one stream that has had tasks since.
    carrier: Option<StreamId>,
}

impl Synchronized {
    pub fn new(epoch: u64, scope: Scope, kind: Kind) -> Self {
        Self { epoch, scope, kind, carrier: None }
    }

    /// What still holds after the call that opened a residency and made the epoch `epoch`.
    pub fn after_opening(self, epoch: u64, stream: StreamId) -> Option<Self> {
        let was_waited_for = self.scope == Scope::Context || self.scope == Scope::Stream(stream);
        let holds =
            epoch == self.epoch + 1 && was_waited_for && self.carrier.is_none_or(|it| it == stream);
        holds.then_some(Self { epoch, carrier: Some(stream), ..self })
    }

    fn covers(&self, scope: Scope) -> bool {
        match scope {
            Scope::Stream(stream) => self.carrier == Some(stream),
            Scope::Context => self.scope == Scope::Context && self.carrier.is_some(),
        }
    }
}

/// The tasks that a wait is for.
struct Pending {
    control: &'static Control,
    until: u64,
    end: Event,
}

impl Pending {
    fn of(dispatcher: &mut Dispatcher, scope: Scope, kind: Kind) -> Option<Self> {
        let synchronized =
            dispatcher.synchronized.filter(|it| it.kind >= kind && it.covers(scope))?;
        let is_sound = dispatcher.fault.is_none() && synchronized.epoch == threads::census().epoch;
        let lane = dispatcher.latest();
        is_sound.then_some(Self { control: lane.control, until: lane.tail, end: lane.end })
    }

    fn is_done(&self) -> bool {
        self.control.done() >= self.until
    }

    /// A master that met a fault never advances `done`; only the driver can tell.
    fn may_still_finish(&self, site: &Site, thread: &Thread) -> bool {
        if !switch::is_on() {
            return false;
        }
        let Err(cause) = self.end.has_passed() else { return true };
        site.with_dispatcher(|dispatcher| dispatcher.fail(thread, cause));
        false
    }
}

/// Returns whether the wait is over. If not, it is the driver's.
pub fn wait(site: &Site, thread: &Thread, scope: Scope) -> bool {
    let Some(pending) = site.with_dispatcher(|it| Pending::of(it, scope, Kind::Wait)).flatten()
    else {
        return false;
    };
    let mut next_check = BLOCKING_PATIENCE;
    let finished = spin_for(PATIENCE, |spent| {
        if pending.is_done() {
            return Some(true);
        }
        if spent < next_check {
            return None;
        }
        next_check = spent + FAULT_POLL;
        let may_spin = Context::current_sleeps_in_waits() == Ok(false);
        (!may_spin || !pending.may_still_finish(site, thread)).then_some(false)
    });
    finished == Some(true)
}

/// Returns whether the stream is idle, or `None` if the query is the driver's.
pub fn query(
    site: &Site,
    thread: &Thread,
    stream: StreamId,
    last_fault_poll: &Cell<Option<Instant>>,
) -> Option<bool> {
    let pending =
        site.with_dispatcher(|it| Pending::of(it, Scope::Stream(stream), Kind::Query))??;
    if pending.is_done() {
        return Some(true);
    }
    if last_fault_poll.get().is_some_and(|last| last.elapsed() < FAULT_POLL) {
        return Some(false);
    }
    last_fault_poll.set(Some(Instant::now()));
    pending.may_still_finish(site, thread).then_some(false)
}

/// Before a query goes to the driver, with all masters sealed. One whose tasks the program has seen
/// finish may not have ended yet, and the driver would call its stream busy.
pub fn await_drained_masters() {
    let Some(_hold) = switch::is_on().then(|| teardown::hold_contexts(EXIT_PATIENCE)).flatten()
    else {
        return;
    };
    let have_ended = |dispatcher: &mut Dispatcher| {
        dispatcher.lanes.iter_mut().all(|lane| !lane.is_drained() || lane.is_free() != Ok(false))
    };
    for site in site::all() {
        spin_until(EXIT_PATIENCE, || {
            site.dispatcher.try_lock().is_ok_and(|mut it| it.as_mut().is_none_or(have_ended))
        });
    }
}
