//! Takes each kernel of an image down the road that the library would.

use anyhow::Result;
use warpshim_common::NativeReason;
use warpshim_ptx::syntax::Module;
use warpshim_ptx::{Body, Image, Ineligible, Options, rewrite};

use super::images::ImageBytes;
use super::ptxas::Ptxas;

/// Shown for an image that gives no names.
const UNKNOWN_KERNELS: &str = "(the kernels of one module)";

pub enum Verdict {
    Resident(Box<Body>),
    /// Nothing is in the way, but its floats need an assembler to confirm them.
    Unconfirmed,
    Native(Ineligible),
}

pub fn judge(image: &ImageBytes, sm: u32, ptxas: Option<&Ptxas>) -> Result<Vec<(String, Verdict)>> {
    let source = Image::from_bytes(image.0).and_then(|image| image.select(sm));
    let (module, options) = match source.and_then(|source| Ok((source.parse()?, source.options))) {
        Ok(found) => found,
        Err(obstacle) => {
            let kernels = image.kernels().unwrap_or_else(|| vec![UNKNOWN_KERNELS.to_owned()]);
            let native = |kernel| (kernel, Verdict::Native(obstacle.clone()));
            return Ok(kernels.into_iter().map(native).collect());
        }
    };
    let mut verdicts = Vec::new();
    for kernel in module.kernels() {
        verdicts
            .push((kernel.name.clone(), judge_kernel(&module, &kernel.name, &options, sm, ptxas)?));
    }
    if let Some(ptxas) = ptxas {
        check_masters(&mut verdicts, ptxas)?;
    }
    Ok(verdicts)
}

fn judge_kernel(
    module: &Module,
    kernel: &str,
    options: &Options,
    sm: u32,
    ptxas: Option<&Ptxas>,
) -> Result<Verdict> {
    if let Some(needed) = module.sm().filter(|&needed| needed > sm) {
        let detail = format_args!("the PTX is for sm_{needed}");
        return Ok(Verdict::Native(Ineligible::new(NativeReason::PtxMismatch, detail)));
    }
    let (mut lacked_assembler, mut failure) = (false, None);
    let mut assemble = |text: &str| {
        lacked_assembler = ptxas.is_none();
        ptxas?.assemble(text).map_err(|error| failure = Some(error)).ok()?.ok()
    };
    let newest = ptxas.map_or(module.version, |ptxas| ptxas.newest);
    let rewritten = rewrite(module, kernel, options, newest, &mut assemble);
    match (failure, rewritten) {
        (Some(error), _) => Err(error),
        (_, Ok(body)) => Ok(Verdict::Resident(body.into())),
        (_, Err(_)) if lacked_assembler => Ok(Verdict::Unconfirmed),
        (_, Err(obstacle)) => Ok(Verdict::Native(obstacle)),
    }
}

/// One master for all of a module's bodies, and one for each only if that fails.
fn check_masters(verdicts: &mut [(String, Verdict)], ptxas: &Ptxas) -> Result<()> {
    let bodies: Vec<_> = verdicts.iter().filter_map(|(_, verdict)| verdict.body()).collect();
    if bodies.is_empty() || ptxas.assemble_master(&bodies)?.is_ok() {
        return Ok(());
    }
    for (_, verdict) in verdicts {
        let Some(body) = verdict.body() else { continue };
        if let Err(complaint) = ptxas.assemble_master(&[body])? {
            *verdict = Verdict::Native(Ineligible::new(NativeReason::CompileFailed, complaint));
        }
    }
    Ok(())
}

impl Verdict {
    fn body(&self) -> Option<&Body> {
        match self {
            Self::Resident(body) => Some(body),
            _ => None,
        }
    }
}
