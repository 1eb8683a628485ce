//! The software GPU's libcuda.so.1.
