//! Finds, reads and rewrites the PTX that CUDA programs carry.
//!
//! [`Image::read`] copies what a program loads, [`Image::select`] finds the PTX that a GPU would
//! run, [`Source::module_of`] parses what one kernel reaches, [`rewrite`] turns that into a [`Body`],
//! and [`link`] joins bodies with the master. Each step either keeps the kernel's results exact or
//! answers [`Ineligible`].
//!
//! [`split`] turns a kernel into a [`Piece`] instead, which runs any part of the kernel's grid on any GPU,
//! and [`slice()`] into a [`Slice`], which does so on its own.

#![forbid(unsafe_code)]

mod analysis;
mod body;
mod budget;
mod code;
pub mod image;
mod ineligible;
mod kernel;
mod link;
mod names;
mod passes;
mod piece;
mod progress;
mod rewrite;
mod shared_allocation;
mod slice;
pub mod syntax;

pub use analysis::{Footprint, Sweep};
pub use body::{Body, Param};
pub use budget::check_allocatable;
pub use image::{Compilation, Fmad, Image, ImageMemory, Options, Packed, Source};
pub use ineligible::{Ineligible, Unsplittable};
pub use link::link;
pub use passes::Assemble;
pub use piece::{CompletionFlags, Piece};
pub use progress::{Progress, progress};
pub use rewrite::{TargetGpu, rewrite, slice, split};
pub use slice::Slice;
pub use syntax::Version;
