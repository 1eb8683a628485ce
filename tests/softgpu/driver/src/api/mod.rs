//! The exported functions, by subject. The rest of NVIDIA's driver is exported as unsupported.

mod array;
mod capture;
mod checkpoint;
mod context;
mod copy;
mod device;
mod entry;
mod event;
mod export_table;
mod fill;
mod function;
mod graph;
mod graph_memory;
mod graph_updates;
mod launch;
mod library;
mod memory;
mod module;
mod pointer;
mod pool;
mod stream;
mod texture;
mod virtual_memory;

pub use entry::names;
use softgpu_abi::*;

use crate::process::{driver, enter, ready, settings};

include!(concat!(env!("OUT_DIR"), "/lacking.rs"));

/// Answers a call that takes an array and its capacity, or null to ask how many there are.
fn list(array: Out<Handle>, count: Out<usize>, items: &[Handle]) -> Result {
    if array.is_null() {
        return count.set(items.len());
    }
    let mut written = items.to_vec();
    written.resize(count.get()?, 0);
    array.set_all(&written)?;
    count.set(items.len().min(written.len()))
}
