//! Processes that use a GPU without being in its ledger, and so take no turns. A job that was given a
//! weight or a priority says once that it sees some.

use std::sync::Arc;

use once_cell::sync::OnceCell;
use warpshim_common::{Priority, warn};
use warpshim_ledger::nvml::Nvml;
use warpshim_ledger::{now, sleep};

use super::{SharedGpu, job, sharing};
use crate::sync;
use crate::tuning::share::{OUTSIDER_CHECK_INTERVAL, OUTSIDER_RECHECK_DELAY};

/// The GPU's thread owns it.
#[derive(Default)]
pub(super) struct OutsiderCheck {
    due: u64,
    warned: Arc<OnceCell<()>>,
}

impl OutsiderCheck {
    pub fn start_if_due(&mut self, gpu: &'static SharedGpu) {
        let terms = gpu.terms();
        let has_terms = terms.weight != 1.0 || terms.priority != Priority::Normal;
        if !has_terms || now() < self.due || self.warned.get().is_some() {
            return;
        }
        self.due = now() + OUTSIDER_CHECK_INTERVAL;
        // The job's first process on the GPU speaks for all.
        let first = gpu.entry.members().into_iter().find(|it| it.job == gpu.entry.job());
        if first.is_some_and(|it| it.slot == gpu.entry.slot()) {
            let warned = self.warned.clone();
            let check = move || _ = warned.get_or_try_init(|| warn_of_any(gpu).ok_or(()));
            // Starting NVML can take seconds, so it gets a thread. A failure costs only the warning.
            let _ = sync::spawn("warpshim-nvml", check, || {});
        }
    }
}

/// `None` if there are none to be seen.
fn warn_of_any(gpu: &SharedGpu) -> Option<()> {
    let _before_exit = sharing().nvml.enter()?;
    let (name, nvml) = (&gpu.name(), Nvml::start()?);
    let count = || {
        let (ledger, own) = (gpu.entry.ledger(), job::identity());
        Some(nvml.gpu(name)?.outsiders(Some(&ledger), Some(&own))?.count).filter(|&it| it > 0)
    };
    count()?;
    sleep(OUTSIDER_RECHECK_DELAY);
    let count = count()?;
    warn!(
        "this job's weight and priority do not hold against {count} of the processes on {name}, \
         which are outside the ledger in {}; `warpshim status` lists them",
        job::directory().display(),
    );
    Some(())
}
