//! What a job is told, once, about terms that do not hold as it asked.

use std::mem;

use warpshim_common::text::printable;
use warpshim_common::warn;
use warpshim_ledger::{LedgerEntry, ShareStatus, node_policy};

use super::job;

#[derive(Clone, Copy, Default)]
pub struct Notices {
    of_ceilings: bool,
    of_mps: bool,
}

impl Notices {
    /// Those that the job's other processes on the GPU have given.
    pub fn of_siblings(entry: &LedgerEntry) -> Self {
        let siblings = Vec::from_iter(entry.siblings().into_iter().map(|it| it.status));
        Self {
            of_ceilings: siblings.iter().any(|it| it.versioned_terms().clamped().next().is_some()),
            of_mps: siblings.iter().any(|it| it.has_terms_void_under_mps()),
        }
    }

    pub fn give(&mut self, status: &ShareStatus) {
        if let Some(clamped) = status.versioned_terms().describe_clamped()
            && !mem::replace(&mut self.of_ceilings, true)
        {
            let path = job::directory().join(node_policy::FILE_NAME);
            let (job, path) = (job::identity().name(), path.to_string_lossy());
            warn!(
                "the node's policy in {} holds the job {} to {clamped}",
                printable(&path),
                printable(&job)
            );
        }
        if status.has_terms_void_under_mps() && !mem::replace(&mut self.of_mps, true) {
            warn!("{}", warpshim_common::mps::ONLY_PRIORITIES);
        }
    }
}
