//! Finds the PTX behind the code that the driver would run. Any other PTX in the image may have
//! taken other `__CUDA_ARCH__` branches.

use warpshim_common::NativeReason::{NoPtx, PtxMismatch};

use super::cubin::Cubin;
use super::fatbin::{Entry, Kind};
use super::{Architecture, Fmad, Form, Image, Kept, Options};
use crate::ineligible::{Ineligible, Result, refuse};
use crate::syntax::{self, Module};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub text: String,
    pub options: Options,
}

impl Source {
    pub fn parse(&self) -> Result<Module> {
        Ok(syntax::parse(&self.text)?)
    }

    pub(super) fn new(text: &[u8], options: Options) -> Self {
        // Comments may be in any encoding.
        Self { text: String::from_utf8_lossy(text).trim_end_matches('\0').to_owned(), options }
    }

    pub(super) fn embedded_in(cubin: &[u8]) -> Result<Self> {
        let cubin = Cubin::parse(cubin)?;
        let Some(text) = cubin.embedded_ptx() else { return refuse(NoPtx, "a cubin") };
        let options = match cubin.options() {
            Some(recorded) => Options::parse(&recorded)?,
            None => Options { fmad: Fmad::Unrecorded(cubin.shipped().into()), max_registers: None },
        };
        Ok(Self::new(&text, options))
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
