//! The software GPU's libcudart.so.13.
