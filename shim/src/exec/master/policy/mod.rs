//! How the master serves the calls that it is given. These decisions are pure: what was measured comes in as arguments.

pub mod sizing;
pub mod spread;
pub mod workers;

use std::time::Duration;

use warpshim_common::{MasterMode, settings};

use crate::sync::BudgetTerms;
use crate::tuning::master::{BACKPRESSURE, EAGER_BACKPRESSURE, EAGER_JOIN_BUDGET, JOIN_BUDGET};

/// Whether the master takes all that it safely can, however that pays.
pub fn is_eager() -> bool {
    settings().master == MasterMode::Always
}

/// How long a task waits for a running master to make room, as it would for the driver's queue.
pub fn backpressure() -> Duration {
    if is_eager() { EAGER_BACKPRESSURE } else { BACKPRESSURE }
}

/// How long a stream may take to go idle, and a shared master to start. Streams with a native backlog become
/// guests only if they wait for it to drain, and a program that keeps mixing in native work would pay each time.
pub fn join_budget() -> BudgetTerms {
    if is_eager() { EAGER_JOIN_BUDGET } else { JOIN_BUDGET }.into()
}
