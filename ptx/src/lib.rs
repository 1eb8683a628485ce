//! Finds, reads and rewrites the PTX that CUDA programs carry.
