//! How long work is likely to take, from how long the same work took before. It only sizes what is
//! in flight. What a job is charged is the time that passed.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::Work;
use crate::tuning::share::costs::*;

#[derive(Clone, Copy)]
pub struct Estimate {
    pub cost: u64,
    pub is_known: bool,
    /// It may be waiting for calls that come after it, so it must not hold them back. Otherwise it
    /// would take longer each time, by holding them back for as long as it took before.
    pub may_wait: bool,
}

/// What is known of the work with one key.
#[derive(Default)]
struct CostHistory {
    cost: u64,
    /// The sum and the longest, among the runs in a row that outlasted their estimate.
    overruns: u64,
    longest_overrun: u64,
    waiting_runs: u8,
    /// Its last times, the latest first. Of a first run, only the least that it can have taken is kept.
    recent: [Option<u64>; RECENT_RUNS],
}

impl CostHistory {
    fn learn(&mut self, estimate: Estimate, seen: u64) {
        if self.waiting_runs > 0 {
            self.waiting_runs -= 1;
        } else if estimate.is_known && estimate.cost == self.cost {
            self.note_overrun(seen.saturating_sub(estimate.cost));
        }
        let is_close = estimate.is_known && seen < SURPRISE * estimate.cost;
        let cost = if is_close { estimate.cost.midpoint(seen) } else { seen };
        self.cost = cost.clamp(LEAST_COST, MOST_COST);
    }

    /// Work that has merely become longer overruns by half as much each time, so its overruns add up to
    /// twice the first at most.
    fn note_overrun(&mut self, overrun: u64) {
        (self.overruns, self.longest_overrun) = match overrun {
            ..LEAST_OVERRUN => (0, 0),
            _ => (self.overruns + overrun, self.longest_overrun.max(overrun)),
        };
        if self.overruns > 3 * self.longest_overrun {
            self.waiting_runs = WAITING_RUNS;
        }
    }
}

#[derive(Default)]
pub struct Costs(BTreeMap<u64, CostHistory>);

impl Costs {
    pub fn of(&self, work: &Work) -> Estimate {
        let known = self.0.get(&work.key);
        Estimate {
            cost: known.map_or(UNKNOWN_COST, |it| it.cost),
            is_known: known.is_some(),
            may_wait: known.is_some_and(|it| it.waiting_runs > 0),
        }
    }

    /// Its last times. The least is without the disturbances that other jobs and a slow host add now and then.
    pub fn recent(&self, work: &Work) -> Option<RangeInclusive<u64>> {
        let times = self.0.get(&work.key)?.recent.into_iter().flatten();
        Some(times.clone().min()?..=times.max()?)
    }

    pub fn forget(&mut self, work: &Work) {
        self.0.remove(&work.key);
    }

    /// The batch ran back to back, for between `least` and `most`. Each work takes its part of the error. A host
    /// that polled late knows less, and must not take that for slower work.
    pub fn learn(&mut self, batch: &[(Work, Estimate)], least: u64, most: u64) {
        if self.0.len() > MOST_KEYS {
            self.0.clear();
        }
        let expected: u64 = batch.iter().map(|it| it.1.cost).sum();
        let time = expected.max(least).min(most);
        for &(work, estimate) in batch {
            let part_of = |time: u64| (estimate.cost as f64 * time as f64 / expected as f64) as u64;
            let history = self.0.entry(work.key).or_default();
            history.learn(estimate, part_of(time));
            history.recent.rotate_right(1);
            history.recent[0] = Some(part_of(if estimate.is_known { time } else { least }));
        }
    }
}

#[cfg(test)]
mod tests {
    use warpshim_ledger::MILLISECOND;

    use super::*;

    #[test]
    fn a_cost_is_learned_alone_and_corrected_in_company() {
        let (mut costs, short, long) = (Costs::default(), Work::launch(1, 1), Work::launch(2, 1));
        costs.learn(&[(short, costs.of(&short))], 0, 80_000);
        for _ in 0..16 {
            costs.learn(&[(short, costs.of(&short)); 30], 0, 30 * 4000);
        }
        assert!(costs.of(&short).cost.abs_diff(4000) < 10);
        costs.learn(&[(short, costs.of(&short))], 0, 50 * MILLISECOND);
        assert!(costs.of(&short).cost.abs_diff(4000) < 10, "a late poll says nothing");
        assert!(!costs.of(&long).is_known && !costs.of(&Work::launch(1, 1000)).is_known);
    }

    /// Runs one piece of work so often, for a time that may depend on its estimate. Gives the times.
    fn times(runs: usize, mut time_of: impl FnMut(Estimate) -> u64) -> Vec<u64> {
        let (mut costs, work) = (Costs::default(), Work::launch(1, 1));
        let run = |_| {
            let estimate = costs.of(&work);
            let time = time_of(estimate);
            costs.learn(&[(work, estimate)], time, time);
            time
        };
        (0..runs).map(run).collect()
    }

    #[test]
    fn work_that_waits_for_the_calls_that_it_holds_back_does_not_grow() {
        let wait = 30 * MILLISECOND;
        let times = times(1000, |it| wait + if it.may_wait { 0 } else { it.cost });
        assert!(times.iter().sum::<u64>() < 1050 * wait, "{times:?}");
    }

    #[test]
    fn work_that_has_become_longer_still_holds_calls_back() {
        let mut lengths = [10, 35].into_iter().flat_map(|it| [it * MILLISECOND; 20]);
        times(40, |estimate| lengths.next().filter(|_| !estimate.may_wait).expect("no wait"));
    }

    #[test]
    fn the_thousands_of_kernels_in_a_step_are_all_remembered() {
        let (mut costs, works) = (Costs::default(), (0..5000).map(|it| Work::launch(it * 4328, 1)));
        works.clone().for_each(|work| costs.learn(&[(work, costs.of(&work))], 0, 1000));
        assert!(works.clone().all(|work| costs.of(&work).is_known));
    }
}
