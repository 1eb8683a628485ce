//! `CUjit_option`s, and compiling PTX under them.

use std::time::Instant;

use softgpu_abi::{In, Out, Result, Status, require, say, unsupported};

use super::image::Ptx;
use super::ptxas;
use crate::device::SM;

/// The newest `.version` that a CUDA 13.0 driver reads.
const NEWEST_PTX: (u32, u32) = (9, 0);
/// Added to a `CUjit_target` for `sm_90a` and for `sm_100f`.
const SPECIFIC_TARGET: u32 = 0x10000;
const FAMILY_TARGET: u32 = 0x20000;

/// A buffer for text, and the option value that gives its size and takes the length written.
#[derive(Clone, Copy, Default)]
struct Log {
    buffer: Option<Out<u8>>,
    size: Option<(Out<usize>, usize)>,
}

impl Log {
    fn write(self, text: &str) {
        if let (Some(buffer), Some((written, capacity))) = (self.buffer, self.size) {
            written.set_if_wanted(buffer.set_text(text, capacity).unwrap_or(0));
        }
    }
}

#[derive(Clone, Default)]
pub struct Jit {
    /// For ptxas.
    options: String,
    target: Option<String>,
    relocatable: bool,
    errors: Log,
    information: Log,
    milliseconds: Option<Out<f32>>,
}

/// The word after a directive that starts a line.
fn directive<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let rest = text.lines().find_map(|line| line.trim_start().strip_prefix(name))?;
    rest.split([' ', '\t', ',', '/']).find(|word| !word.is_empty())
}

fn version(text: &str) -> Option<(u32, u32)> {
    let (major, minor) = directive(text, ".version")?.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

impl Jit {
    /// These options, overlaid with more.
    pub fn with(mut self, count: u32, options: In<u32>, values: Out<usize>) -> Result<Self> {
        for (index, &option) in options.slice(count as usize)?.iter().enumerate() {
            self.set(option, values.at(index))?;
        }
        Ok(self)
    }

    pub fn new(count: u32, options: In<u32>, values: Out<usize>) -> Result<Self> {
        Self::default().with(count, options, values)
    }

    /// For a link, all of whose inputs are compiled as relocatable code.
    pub fn for_link(self) -> Self {
        Self { relocatable: true, ..self }
    }

    fn set(&mut self, option: u32, slot: Out<usize>) -> Result {
        let value = slot.get()? as u32;
        let mut pass = |switch: &str| self.options += &format!(" {switch}");
        match option {
            0 if value > 0 => pass(&format!("--maxrregcount={value}")),
            2 => self.milliseconds = Some(slot.cast()),
            3 => self.information.buffer = Some(slot.cast().get()?),
            4 => self.information.size = Some((slot, value as usize)),
            5 => self.errors.buffer = Some(slot.cast().get()?),
            6 => self.errors.size = Some((slot, value as usize)),
            7 => require(value <= 4).map(|()| pass(&format!("--opt-level={}", value.min(3))))?,
            8 => self.target = None,
            9 => {
                let reach = [(SPECIFIC_TARGET, "a"), (FAMILY_TARGET, "f")].into_iter();
                let suffix = reach.filter(|(bit, _)| value & bit != 0).map(|(_, suffix)| suffix);
                self.target = Some(format!("sm_{}{}", value & 0xFFFF, suffix.collect::<String>()));
            }
            11 if value != 0 => pass("--device-debug"),
            13 if value != 0 => pass("--generate-line-info"),
            24 if value == 0 => pass("--fmad=false"),
            31 => pass(&format!("--minnctapersm={value}")),
            32 => pass(&format!("--maxntid={value}")),
            33 if value != 0 => pass("--override-directive-values"),
            // These are at their defaults, or only tune logs, caches and the speed of compiling.
            0 | 10..=16 | 24 | 30 | 33 | 34 => {}
            1 | 17..=29 => return Err(unsupported(format_args!("CUjit_option {option}"))),
            _ => return Err(Status::INVALID_VALUE),
        }
        Ok(())
    }

    /// The cubin, and the PTX with every option that went into it.
    pub(super) fn assemble(&self, mut ptx: Ptx) -> Result<(Vec<u8>, Ptx)> {
        let started = Instant::now();
        ptx.options += &self.options;
        let assembled = self.run_ptxas(&ptx);
        self.information.write("");
        self.errors.write(assembled.as_ref().err().map_or("", |(_, complaints)| complaints));
        if let Some(milliseconds) = self.milliseconds {
            milliseconds.set_if_wanted(started.elapsed().as_secs_f32() * 1000.0);
        }
        Ok((assembled.map_err(|(status, _)| status)?, ptx))
    }

    fn run_ptxas(&self, ptx: &Ptx) -> std::result::Result<Vec<u8>, (Status, String)> {
        if let Some((major, minor)) = version(&ptx.text).filter(|&found| found > NEWEST_PTX) {
            return Err((
                Status::UNSUPPORTED_PTX_VERSION,
                format!("Unsupported .version {major}.{minor}"),
            ));
        }
        let device = format!("sm_{SM}");
        let specific = directive(&ptx.text, ".target").filter(|target| target.starts_with(&device));
        let target = self.target.as_deref().or(specific).unwrap_or(&device);
        match ptxas::assemble(target, &ptx.options, self.relocatable, &ptx.text) {
            Ok(assembled) => assembled.map_err(|complaints| (Status::INVALID_PTX, complaints)),
            Err(error) => {
                say(format_args!(
                    "cannot run ptxas (from SOFTGPU_PTXAS or PATH), or the nvlink beside it: {error}"
                ));
                Err((Status::JIT_COMPILER_NOT_FOUND, error.to_string()))
            }
        }
    }
}
