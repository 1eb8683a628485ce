//! The assembler options that a module was built with. Each is honoured or keeps it native.

use warpshim_common::NativeReason;

use crate::ineligible::{Result, refuse};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// False under `--fmad false`.
    pub fuse_floats: bool,
    /// `-maxrregcount`
    pub max_registers: Option<u32>,
}

impl Default for Options {
    fn default() -> Self {
        Self { fuse_floats: true, max_registers: None }
    }
}

/// Switches that only choose diagnostics or line tables.
const HARMLESS: &[&str] = &[
    "v",
    "verbose",
    "w",
    "disable-warnings",
    "Werror",
    "warning-as-error",
    "warn-spills",
    "warn-on-spills",
    "warn-lmem-usage",
    "warn-on-local-memory-usage",
    "warn-double-usage",
    "warn-on-double-precision-use",
    "suppress-stack-size-warning",
    "lineinfo",
    "generate-line-info",
    "m64",
    "O3",
];

impl Options {
    /// Reads a command line of ptxas.
    pub fn parse(command_line: &str) -> Result<Self> {
        let mut options = Self::default();
        let mut words = command_line.split([' ', '\t', '=']).filter(|word| !word.is_empty());
        while let Some(word) = words.next() {
            let understood = match word.trim_start_matches('-') {
                "g" | "device-debug" => return refuse(NativeReason::DebugCode, "built with -G"),
                "fmad" => {
                    let fuse = words.next().and_then(|value| value.parse::<bool>().ok());
                    fuse.map(|fuse| options.fuse_floats = fuse).is_some()
                }
                "maxrregcount" => {
                    options.max_registers = words.next().and_then(|value| value.parse().ok());
                    options.max_registers.is_some()
                }
                "O" | "opt-level" => words.next() == Some("3"),
                "arch" | "gpu-name" | "m" | "machine" => words.next().is_some(),
                switch => HARMLESS.contains(&switch),
            };
            if !understood {
                return refuse(NativeReason::CompilerOptions, format_args!("ptxas {word}"));
            }
        }
        Ok(options)
    }
}
