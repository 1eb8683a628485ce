//! The rings that tasks travel in, and how they are opened and sealed.

pub mod backlog;
pub mod handshake;
pub mod lane;
pub mod memory;
pub mod ring;
pub mod staging;
