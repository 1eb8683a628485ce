//! Settings, counters and reasons that the library and the command share.

#![deny(unsafe_code)]

pub mod kernel_name;
pub mod log;
pub mod mps;
#[allow(unsafe_code)]
pub mod output_file;
mod reason;
mod report;
pub mod settings;
mod summary;
pub mod text;
pub mod timeline;
pub mod tools;

pub use reason::{ForwardReason, NativeReason, SealReason, UnslicedReason, WholeReason};
pub use report::{
    AutoReport, CollectiveCounts, LEAST_GAIN, Launches, MemoryReport, NativeKernel, Report, Routed,
    SealingCall, TurnCounts,
};
pub use settings::{
    Algorithm, CollectiveMode, MasterMode, MemoryLimit, PeerLevel, Priority, QueueMode, Settings,
    ShareMode, settings,
};
