//! The library that is preloaded into CUDA programs.
