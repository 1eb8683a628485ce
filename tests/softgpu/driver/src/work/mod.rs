//! Work for the device, from when it is queued until it ends.

mod front_end;
pub mod model;
mod queue;
mod schedule;
mod wait;

use std::sync::{Arc, OnceLock};

use softgpu_abi::{Dim3, Handle, Status};

pub use queue::{Queue, Ticket};
pub use wait::WAITERS;

use crate::memory::{Allocation, Condition, Space, Transfer};

#[derive(Clone)]
pub enum Work {
    /// Only takes its place in the order.
    Nothing,
    /// Notes the time, for an event.
    Stamp(Arc<OnceLock<u64>>),
    Kernel(Arc<Grid>),
    Transfer(Arc<Transfer>),
    Await(Condition),
    Host(HostWork),
    /// Starts the life of an allocation node's memory.
    Allocate(Arc<Allocation>),
    /// Ends that, or a stream-ordered allocation's.
    Free(Arc<Allocation>),
}

/// A launch that passed every check.
pub struct Grid {
    pub function: softgpu_abi::Handle,
    /// Whether its parameters came as one buffer.
    pub was_packed: bool,
    pub kernel: Arc<softgpu_engine::Kernel>,
    pub space: Arc<Space>,
    pub engine: Arc<softgpu_engine::Device>,
    pub grid: Dim3,
    pub block: Dim3,
    pub dynamic_shared: u32,
    pub registers: u8,
    pub parameters: Vec<u8>,
    pub cooperative: bool,
    pub cluster: Option<Dim3>,
}

#[derive(Clone, Copy)]
pub enum HostWork {
    /// Skipped after a fault.
    Function { function: extern "C" fn(usize), data: usize },
    /// Told of a fault.
    Callback { function: extern "C" fn(Handle, Status, usize), stream: Handle, data: usize },
}
