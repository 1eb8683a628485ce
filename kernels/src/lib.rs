//! The checked-in device code, and the layouts that it shares with the host.

#![forbid(unsafe_code)]

mod task;

pub use task::*;
