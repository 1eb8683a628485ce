//! Finds, reads and rewrites the PTX that CUDA programs carry.

#![forbid(unsafe_code)]

pub mod syntax;
