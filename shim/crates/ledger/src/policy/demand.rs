//! Whether turns are needed at all.
//!
//! The driver gives each busy process an equal time slice, and blocks nobody's calls to do so. Turns
//! are taken only where that is not what the jobs are due.

use super::{JobState, Window};
use crate::{MILLISECOND, ShareStatus, TurnState};

/// A process's load is the part of about this much recent time for which it had work.
const LOAD_TIME: u64 = 200 * MILLISECOND;
/// Below this load, a job that has no work is idle. Above it, the job is only pausing.
pub(super) const IDLE_LOAD: f64 = 0.02;
/// Above this load, a job would notice that another has more time slices.
const BUSY_LOAD: f64 = 0.25;

impl ShareStatus {
    /// It has work, and another job may have to make way for it.
    pub(super) fn is_in_contest(&self, now: u64) -> bool {
        is_in_contest(self.state_at(now), self.is_in_turns())
    }

    /// The load at `now`. It is written at every change of state, so the state has held since.
    pub(super) fn load_at(&self, now: u64) -> f64 {
        let target = if self.state_at(now).has_work() { 1.0 } else { 0.0 };
        let load = if (0.0..=1.0).contains(&self.load) { self.load } else { 0.0 };
        let elapsed = now.saturating_sub(self.seen_at) as f64 / LOAD_TIME as f64;
        // Close to `exp(-elapsed)`, which would load libm into every process.
        target + (load - target) / (1.0 + elapsed / 1024.0).powi(1024)
    }
}

pub(super) fn is_in_contest(state: TurnState, is_in_turns: bool) -> bool {
    is_in_turns
        && matches!(
            state,
            TurnState::Waiting | TurnState::Running | TurnState::Draining | TurnState::Holding
        )
}

/// How a job shares the GPU. Either all the jobs there are [`Self::Free`], or none is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Free,
    /// Its time is charged, so that a job with more processes knows when to wait. It never waits itself.
    Charged,
    Turns,
}

pub(super) fn mode(own: &JobState, rivals: &[JobState]) -> Mode {
    let all = || rivals.iter().chain([own]);
    let asks_for_more = |it: &JobState| {
        it.terms.compute_limit.is_some()
            || it.wants_turns && !rivals.is_empty()
            || (it.terms.weight, it.terms.priority) != (own.terms.weight, own.terms.priority)
    };
    // A job's load is the sum of its processes', so it never exceeds their number by this much.
    let fewest_slices = all().filter(|it| it.load > BUSY_LOAD).map(|it| it.active_processes).min();
    let has_more_slices =
        |it: &JobState| fewest_slices.is_some_and(|few| it.load > few as f64 + 0.5);
    if all().any(asks_for_more) || has_more_slices(own) {
        Mode::Turns
    } else if rivals.iter().any(has_more_slices) {
        Mode::Charged
    } else {
        Mode::Free
    }
}

pub(super) fn is_outranked(own: &JobState, rivals: &[JobState]) -> bool {
    rivals.iter().any(|it| it.terms.priority > own.terms.priority)
}

pub(super) fn window(own: &JobState, rivals: &[JobState], mode: Mode) -> Window {
    let is_idle = |it: &JobState| !it.state.has_work() && it.load < IDLE_LOAD;
    let mut peers = rivals.iter().filter(|it| it.terms.priority == own.terms.priority).peekable();
    match () {
        () if is_outranked(own, rivals) => Window::OUTRANKED,
        () if mode == Mode::Charged => Window::WIDE,
        () if own.terms.compute_limit.is_some() => Window::USUAL,
        () if peers.peek().is_none() => Window::OPEN,
        () if peers.all(is_idle) => Window::WIDE,
        () => Window::USUAL,
    }
}
