//! One kernel in one context, on its way from its first wide launch to a compiled piece or a refusal.

use std::sync::Arc;

use once_cell::sync::OnceCell;
use warpshim_common::{WholeReason, info};
use warpshim_ptx::{Fmad, Options, Piece, Unsplittable};

use super::Splitter;
use crate::exec::ranges::source_of;
use crate::jit;
use crate::state::code::KernelHandle;

pub struct SplitKernel {
    pub handle: KernelHandle,
    survey: OnceCell<Result<Piece, WholeReason>>,
    compiled: OnceCell<Result<Arc<CompiledPiece>, WholeReason>>,
}

pub struct CompiledPiece {
    pub piece: Piece,
    pub cubin: Vec<u8>,
}

impl SplitKernel {
    pub fn new(handle: KernelHandle) -> Self {
        Self { handle, survey: OnceCell::new(), compiled: OnceCell::new() }
    }

    /// A piece that is right in all but its floats. It takes no compiler, so a kernel whose launches
    /// are never worth splitting costs little.
    pub fn survey(&self, splitter: &Splitter) -> Result<&Piece, WholeReason> {
        let unfused = |options| Options { fmad: Fmad::Off, shipped: None, ..options };
        let survey = || self.rewrite(splitter, unfused).map_err(|why| self.refuse(&why));
        self.survey.get_or_init(survey).as_ref().map_err(|reason| *reason)
    }

    /// The splitter's home context is current.
    pub fn compiled(&self, splitter: &Splitter) -> Result<Arc<CompiledPiece>, WholeReason> {
        self.compiled
            .get_or_init(|| self.compile(splitter).map_err(|why| self.refuse(&why)))
            .clone()
    }

    pub fn refuse(&self, why: &Unsplittable) -> WholeReason {
        info!("{:?} runs whole: {why}", self.handle.kernel.name);
        why.reason
    }

    fn compile(&self, splitter: &Splitter) -> Result<Arc<CompiledPiece>, Unsplittable> {
        let piece = self.rewrite(splitter, |options| options)?;
        let cubin = jit::assemble(&splitter.home, &piece.ptx, piece.max_registers)
            .map_err(|cause| Unsplittable::new(WholeReason::CompileFailed, cause))?;
        Ok(Arc::new(CompiledPiece { piece, cubin }))
    }

    fn rewrite(
        &self,
        splitter: &Splitter,
        adjust: fn(Options) -> Options,
    ) -> Result<Piece, Unsplittable> {
        let (module, options) = source_of(&self.handle.kernel, splitter.target.sm)?;
        let (name, options) = (self.handle.kernel.name.to_string_lossy(), adjust(options));
        let mut assemble = |ptx: &str| jit::assemble(&splitter.home, ptx, None).ok();
        warpshim_ptx::split(&module, &name, &options, splitter.target, &mut assemble)
    }
}
