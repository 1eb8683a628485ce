//! How the library waits: it polls ever more slowly, up to a limit.

use std::time::{Duration, Instant};

use super::Mutex;
use crate::tuning::backoff::{
    FIRST_REST, LONGEST_NAP, LONGEST_REST, NAP, NAPS, SLEEP_AFTER, YIELD_AFTER,
};

/// Polls until there is an answer, or `limit` has passed. `poll` is told the time spent so far.
#[inline]
pub fn poll_for<T>(limit: Duration, mut poll: impl FnMut(Duration) -> Option<T>) -> Option<T> {
    poll(Duration::ZERO).or_else(|| keep_polling(limit, poll))
}

/// Says whether the condition came to hold within `limit`.
pub fn poll_until(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    poll_for(limit, |_| condition().then_some(())).is_some()
}

#[cold]
fn keep_polling<T>(limit: Duration, mut poll: impl FnMut(Duration) -> Option<T>) -> Option<T> {
    let began = Instant::now();
    loop {
        // Read before polling, so that time off the CPU is followed by one more poll.
        let spent = began.elapsed();
        let answer = poll(spent);
        if answer.is_some() || spent >= limit {
            return answer;
        }
        match spent {
            _ if spent < YIELD_AFTER => std::hint::spin_loop(),
            _ if spent < SLEEP_AFTER => std::thread::yield_now(),
            _ => warpshim_ledger::sleep((spent / NAPS).clamp(NAP, LONGEST_NAP).as_nanos() as u64),
        }
    }
}

/// Spaces out waits that keep running out. What one is for may in turn be waiting for the caller.
#[derive(Clone, Copy, Default)]
pub struct Backoff {
    rests_until: Option<Instant>,
    /// The last rest, in multiples of the wait before it.
    rest: u32,
}

impl Backoff {
    /// Waits up to `timeout`, or after a wait in vain only looks, for a while.
    pub fn within<T>(
        this: &Mutex<Self>,
        timeout: Duration,
        wait: impl FnOnce(Duration) -> Option<T>,
    ) -> Option<T> {
        let is_due = this.lock().is_due(Instant::now());
        let answer = wait(if is_due { timeout } else { Duration::ZERO });
        match answer {
            None if is_due => this.lock().rest(timeout, Instant::now()),
            Some(_) if is_due => *this.lock() = Self::default(),
            _ => {}
        }
        answer
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.rests_until.is_none_or(|end| end <= now)
    }

    /// After a wait of `length` was in vain. Each rest is twice the last.
    pub fn rest(&mut self, length: Duration, now: Instant) {
        self.rest = (self.rest * 2).clamp(FIRST_REST, LONGEST_REST);
        self.rests_until = Some(now + length * self.rest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_in_vain_take_ever_less_of_the_time() {
        let (mut backoff, began, tick) =
            (Backoff::default(), Instant::now(), Duration::from_millis(1));
        let waits = (0..3000).filter(|&at| {
            let now = began + tick * at;
            backoff.is_due(now).then(|| backoff.rest(tick, now)).is_some()
        });
        assert_eq!(Vec::from_iter(waits), [0, 8, 24, 56, 120, 248, 504, 1016, 1528, 2040, 2552]);
    }
}
