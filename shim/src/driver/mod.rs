//! The real libraries' functions.

mod allocation;
mod api;
mod callers;
pub mod checkpoint;
mod cluster;
mod code;
mod compiler;
mod context;
mod device;
pub mod dlfcn;
pub mod elf;
#[cfg(test)]
pub mod fake;
#[cfg(test)]
pub mod fake_mapping;
mod generated_table;
mod graphs;
mod handles;
mod launch;
pub mod linker;
mod memory;
pub mod nccl;
mod node_update;
mod raw;
mod rows;
mod stream;
mod virtual_memory;

pub use allocation::Allocation;
pub use api::{Api, Library, REAL, family_of, is_per_thread, is_within_table};
pub use callers::{is_called_by_caching_allocator, is_called_by_nccl};
pub use compiler::compile;
pub use device::{Room, version};
pub use generated_table::TABLE_VERSION;
pub(crate) use generated_table::api_table;
pub use graphs::MemoryNode;
pub use handles::{
    CodeLibrary, Device, Event, ExecutableGraph, Function, Graph, Module, Node, Pool, RawContext,
    RawStream, pin, sparing_captures, unpin,
};
pub use launch::{KernelCall, LaunchAttribute};
pub use memory::{IpcHandle, Pointer, allocate_zeroed, device_address, is_managed};
pub use node_update::NodeUpdate;
pub use raw::{
    DEINITIALIZED, Error, INVALID_VALUE, NOT_READY, OUT_OF_MEMORY, Result, SUCCESS, Status,
    UNKNOWN, is_sticky, status_of,
};
pub use rows::{CopyEnd, Cuboid, PITCH_ALIGNMENT, Rectangle, Rows};
pub use stream::{USUAL_HARDWARE_QUEUES, hardware_queues};
pub use virtual_memory::{
    Backing, Block, BlockProperties, ForeignMapping, MappedBlock, MemLocation, Reservation,
};
