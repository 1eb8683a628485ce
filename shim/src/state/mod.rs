//! What the program has made and is doing, and who owns it.
//!
//! ```text
//! Process ─┬─ Context ─── streams and their timelines, events, executors
//!          ├─ Thread ──── calls in progress, counters, caches
//!          ├─ code, addresses, placed allocations, peers
//!          └─ parts: what the layers above keep
//! ```
//!
//! Every call of the driver that may queue work or wait is made inside a [`Safepoint`].

pub mod addresses;
mod alarm;
pub mod allocations;
mod cache;
pub mod code;
mod context;
mod contexts;
mod counters;
mod directory;
mod executor;
mod flags;
pub mod image;
mod launch;
mod launch_cost;
pub mod layout;
mod marker;
mod mode;
pub mod native_kernels;
mod op;
mod parts;
mod peers;
pub mod pinned;
mod process;
mod queueing;
mod safepoint;
pub mod sealing_calls;
mod stop;
mod stream;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod textures;
mod thread;
mod timeline;
mod tls;
pub mod trace;

#[cfg(test)]
pub use alarm::Alarm;
pub use alarm::AlarmTime;
pub use cache::{AddressHasher, HandleMap, Table, line_of, new_table};
pub use context::Context;
pub use counters::Counters;
pub use directory::{PlacedAllocation, Tier};
pub use executor::{Executor, Grant};
pub use flags::{Flag, Raised};
pub use launch::{Arguments, Launch, MAX_GRID, Outline, Values};
pub use marker::Marker;
pub use mode::Mode;
pub use op::{Op, Operand, Pitches, Recorder, Source, Transfer, WaitKind, WaitTarget};
pub use peers::{GRANULE, PeerResource, Topology};
pub use process::{Process, abandon_process, part, process};
pub use safepoint::{Opening, SAFEPOINTS, Safepoint};
pub use stop::Stopped;
pub use stream::{Stream, StreamId};
pub use thread::{Thread, ThreadRecord};
pub use timeline::{Ending, Timeline};
pub(crate) use tls::load_record;
