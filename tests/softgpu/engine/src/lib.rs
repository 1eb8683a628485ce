//! The software GPU's PTX interpreter.
