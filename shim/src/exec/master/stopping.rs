//! Does what may wait for the context to drain, at a moment when that cannot hang.
//!
//! Loading or unloading code and pinning memory may wait for everything queued in the context, and that
//! work may in turn be waiting for the caller. So they happen only while the context is stopped and idle.

use std::time::{Duration, Instant};

use warpshim_common::{SealReason, info};
use warpshim_ledger::without_cancellation;

use super::dispatcher::Dispatcher;
use super::{Master, policy};
use crate::driver;
use crate::state::{Safepoint, Stopped, Thread};
use crate::sync::Backoff;
use crate::tuning::master::{BETWEEN_STOPS, EAGER_LOAD_TIMEOUT, GROWTH_TIMEOUT, LONGEST_STOP};

/// Repeats an attempt that stops the context, and gives each the time that is left. Between them, the
/// threads that were held back get through.
pub fn in_stops<T>(timeout: Duration, mut attempt: impl FnMut(Duration) -> Option<T>) -> Option<T> {
    let began = Instant::now();
    loop {
        let answer = attempt(timeout.saturating_sub(began.elapsed()));
        if answer.is_some() || began.elapsed() >= timeout {
            return answer;
        }
        warpshim_ledger::sleep(BETWEEN_STOPS.as_nanos() as u64);
    }
}

/// Stops the safepoint's contexts once they are idle. `None` if they stay busy.
pub fn stop_when_idle<'a>(
    thread: &'a Thread,
    safepoint: Safepoint,
    reason: SealReason,
    timeout: Duration,
) -> Option<driver::Result<Stopped<'a>>> {
    in_stops(timeout, |left| safepoint.stop_idle(thread, reason, left.min(LONGEST_STOP), || {}))
}

impl Master {
    /// Calls `work` once the context is stopped and idle. `None` if it stays busy or has ended. Other
    /// threads are held back for [`LONGEST_STOP`] at most, in case the GPU is waiting for one, so a
    /// longer wait takes several calls, by [`in_stops`].
    pub(super) fn while_idle<E: From<driver::Error>>(
        &self,
        thread: &Thread,
        timeout: Duration,
        work: impl FnOnce() -> Result<(), E>,
    ) -> Option<Result<(), E>> {
        let (safepoint, timeout) = (self.context.safepoint, timeout.min(LONGEST_STOP));
        let stopped = safepoint.stop_idle(thread, SealReason::Module, timeout, || {})?;
        thread.counters.setups.count();
        // The driver's waits are cancellation points, and a cancellation cannot unwind through the library.
        let work = |_stopped| without_cancellation(work);
        (!self.context.has_ended()).then(|| stopped.map_err(E::from).and_then(work))
    }

    /// How long to wait for an idle context, where `auto` waits for `usual`.
    pub(super) fn idle_timeout(&self, usual: Duration) -> Duration {
        if self.may_wait_long() { EAGER_LOAD_TIMEOUT } else { usual }
    }

    /// Under `always`, unless the context has work that may wait, perhaps for this very thread.
    pub(super) fn may_wait_long(&self) -> bool {
        policy::is_eager() && self.context.timelines().is_empty()
    }
}

impl Dispatcher {
    /// Calls `pin` to add lanes or staging, if the context goes idle soon. If it does not, masters make
    /// do with what there is, and waits for it become ever rarer.
    pub(super) fn grow(
        &mut self,
        master: &Master,
        thread: &Thread,
        pin: impl Fn(&mut Self) -> driver::Result<()>,
    ) {
        let Some(mut backoff) = self.growth else { return };
        let is_due = backoff.is_due(Instant::now());
        let timeout = if is_due { master.idle_timeout(GROWTH_TIMEOUT) } else { Duration::ZERO };
        let pinned = in_stops(timeout, |left| master.while_idle(thread, left, || pin(self)));
        self.growth = match pinned {
            Some(Ok(())) => Some(Backoff::default()),
            Some(Err(cause)) => {
                info!("a context's masters get no more lanes: {cause}");
                None
            }
            None => {
                if is_due {
                    backoff.rest(timeout, Instant::now());
                }
                Some(backoff)
            }
        };
    }
}
