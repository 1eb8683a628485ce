//! One process's side of its job's memory limit.

use std::mem;
use std::sync::atomic::{Ordering::SeqCst, fence};

use super::pace::{LEEWAY, PERIOD, Pace, RAPID};
use super::{Fit, MemoryRange, Sibling, judge, sum};
use crate::{Identity, LedgerEntry, MICROSECOND, MILLISECOND, Member, Row, Slot, now};

/// How long a claim waits for sibling processes to narrow their ranges or step back.
const CLAIM_TIMEOUT: u64 = 400 * MILLISECOND;
/// The same for a question, which can do with a rough answer.
const USAGE_TIMEOUT: u64 = 20 * MILLISECOND;
const POLL: u64 = 200 * MICROSECOND;

/// A job's memory on one GPU, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    pub used: u64,
    pub limit: Option<u64>,
}

/// Counts one process's memory against its job's limit. Every call takes the process's own entry.
pub struct MemoryQuota {
    held: u64,
    published: MemoryRange,
    /// This and `siblings` are as of the last poll of the ledger.
    limit: Option<u64>,
    siblings: Vec<Sibling>,
    /// It took memory without asking, or the limit changed.
    may_be_over: bool,
    pace: Pace,
    /// How many changes have ever needed the ledger.
    changes: u32,
}

impl MemoryQuota {
    pub fn new(entry: &LedgerEntry) -> Self {
        let mut quota = Self {
            held: 0,
            published: MemoryRange::exactly(0, 0),
            limit: None,
            siblings: Vec::new(),
            may_be_over: false,
            pace: Pace::default(),
            changes: 0,
        };
        quota.read_ledger(entry);
        quota
    }

    pub fn limit(&self) -> Option<u64> {
        self.limit
    }

    #[inline]
    pub fn held(&self) -> u64 {
        self.held
    }

    /// Adds `bytes` if the job stays within its limit.
    #[inline]
    #[must_use]
    pub fn claim(&mut self, entry: &LedgerEntry, bytes: u64) -> bool {
        let Some(wanted) = self.held.checked_add(bytes) else { return false };
        if wanted > self.published.most {
            return self.negotiate(entry, wanted);
        }
        self.held = wanted;
        true
    }

    /// Adds `bytes` that the process already has.
    pub fn force_claim(&mut self, entry: &LedgerEntry, bytes: u64) {
        self.held = self.held.saturating_add(bytes);
        if self.held > self.published.most {
            self.may_be_over = true;
            self.publish(entry, MemoryRange::exactly(self.held, now()));
        }
    }

    #[inline]
    pub fn release(&mut self, entry: &LedgerEntry, bytes: u64) {
        self.held = self.held.saturating_sub(bytes);
        if self.held < self.published.least {
            let (least, most) = self.range_for(self.held);
            self.settle(entry, least, most.min(self.published.most));
        }
    }

    pub fn usage(&mut self, entry: &LedgerEntry) -> Usage {
        self.read_ledger(entry);
        self.siblings.retain(|sibling| entry.is_alive(sibling.slot));
        if self.limit.is_some() {
            self.await_counts(entry);
        }
        let others = sum(self.siblings.iter().map(|sibling| sibling.memory.held));
        Usage { used: self.held.saturating_add(others), limit: self.limit }
    }

    /// How far the job is past its limit, if this process may have had a part in that.
    #[inline]
    pub fn excess(&mut self, entry: &LedgerEntry) -> u64 {
        if !self.may_be_over {
            return 0;
        }
        let Usage { used, limit } = self.usage(entry);
        let excess = limit.map_or(0, |limit| used.saturating_sub(limit));
        self.may_be_over = excess > 0;
        excess
    }

    /// To be called when the entry is woken, and a few times a second, with the job's limit. It gives
    /// up a range that is old or that a sibling needs, and keeps an unbounded one up to date.
    pub fn refresh(&mut self, entry: &LedgerEntry, limit: Option<u64>) {
        let is_bounded =
            self.published.least < self.published.most && !self.published.is_unbounded();
        if limit != self.limit || is_bounded {
            self.read_ledger(entry);
        }
        let age = now() - self.published.written_at;
        // A program that only takes a few arenas at its start loses nothing by staying exact.
        if self.limit.is_none() && self.changes > RAPID {
            if !self.published.is_unbounded() || age >= PERIOD / 2 {
                self.settle(entry, 0, u64::MAX);
                // Pairs with the fence in `ask`: a sibling that brings a limit sees the range, or is seen.
                fence(SeqCst);
                self.read_ledger(entry);
            }
        } else if age >= PERIOD || self.siblings.iter().any(|it| it.memory.asked_at != 0) {
            self.step_back(entry);
        }
    }

    /// Has the siblings whose published count may be far off write it again.
    fn await_counts(&mut self, entry: &LedgerEntry) {
        let asked_at = now();
        let is_rough = |Sibling { memory, .. }: &&Sibling| {
            memory.may_yield(asked_at)
                && memory.written_at < asked_at
                && memory.most - memory.least > 2 * LEEWAY
        };
        if !self.siblings.iter().any(|it| is_rough(&it)) {
            return;
        }
        self.ask(entry, self.held, asked_at);
        while self.siblings.iter().filter(is_rough).map(|it| entry.wake(it.slot)).count() > 0
            && now() - asked_at < USAGE_TIMEOUT
        {
            entry.wait_for_wake(entry.wake_count(), POLL);
            self.read_ledger(entry);
            self.siblings.retain(|sibling| entry.is_alive(sibling.slot));
        }
        self.settle(entry, self.held, self.held);
    }

    #[cold]
    fn negotiate(&mut self, entry: &LedgerEntry, wanted: u64) -> bool {
        let (asked_at, (least, hoped)) = (now(), self.range_for(wanted));
        loop {
            let most = match self.verdict(entry, wanted, asked_at) {
                None => hoped,
                Some(Fit::Fits(spare)) if self.published.most >= wanted => {
                    self.published.most.min(wanted + spare)
                }
                Some(Fit::Fits(spare)) => {
                    self.ask(entry, hoped.min(wanted + spare / 8), asked_at);
                    continue;
                }
                Some(Fit::Contested { is_behind }) if now() - asked_at < CLAIM_TIMEOUT => {
                    if is_behind {
                        self.step_back(entry)
                    } else {
                        self.ask(entry, wanted, asked_at)
                    }
                    let undecided = self.siblings.iter().filter(|it| it.memory.may_yield(asked_at));
                    undecided.for_each(|sibling| entry.wake(sibling.slot));
                    entry.wait_for_wake(entry.wake_count(), POLL);
                    continue;
                }
                Some(Fit::Contested { .. } | Fit::TooMuch) => {
                    self.step_back(entry);
                    return false;
                }
            };
            self.held = wanted;
            self.settle(entry, least, most);
            return true;
        }
    }

    /// Whether `wanted` fits beside the siblings, or `None` without a limit.
    fn verdict(&mut self, entry: &LedgerEntry, wanted: u64, asked_at: u64) -> Option<Fit> {
        self.read_ledger(entry);
        let (limit, place) = (self.limit?, (asked_at, entry.slot()));
        if let fits @ Fit::Fits(_) = judge(wanted, limit, &self.siblings, place, now()) {
            return Some(fits);
        }
        self.siblings.retain(|sibling| entry.is_alive(sibling.slot));
        Some(judge(wanted, limit, &self.siblings, place, now()))
    }

    fn ask(&mut self, entry: &LedgerEntry, most: u64, asked_at: u64) {
        self.publish(
            entry,
            MemoryRange { most, asked_at, ..MemoryRange::exactly(self.held, now()) },
        );
        // Pairs with the same fence in a sibling that asks: one of the two reads the other's row.
        fence(SeqCst);
    }

    fn step_back(&mut self, entry: &LedgerEntry) {
        if self.published.least < self.published.most {
            self.publish(entry, MemoryRange::exactly(self.held, now()));
        }
    }

    fn settle(&mut self, entry: &LedgerEntry, least: u64, most: u64) {
        self.publish(entry, MemoryRange { least, most, ..MemoryRange::exactly(self.held, now()) });
    }

    fn publish(&mut self, entry: &LedgerEntry, memory: MemoryRange) {
        self.published = memory;
        entry.publish(&memory);
    }

    /// The least and the most to publish with `held`, as far as the limit allows.
    fn range_for(&mut self, held: u64) -> (u64, u64) {
        self.changes = self.changes.saturating_add(1);
        self.pace.widen(self.published.least..=self.published.most, held, now()).into_inner()
    }

    /// Reads the limit, and what the siblings hold. Some of them may have ended.
    fn read_ledger(&mut self, entry: &LedgerEntry) {
        let (own, rows) = (entry.slot(), entry.rows());
        let limit = limit_in(&rows, own, entry);
        if mem::replace(&mut self.limit, limit) != limit {
            // The range was granted under the old limit.
            self.may_be_over = true;
            self.step_back(entry);
        }
        // A sibling whose row is damaged or cut off still holds what it did.
        let is_lost = |slot: Slot| rows.get(slot).and_then(Row::get::<Identity>).is_none();
        self.siblings
            .retain(|it| it.slot != own && is_lost(it.slot) && entry.ledger().is_held(it.slot));
        self.siblings
            .iter_mut()
            .for_each(|it| it.memory = in_doubt(it.memory.held, it.memory.most));

        let others =
            rows.iter().enumerate().filter(|&(slot, row)| slot != own && row.has::<MemoryRange>());
        let of_job =
            others.filter(|(_, row)| row.get::<Identity>().is_some_and(|it| it.job == entry.job()));
        self.siblings.extend(of_job.map(|(slot, row)| {
            let again = || entry.ledger().row(slot).get();
            let memory: MemoryRange =
                row.get().or_else(again).unwrap_or_else(|| in_doubt(0, u64::MAX));
            // One that was stopped before the job had a limit takes that up as soon as it goes on.
            let was_stopped = memory.is_unbounded() && !memory.may_yield(now());
            Sibling {
                slot,
                memory: if was_stopped { MemoryRange::exactly(memory.held, 0) } else { memory },
            }
        }));
    }
}

/// The job's limit, even if this process has yet to take up an update or a sibling's terms.
fn limit_in(rows: &[Row], own: Slot, entry: &LedgerEntry) -> Option<u64> {
    let members = rows.iter().enumerate().filter_map(|(slot, row)| Member::of(slot, row));
    let mut versioned_terms = Member::of(own, rows.get(own)?)?.status.versioned_terms;
    for Member { slot, status, .. } in members.filter(|member| member.job == entry.job()) {
        let merged = versioned_terms.merged(status.versioned_terms);
        if merged != versioned_terms && entry.is_alive(slot) {
            versioned_terms = merged;
        }
    }
    versioned_terms.terms().memory_limit
}

/// What is assumed of a sibling whose row cannot be read just now. It will mend the row when it is
/// woken.
fn in_doubt(held: u64, most: u64) -> MemoryRange {
    MemoryRange { held, least: 0, most, written_at: now(), asked_at: 0 }
}
