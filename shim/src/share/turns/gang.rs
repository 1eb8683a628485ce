//! The job's processes on other GPUs, whose kernels may be waiting for this one's.

use warpshim_ledger::policy::Gang;
use warpshim_ledger::{Ledger, Member, TurnState, directory, now};

use crate::share::{SharedGpu, job};

/// The other ledgers that had the job in them, and whether each one's GPU comes before this one.
#[derive(Default)]
pub struct GangLedgers(Vec<(Ledger, bool)>);

impl GangLedgers {
    /// Only for the GPU's own thread, since opening a file is a cancellation point.
    pub fn find(gpu: &SharedGpu) -> Self {
        let others = directory::ledgers(job::directory()).into_iter().flatten();
        let opened = others
            .filter(|(name, _)| *name != gpu.name())
            .filter_map(|(name, path)| Some((Ledger::inspect(&path).ok()?, name < gpu.name())));
        Self(opened.filter(|(ledger, _)| members(ledger, gpu).next().is_some()).collect())
    }

    pub fn read(&self, gpu: &SharedGpu) -> Gang {
        let on_each = self.0.iter().flat_map(|(ledger, is_earlier)| {
            members(ledger, gpu).map(|member| (member.status, *is_earlier))
        });
        let statuses: Vec<_> = on_each.collect();
        Gang::of(&statuses, now())
    }

    pub fn wake(&self, gpu: &SharedGpu, is_concerned: impl Fn(TurnState) -> bool) {
        for (ledger, _) in &self.0 {
            let concerned =
                members(ledger, gpu).filter(|member| is_concerned(member.status.state()));
            concerned.for_each(|member| ledger.wake(member.slot));
        }
    }
}

fn members(ledger: &Ledger, gpu: &SharedGpu) -> impl Iterator<Item = Member> + use<> {
    let (rows, job) = (ledger.rows().into_iter().enumerate(), gpu.entry.job());
    rows.filter_map(|(slot, row)| Member::of(slot, &row)).filter(move |member| member.job == job)
}
