//! A piece, loaded on each member of a splitter.

use std::ffi::CString;
use std::ops::Range;

use warpshim_common::WholeReason::{self, CompileFailed, Invalid, Variable};
use warpshim_ptx::{CompletionFlags, Unsplittable};

use super::cut::{HOME, Subgrid};
use super::kernel::{CompiledPiece, SplitKernel};
use super::launch::SplitLaunch;
use crate::driver::{self, Function, Module, RawContext, RawStream};
use crate::exec::ranges::{Attributes, BlockRange, Original, pointers_to};
use crate::state::Launch;

pub struct LoadedPiece {
    original: Original,
    /// Where the mirrored variables lie in the program's module.
    pub variables: Vec<Range<u64>>,
    /// One for each member.
    pub instances: Vec<PieceInstance>,
    /// The fork that filled the mirrors last.
    pub last_fork: Option<usize>,
}

pub struct PieceInstance {
    pub context: RawContext,
    module: Module,
    piece: Function,
    /// Checks the completion flags at home, and sets the member's own elsewhere.
    flag_kernel: Function,
    mirrors: Vec<u64>,
}

impl LoadedPiece {
    /// All the contexts must be idle. Each module is also added to `modules`, whatever happens.
    pub fn new(
        kernel: &SplitKernel,
        compiled: &CompiledPiece,
        contexts: &[RawContext],
        modules: &mut Vec<(RawContext, Module)>,
    ) -> Result<Self, Unsplittable> {
        let because = |reason| move |cause| Unsplittable::new(reason, cause);
        let names = compiled.piece.mirrors.iter().map(|it| CString::new(&**it).unwrap_or_default());
        let names: Vec<_> = names.collect();
        let original = kernel.handle.function().map_err(because(Invalid))?;
        let variables = names.iter().map(|name| original.module()?.variable(name));
        let variables = variables.collect::<Result<_, _>>().map_err(because(Variable))?;

        let original = Original::new(original).map_err(because(Invalid))?;

        let mut load = |member, context| {
            let module = Module::load(&compiled.cubin)?;
            modules.push((context, module));
            let flags = if member == HOME { CompletionFlags::CHECK } else { CompletionFlags::SET };
            let [piece, flags] =
                [&*kernel.handle.kernel.name, flags].map(|name| module.loaded_function(name));
            let mirrors = names.iter().map(|name| module.variable_address(name));
            let mirrors = mirrors.collect::<Result<_, _>>()?;
            Ok(PieceInstance { context, module, piece: piece?, flag_kernel: flags?, mirrors })
        };
        let instances = contexts.iter().enumerate();
        let instances = instances.map(|(member, &it)| it.while_current(|| load(member, it))?);
        let instances = instances.collect::<Result<_, _>>().map_err(because(CompileFailed))?;
        Ok(Self { original, variables, instances, last_fork: None })
    }

    pub fn admit(&mut self, launch: &Launch) -> Result<(), WholeReason> {
        let hand_on = |attributes: Attributes| {
            self.instances
                .iter()
                .try_for_each(|it| it.context.while_current(|| attributes.give_to(it.piece))?)
        };
        self.original.admit(launch, hand_on).ok_or(Invalid)
    }

    pub fn modules(&self) -> impl Iterator<Item = (RawContext, Module)> {
        self.instances.iter().map(|instance| (instance.context, instance.module))
    }

    /// Copies the program's variables to the member's mirrors. The member's context is current.
    pub fn fill_mirrors(&self, member: usize, stream: RawStream) -> driver::Result<()> {
        let mut pairs = self.variables.iter().zip(&self.instances[member].mirrors);
        // SAFETY: a mirror has its variable's size. A peer copy would do too, but cannot be captured.
        pairs.try_for_each(|(from, &to)| unsafe {
            stream.copy(to, from.start, from.end - from.start)
        })
    }
}

impl PieceInstance {
    /// The instance's context is current.
    pub fn launch(
        &self,
        launch: &SplitLaunch,
        subgrid: &Subgrid,
        stream: RawStream,
    ) -> driver::Result<()> {
        let range = BlockRange { axis: subgrid.axis, rows: subgrid.blocks.clone() };
        let arguments = pointers_to(&launch.compiled.piece.params, &launch.params);
        // SAFETY: a piece takes the kernel's parameters.
        unsafe { range.launch(self.piece, &launch.original, arguments, stream) }
    }

    /// The instance's context is current.
    pub fn launch_flag_kernel(
        &self,
        flags: CompletionFlags,
        stream: RawStream,
    ) -> driver::Result<()> {
        // SAFETY: both flag kernels take the flags as their one parameter.
        unsafe { self.flag_kernel.launch([1, CompletionFlags::MAX_GPUS, 0], stream, flags) }
    }
}
