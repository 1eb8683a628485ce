//! Launches a range of a grid's blocks, by a kernel that was rewritten for that. Splitting and slicing both do.

use std::ffi::c_void;
use std::ops::Range;

use cudarc::driver::sys::CUfunction_attribute::{self, *};
use warpshim_common::{NativeReason, tools};
use warpshim_ptx::syntax::Module;
use warpshim_ptx::{Ineligible, Options, Param};

use crate::driver::{self, Function, RawStream};
use crate::state::code::Kernel;
use crate::state::{Launch, Outline};

/// What a program may set on a kernel that still takes plain launches.
const SETTABLE: [CUfunction_attribute; 2] = [
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
    CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
];

/// The PTX of the code that the kernel runs on a GPU of that architecture.
pub fn source_of(kernel: &Kernel, sm: u32) -> Result<(Module, Options), Ineligible> {
    let (module, options) = kernel.code.image.module_of(&kernel.name, sm)?;
    if options.shipped.is_some() && tools::is_jit_forced() {
        let detail = "the driver is told to run other code than was shipped";
        return Err(Ineligible::new(NativeReason::PtxMismatch, detail));
    }
    Ok((module, options))
}

/// The program's own kernel, for which a rewritten one stands in.
pub struct Original {
    function: Function,
    max_threads: u32,
    /// The values of [`SETTABLE`] that the rewritten kernel has been given.
    attributes: Option<Attributes>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Attributes([i32; SETTABLE.len()]);

impl Attributes {
    pub fn give_to(self, function: Function) -> driver::Result<()> {
        let mut pairs = SETTABLE.into_iter().zip(self.0);
        pairs.try_for_each(|(attribute, value)| function.set_attribute(attribute, value as u32))
    }
}

impl Original {
    pub fn new(function: Function) -> driver::Result<Self> {
        let max_threads = function.attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
        Ok(Self { function, max_threads, attributes: None })
    }

    /// Checks what the driver would of this kernel, and has its attributes handed on if they have changed.
    /// The driver checks the rest when it is given the rewritten one.
    pub fn admit(
        &mut self,
        launch: &Launch,
        hand_on: impl FnOnce(Attributes) -> driver::Result<()>,
    ) -> Option<()> {
        let [shared_limit, carveout] = SETTABLE.map(|it| self.function.signed_attribute(it).ok());
        let attributes = Attributes([shared_limit?, carveout?]);
        let threads = launch.outline.block.into_iter().fold(1, u32::saturating_mul);
        (threads <= self.max_threads && i64::from(launch.shared_bytes) <= shared_limit?.into())
            .then_some(())?;
        if self.attributes != Some(attributes) {
            self.attributes = None;
            hand_on(attributes).ok()?;
            self.attributes = Some(attributes);
        }
        Some(())
    }
}

/// The blocks whose index along `axis` lies in `rows`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlockRange {
    pub axis: usize,
    pub rows: Range<u32>,
}

impl BlockRange {
    /// The outline of its launch by `function`.
    pub fn outline(&self, function: Function, whole: &Outline) -> Outline {
        let mut outline = Outline { function, ..*whole };
        outline.grid[self.axis] = self.rows.end - self.rows.start;
        outline
    }

    /// # Safety
    ///
    /// `function` takes the parameters that `arguments` point to, and then the index of its first block and
    /// the whole grid's size.
    pub unsafe fn launch(
        &self,
        function: Function,
        whole: &Launch,
        arguments: impl Iterator<Item = *const c_void>,
        stream: RawStream,
    ) -> driver::Result<()> {
        let (Outline { grid, block, .. }, mut first) =
            (self.outline(function, &whole.outline), [0; 3]);
        first[self.axis] = self.rows.start;
        let added =
            first.iter().chain(&whole.outline.grid).map(|word| std::ptr::from_ref(word).cast());
        // SAFETY: the caller vouches for the parameters.
        unsafe {
            function.launch_grid(
                grid,
                block,
                whole.shared_bytes,
                stream,
                &Vec::from_iter(arguments.chain(added)),
            )
        }
    }
}

/// A pointer to each of the parameters, which are laid out in `values`.
pub fn pointers_to(params: &[Param], values: &[u8]) -> impl Iterator<Item = *const c_void> {
    params.iter().map(|param| values[param.offset as usize..].as_ptr().cast())
}
