//! Runs a wide launch on all the GPUs that hold its data. `docs/internals/splitting.md` explains it.
//!
//! A context's [`Splitter`] has its own GPU and its peers as members. The kernel is rewritten as a piece,
//! which runs any part of the grid, and the grid is cut into subgrids that match the stripes. A fork takes
//! those from the program's stream to a branch on each peer, and joins the branches back.

mod backlog;
mod cut;
mod fork;
mod graph;
mod kernel;
mod launch;
mod loaded;
mod pointers;
mod splitter;
mod submit;

pub(super) use graph::SplitGraph;
pub use splitter::Splitter;
pub use submit::before_graph;

/// How many pieces the settings ask every grid to be cut into, for testing.
fn forced_pieces() -> Option<usize> {
    Some(warpshim_common::settings().split_pieces as usize).filter(|&pieces| pieces > 0)
}
