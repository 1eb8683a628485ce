//! How many of the master's blocks a kernel's tasks get, or whether it goes back to the driver,
//! from timings that the master reports.
//!
//! Handing a task to other SMs costs over a microsecond, so the shortest run on the leader alone.

use warpshim_common::NativeReason::{self, Cold, LongKernel};
use warpshim_kernels::Timing;

/// A spread task that is this quick is mostly paying for being spread.
const QUICK_NANOSECONDS: u32 = 3_000;
/// A task that takes this long alone gains from more SMs.
const SLOW_NANOSECONDS: u32 = 4_000;
/// Up to this long, a task among many streams is worth running on one SM.
const BRIEF_NANOSECONDS: u32 = 10_000;
/// Beside a task this long, a native launch costs next to nothing.
const LONG_NANOSECONDS: u32 = 50_000;

const TIME_EVERY: u32 = 16;
/// Tasks that may be queued before the first timing is back.
const MOST_UNTIMED: u32 = 16;
/// Launches before a verdict against the kernel is tried again.
const RETRY_AFTER: u32 = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Untimed,
    Alone,
    Spread,
    /// Too slow alone, whatever its spread timings suggest.
    KeptSpread,
    Long,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    pub width: u16,
    /// The serial number that the task's timing is to carry, or zero for none.
    pub timed: u16,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Spread {
    stage: Stage,
    /// Launches since the stage began.
    launches: u32,
    asked: u16,
    seen: u16,
    last_nanoseconds: u32,
    /// One slow timing may be a preemption or a page fault; it takes two in a row.
    last_was_slow: bool,
}

impl Spread {
    /// Plans a task that could use `widest` blocks of the master. `may_run_long` says that it
    /// loses nothing there however long it runs.
    #[inline]
    pub fn plan(
        &mut self,
        latest: impl FnOnce() -> Timing,
        widest: u16,
        may_run_long: bool,
    ) -> Result<Plan, NativeReason> {
        // The master writes it, so reading it misses the cache.
        if self.stage == Stage::Untimed || self.launches.is_multiple_of(TIME_EVERY) {
            self.learn(latest());
        }
        self.launches = self.launches.wrapping_add(1);
        match self.stage {
            Stage::KeptSpread if self.launches > RETRY_AFTER => self.begin(Stage::Spread),
            Stage::Long | Stage::Untimed if self.launches > RETRY_AFTER => {
                self.begin(Stage::Untimed);
            }
            Stage::Long if !may_run_long => return Err(LongKernel),
            Stage::Untimed if !may_run_long && self.launches > MOST_UNTIMED => return Err(Cold),
            _ => {}
        }

        let is_timed = self.stage == Stage::Untimed || self.launches.is_multiple_of(TIME_EVERY);
        if is_timed {
            self.asked = self.asked.checked_add(1).unwrap_or(1);
        }
        Ok(Plan {
            width: if self.stage == Stage::Alone { 1 } else { widest },
            timed: if is_timed { self.asked } else { 0 },
        })
    }

    /// Whether a task of several blocks loses little by having one SM, as it does in a shared master.
    #[inline]
    pub fn is_brief(&self) -> bool {
        self.last_nanoseconds <= BRIEF_NANOSECONDS
    }

    /// The task that was just planned has not been queued after all.
    pub fn withdraw(&mut self) {
        self.launches = self.launches.saturating_sub(1);
    }

    fn learn(&mut self, timing: Timing) {
        if std::mem::replace(&mut self.seen, timing.serial) == timing.serial {
            return;
        }
        self.last_nanoseconds = timing.nanoseconds;
        let is_long = timing.nanoseconds > LONG_NANOSECONDS;
        let is_slow = match self.stage {
            // Tasks queued before the change still come back spread.
            Stage::Alone => timing.width == 1 && timing.nanoseconds > SLOW_NANOSECONDS,
            _ => is_long,
        };
        let is_slow_again = std::mem::replace(&mut self.last_was_slow, is_slow) && is_slow;

        match self.stage {
            Stage::Untimed if is_long => self.begin(Stage::Long),
            Stage::Untimed | Stage::Spread if timing.nanoseconds < QUICK_NANOSECONDS => {
                self.begin(Stage::Alone);
            }
            Stage::Untimed => self.begin(Stage::Spread),
            Stage::Alone if is_slow_again => self.begin(Stage::KeptSpread),
            Stage::Spread | Stage::KeptSpread if is_slow_again => self.begin(Stage::Long),
            _ => {}
        }
    }

    fn begin(&mut self, stage: Stage) {
        (self.stage, self.launches, self.last_was_slow) = (stage, 0, false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WIDEST: u16 = 16;

    /// A kernel on a device that runs each task at once.
    #[derive(Default)]
    struct Bench {
        spread: Spread,
        latest: u64,
        may_run_long: bool,
    }

    impl Bench {
        /// Counts the launches that ran alone, spread and natively.
        fn launch(&mut self, launches: u32, alone_ns: u64, spread_ns: u64) -> [u32; 3] {
            let mut counts = [0; 3];
            for _ in 0..launches {
                let plan = self.spread.plan(|| self.latest.into(), WIDEST, self.may_run_long);
                counts[plan.map_or(2, |plan| usize::from(plan.width > 1))] += 1;
                if let Ok(Plan { width, timed: timed @ 1.. }) = plan {
                    let nanoseconds = if width == 1 { alone_ns } else { spread_ns };
                    self.latest = u64::from(timed) << 48 | u64::from(width) << 32 | nanoseconds;
                }
            }
            counts
        }
    }

    #[test]
    fn a_tiny_kernel_runs_alone_after_its_first_timing() {
        assert_eq!(Bench::default().launch(2_000_000, 600, 2_000), [1_999_999, 1, 0]);
    }

    #[test]
    fn a_kernel_that_is_slow_alone_is_mostly_spread() {
        let [alone, _, native] = Bench::default().launch(100_000, 9_000, 2_500);
        assert!(alone < 1_000 && native == 0, "{alone} alone, {native} native");
    }

    #[test]
    fn a_long_kernel_goes_back_to_the_driver_unless_it_loses_nothing() {
        let [.., native] = Bench::default().launch(100_000, 900_000, 90_000);
        assert!(native > 99_900, "{native}");
        let mut harmless = Bench { may_run_long: true, ..Bench::default() };
        assert_eq!(harmless.launch(100_000, 900_000, 90_000), [0, 100_000, 0]);
    }

    #[test]
    fn verdicts_follow_a_kernel_whose_work_changes() {
        let mut bench = Bench::default();
        bench.launch(1_000, 600, 2_000);
        assert!(bench.launch(1_000, 900_000, 90_000)[2] > 900);
        bench.launch(RETRY_AFTER, 600, 2_000);
        assert_eq!(bench.launch(1_000, 600, 2_000), [1_000, 0, 0]);
    }

    #[test]
    fn one_slow_timing_changes_nothing() {
        let mut bench = Bench::default();
        bench.launch(1_000, 600, 2_000);
        bench.launch(TIME_EVERY, 900_000, 900_000);
        assert_eq!(bench.launch(1_000, 600, 2_000), [1_000, 0, 0]);
    }

    #[test]
    fn few_tasks_are_queued_before_the_first_timing() {
        let mut spread = Spread::default();
        let queued = (0..1_000).flat_map(|_| spread.plan(|| 0.into(), WIDEST, false)).count();
        assert_eq!(queued, MOST_UNTIMED as usize);
    }
}
