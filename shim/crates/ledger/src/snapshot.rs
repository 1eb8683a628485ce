//! A ledger as the commands see it and change it.

use std::path::Path;

use bytemuck::Zeroable;

use crate::pod::ContainerKey;
use crate::policy::JobState;
use crate::terms::TermsUpdate;
use crate::{
    Account, Change, Identity, Ledger, LedgerError, Member, Part, Row, Slot, Terms, TurnState,
    VersionedTerms,
};

/// A job on one GPU.
#[derive(Clone)]
pub struct Job {
    /// The identity of one of its processes.
    pub identity: Identity,
    /// The container of that process.
    pub container: ContainerKey,
    pub versioned_terms: VersionedTerms,
    /// The terms in force.
    pub terms: Terms,
    pub state: TurnState,
    /// It has `WARPSHIM_SHARE` on.
    pub takes_turns: bool,
    /// It is under MPS, where only its priority counts.
    pub overlaps: bool,
    /// None of its processes has lost track of its work.
    pub is_measured: bool,
    /// Its totals up to the moment of the snapshot.
    pub account: Account,
    /// The launches of its living processes.
    pub resident_launches: u64,
    pub native_launches: u64,
    /// Its living processes.
    pub rows: Vec<(Slot, Row)>,
}

impl Ledger {
    /// The jobs that have a living process, other than one that holds its entry through this `Ledger`.
    pub fn snapshot(&self) -> Vec<Job> {
        let rows = self.rows();
        let members = rows.iter().enumerate().filter_map(|(slot, row)| Member::of(slot, row));
        let members: Vec<_> = members.filter(|member| self.is_held(member.slot)).collect();
        let job = |state: JobState| {
            let own = || members.iter().filter(|member| member.job == state.id);
            let total = |count: fn(&Member) -> u64| own().map(count).fold(0, u64::saturating_add);
            let first = &rows[own().next()?.slot];
            Some(Job {
                identity: first.get()?,
                container: first.get().unwrap_or_default(),
                versioned_terms: state.versioned_terms,
                terms: state.terms,
                state: state.state,
                takes_turns: own().any(|member| member.status.takes_turns()),
                overlaps: own().any(|member| member.status.overlaps()),
                is_measured: !own().any(|member| member.status.is_withdrawn()),
                account: state.account,
                resident_launches: total(|member| member.status.resident_launches),
                native_launches: total(|member| member.status.native_launches),
                rows: own().map(|member| (member.slot, rows[member.slot])).collect(),
            })
        };
        JobState::all(&members, crate::now()).into_iter().filter_map(job).collect()
    }

    /// The same for the ledger there. One that is missing or cannot be read has none.
    pub fn jobs_at(path: &Path) -> Vec<Job> {
        Self::inspect(path).map(|it| it.snapshot()).unwrap_or_default()
    }

    pub fn job(&self, job: u64) -> Option<Job> {
        self.snapshot().into_iter().find(|it| it.identity.job == job)
    }

    /// Changes the job's terms in this ledger, and gives the result. Its processes take it up at once.
    pub fn update_terms(
        &self,
        job: &Job,
        change: impl Into<Change>,
    ) -> Result<VersionedTerms, LedgerError> {
        let mut versioned_terms = job.versioned_terms.changed(change.into(), crate::now());
        // The roster's jobs are on no GPU.
        if job.identity.gpu_bytes > 0 {
            versioned_terms = versioned_terms.on_gpu(job.identity.gpu_bytes);
        }
        let order = TermsUpdate { key: job.identity.key, versioned_terms };
        for &(slot, _) in &job.rows {
            self.write_area(slot, TermsUpdate::AREA, Row::zeroed().set(&order))?;
            self.wake(slot);
        }
        Ok(versioned_terms)
    }
}
