//! A kernel, rewritten to run its grid in ranges of blocks, one after another on its own GPU.

use crate::body::Param;

#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    /// A module with the entry, under its own name. After its own parameters, the entry takes the address of
    /// each of `variables`, and then the six words of a [`Piece`](crate::Piece).
    pub ptx: String,
    pub max_registers: Option<u32>,
    /// The kernel's own parameters.
    pub params: Vec<Param>,
    pub param_bytes: u32,
    /// Of the program's module.
    pub variables: Vec<String>,
}
