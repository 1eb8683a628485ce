//! Finds the PTX behind the code that the driver would run. Any other PTX in the image may have
//! taken other `__CUDA_ARCH__` branches.

use warpshim_common::NativeReason::{NoPtx, PtxMismatch};

use super::cubin::Cubin;
use super::fatbin::{Entry, Kind};
use super::{Architecture, Fmad, Form, Image, Kept, Options};
use crate::ineligible::{Ineligible, Result, refuse};
use crate::syntax::{self, Function, Module};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub text: String,
    pub options: Options,
    is_embedded: bool,
}

impl Source {
    pub fn parse(&self) -> Result<Module> {
        let module = syntax::parse(&self.text)?;
        if self.is_embedded && !self.is_laid_out_by_llvm(&module) {
            return refuse(
                NoPtx,
                "the cubin's copy of PTX that no known compiler wrote may lack code",
            );
        }
        Ok(module)
    }

    /// The assembler embeds no line that starts with `.loc` or `//`, even if code follows on it.
    /// LLVM, which is behind nvcc, NVRTC and Triton, writes no such line. It is known by how it names
    /// parameters, and only a block comment in inline assembly could end on one.
    fn is_laid_out_by_llvm(&self, module: &Module) -> bool {
        let has_its_names = |kernel: &Function| {
            let mut params = kernel.params.iter().enumerate();
            params.all(|(index, param)| param.name == format!("{}_param_{index}", kernel.name))
        };
        let has_params = module.kernels().any(|kernel| !kernel.params.is_empty());
        has_params && module.kernels().all(has_its_names) && !self.text.contains("/*")
    }

    pub(super) fn new(text: &[u8], options: Options) -> Self {
        // Comments may be in any encoding.
        Self {
            text: String::from_utf8_lossy(text).trim_end_matches('\0').to_owned(),
            options,
            is_embedded: false,
        }
    }

    pub(super) fn embedded_in(cubin: &[u8]) -> Result<Self> {
        let cubin = Cubin::parse(cubin)?;
        let Some(text) = cubin.embedded_ptx() else { return refuse(NoPtx, "a cubin") };
        let options = match cubin.options() {
            Some(recorded) => Options::parse(&recorded)?,
            None => Options { fmad: Fmad::Unrecorded(cubin.shipped().into()), max_registers: None },
        };
        Ok(Self { is_embedded: true, ..Self::new(&text, options) })
    }
}

/// What a cubin says it was assembled from.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    sm: Option<u32>,
    options: String,
}

impl Origin {
    pub fn of(cubin: &[u8]) -> Self {
        Cubin::parse(cubin).map_or_else(
            |_| Self::default(),
            |cubin| Self { sm: cubin.source_sm(), options: cubin.options().unwrap_or_default() },
        )
    }
}

type Part = (Entry, Kept);

impl Image {
    /// The PTX of what a GPU runs, where `sm` is 90 for compute capability 9.0.
    pub fn select(&self, sm: u32) -> Result<Source> {
        let parts = match &self.0 {
            Form::Single(source) => return Ok(source.clone()),
            Form::Fatbin(parts) => parts,
        };
        if let Some(cubin) = best(parts, Kind::Cubin, |built| built.machine_code_runs_on(sm))? {
            return source_of_cubin(parts, cubin);
        }
        if parts.iter().any(|(entry, _)| entry.kind == Kind::Other) {
            return refuse(NoPtx, "built with -dlto, so the driver may not start from PTX");
        }
        match best(parts, Kind::Ptx, |built| built.ptx_runs_on(sm))? {
            Some(ptx) => source(ptx, ""),
            None => refuse(PtxMismatch, format_args!("nothing in the image runs on sm_{sm}")),
        }
    }
}

fn best(parts: &[Part], kind: Kind, fits: impl Fn(Architecture) -> bool) -> Result<Option<&Part>> {
    let fitting =
        || parts.iter().filter(|(entry, _)| entry.kind == kind && fits(entry.architecture));
    let Some(best) = fitting().max_by_key(|(entry, _)| entry.architecture) else { return Ok(None) };
    let built = best.0.architecture;
    match fitting().filter(|(entry, _)| entry.architecture == built).count() {
        1 => Ok(Some(best)),
        _ => refuse(PtxMismatch, format_args!("the image has several entries for sm_{built}")),
    }
}

fn source_of_cubin(parts: &[Part], (cubin, kept): &Part) -> Result<Source> {
    let (origin, bytes) = match kept {
        Kept::Payload(payload) => {
            let bytes = cubin.unpack(payload)?;
            (Origin::of(&bytes), Some(bytes))
        }
        Kept::Origin(origin) => (origin.clone(), None),
        Kept::Nothing => (Origin::default(), None),
    };
    let built = cubin.architecture;
    let wanted = origin.sm.map(|sm| Architecture { sm, ..built });
    match (best(parts, Kind::Ptx, |ptx| Some(ptx) == wanted)?, bytes) {
        (Some(ptx), _) => source(ptx, &origin.options),
        (None, Some(bytes)) if cubin.has_line_info => Source::embedded_in(&bytes),
        _ => refuse(PtxMismatch, format_args!("the image lacks the PTX of its sm_{built} code")),
    }
}

fn source((entry, kept): &Part, more_options: &str) -> Result<Source> {
    let Kept::Payload(payload) = kept else { return Err(Ineligible::unreadable("no payload")) };
    let options = Options::parse(&format!("{} {more_options}", entry.options))?;
    Ok(Source::new(&entry.unpack(payload)?, options))
}
