//! The engine, driven by small PTX kernels.

mod arithmetic;
mod control;
mod memory;
mod planted;
mod rig;
mod scheduling;
mod synchronisation;
