//! Finds, reads and rewrites the PTX that CUDA programs carry.

#![forbid(unsafe_code)]

pub mod image;
mod ineligible;
pub mod syntax;

pub use image::{Image, Memory, Options, Source};
pub use ineligible::Ineligible;
