//! The executors: the ways in which an operation can be run.

pub mod direct;
pub mod graphs;
pub mod master;
pub mod queue;
mod ranges;
pub mod sliced;
pub mod split;
