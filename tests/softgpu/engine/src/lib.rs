//! The software GPU's PTX interpreter and grid scheduler.
//!
//! A [`Module`] is parsed and placed in memory, which gives a [`Program`]. Its [`Kernel`]s are
//! launched on a [`Device`], which runs them on a thread of its own, in an [`AddressSpace`].
//! `docs/internals/software-gpu.md` says what is modelled.

mod code;
mod decode;
mod device;
mod execute;
mod fault;
mod initialiser;
pub mod limits;
mod memory;
mod module;
mod random;
mod registers;
mod rounding;
mod schedule;
mod texture;

pub use device::{Completion, Device, Gpu, Launch, Options};
pub use fault::{Fault, FaultKind};
pub use memory::{AddressSpace, Region};
pub use module::{Kernel, LoadError, Module, Parameter, Program, Variable};
pub use random::Random;
pub use texture::Texture;
