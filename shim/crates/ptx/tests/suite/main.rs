//! The crate's tests that need none of NVIDIA's tools, in one binary so that it is linked once.

mod bodies;
mod bounds;
mod damage;
mod excerpts;
mod fixtures;
mod golden;
mod images;
mod loops;
mod pieces;
mod refusals;
mod scale;
mod slices;
mod syntax;
