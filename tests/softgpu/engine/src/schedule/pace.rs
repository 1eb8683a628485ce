//! Ties the device's clock to the host's while the grids only wait.
//!
//! Interpreting is far slower than the nanosecond that an instruction counts for, so a busy device
//! falls behind the host, and a short kernel times itself as short. A device that waits must not
//! run ahead, and should not burn a core.

use std::time::{Duration, Instant};

use super::mailbox::Mailbox;

/// A wait of up to this many nanoseconds is not worth a system call, and is no sign of idleness.
const BRIEF_NS: u64 = 4_000;
const LONGEST_DOZE_NS: u64 = 500_000;

pub struct Pace {
    /// When a warp last did anything but wait.
    worked_ns: u64,
    /// When that last showed: a write to global memory, or a block's start or end.
    progress_at: Instant,
}

impl Pace {
    pub fn starting(now: u64) -> Self {
        Self { worked_ns: now, progress_at: Instant::now() }
    }

    pub fn note_work(&mut self, now: u64) {
        self.worked_ns = now;
    }

    pub fn stalled_for(&self) -> Duration {
        self.progress_at.elapsed()
    }

    /// Waits out `gap` nanoseconds in which no warp can run; with none, the warps are only polling.
    /// Gives the time that has passed for the device.
    pub fn wait(&self, now: u64, gap: u64, mailbox: &Mailbox) -> u64 {
        let (quiet, start) = (now - self.worked_ns, Instant::now());
        if gap.max(quiet) <= BRIEF_NS {
            while start.elapsed() < Duration::from_nanos(gap) {
                std::hint::spin_loop();
            }
            return gap;
        }
        mailbox.doze(Duration::from_nanos(gap.max((quiet / 4).min(LONGEST_DOZE_NS))));
        // The host oversleeps, a loaded one by far. Counting that only in proportion to the wait
        // so far keeps short timeouts accurate, while long ones follow the host's clock.
        (start.elapsed().as_nanos() as u64).min(gap.max(quiet / 4))
    }
}
