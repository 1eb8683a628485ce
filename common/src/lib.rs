//! Settings, counters and reasons that the library and the command share.

#![deny(unsafe_code)]

pub mod log;
mod reason;
mod report;
pub mod settings;

pub use reason::{NativeReason, SealReason};
pub use report::{Collectives, Launches, Report, Routed};
pub use settings::{MasterMode, Settings, settings};
