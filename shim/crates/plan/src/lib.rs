//! Allgather and Allreduce as schedules, after Liu et al. (MASCOTS 2025).
//!
//! One type, the [`Round`], feeds the executor, the checker and the model. Nothing here reads a
//! clock or calls a driver, so ranks that start from the same numbers make the same choices.

#![forbid(unsafe_code)]

mod calibration;
mod candidates;
pub mod check;
mod forecast;
mod method;
mod model;
mod profile;
mod round;
mod schedule;
mod selection;
mod topology;

pub use calibration::{Calibration, Probe};
pub use forecast::{Forecast, Prediction};
pub use method::{Collective, Method};
pub use model::{DirectCost, Model};
pub use profile::{GpuProfile, LinkProfile, Profile, ProfileError};
pub use round::{Buffer, NodeExchange, Permutation, Reduction, Round, Span, Step, Transfer};
pub use schedule::{GRANULE, SCRATCH_LIMIT, Schedule};
pub use selection::{MethodTable, Proposal, Trial, TrialTime};
pub use topology::Topology;
pub use warpshim_common::Algorithm;
