//! The software GPU's `libcuda.so.1`: CUDA's public driver API, at its least forgiving.
//!
//! One lock guards the whole [`state::State`], and is released for every wait. All queued work
//! forms one dependency graph ([`work`]). Kernels run on each context's engine thread, copies and
//! delays on the front end's thread, and host functions on a third.

mod api;
mod capture;
mod checkpoint;
mod code;
mod context;
mod device;
mod event;
mod failures;
mod graph;
mod handles;
mod memory;
mod process;
mod settings;
mod state;
mod stream;
mod thread;
mod work;
