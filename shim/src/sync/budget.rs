//! Rations the time for which the program is kept waiting, for what pays once and might be asked for again and again.

use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub struct BudgetTerms {
    /// Any wait may take this long.
    pub least: Duration,
    pub most: Duration,
    /// Time that must pass for each unit of waiting.
    pub ratio: u32,
}

impl From<(Duration, Duration, u32)> for BudgetTerms {
    fn from((least, most, ratio): (Duration, Duration, u32)) -> Self {
        Self { least, most, ratio }
    }
}

pub struct WaitBudget {
    terms: BudgetTerms,
    /// When all waiting so far will have been paid for.
    paid_at: Instant,
}

impl WaitBudget {
    pub fn new(terms: BudgetTerms, now: Instant) -> Self {
        Self { terms, paid_at: now }
    }

    pub fn available(&self, now: Instant) -> Duration {
        let debt = self.paid_at.saturating_duration_since(now) / self.terms.ratio;
        self.terms.most.saturating_sub(debt).max(self.terms.least)
    }

    /// Whether work of any length may begin. It is then owed in full, by [`Self::owe`].
    pub fn has_credit(&self, now: Instant) -> bool {
        self.available(now) > self.terms.least
    }

    pub fn owe(&mut self, time: Duration, now: Instant) {
        self.paid_at = self.paid_at.max(now) + time * self.terms.ratio;
    }

    /// Threads that wait side by side are charged for one full wait at the most.
    pub fn spend(&mut self, waited: Duration, now: Instant) {
        let BudgetTerms { least, most, ratio } = self.terms;
        let charge = waited.saturating_sub(least) * ratio;
        self.paid_at = (self.paid_at.max(now) + charge).min(now + most * ratio);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TERMS: BudgetTerms = BudgetTerms {
        least: Duration::from_micros(100),
        most: Duration::from_millis(4),
        ratio: 200,
    };

    #[test]
    fn streams_that_never_go_idle_cost_a_fixed_share_of_the_time() {
        let began = Instant::now();
        let (mut budget, mut now, mut beyond_least) =
            (WaitBudget::new(TERMS, began), began, Duration::ZERO);
        assert_eq!(budget.available(now), TERMS.most);
        for _ in 0..10_000 {
            let waited = budget.available(now);
            now += waited;
            budget.spend(waited, now);
            beyond_least += waited - TERMS.least;
            now += Duration::from_millis(1);
        }
        assert!(beyond_least < (now - began) / 150, "{beyond_least:?}");
        assert_eq!(budget.available(now + TERMS.most * TERMS.ratio), TERMS.most);
    }
}
