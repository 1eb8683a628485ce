//! One kernel in one context, on its way from its first long launch to a loaded slice or a refusal.

use std::ffi::CString;
use std::fmt::Display;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use warpshim_common::NativeReason::{self, CompileFailed, Variable};
use warpshim_common::{UnslicedReason, info};
use warpshim_ptx::{Ineligible, Slice};

use crate::driver::{Function, Module};
use crate::exec::ranges::{Attributes, Original, source_of};
use crate::exec::sliced::Slicing;
use crate::jit;
use crate::state::code::KernelHandle;
use crate::state::{Context, Launch};
use crate::sync::{Mutex, poll_for};
use crate::tuning::sliced::COMPILE_TIMEOUT;

/// With its cubin.
type CompiledSlice = (Arc<Slice>, Vec<u8>);

pub struct SlicedKernel {
    handle: KernelHandle,
    context: Arc<Context>,
    began: Instant,
    compiled: OnceLock<Result<CompiledSlice, UnslicedReason>>,
    loaded: OnceLock<Result<LoadedSlice, UnslicedReason>>,
    /// The size of its last slice. See [`super::sizes`].
    step: Mutex<Option<i32>>,
}

pub struct LoadedSlice {
    pub slice: Arc<Slice>,
    pub function: Function,
    /// Of the variables in the program's module.
    pub addresses: Vec<u64>,
    module: Module,
    original: Mutex<Original>,
}

impl Slicing<'_> {
    /// The compiler may need a lock that the program's thread holds, so it has its own thread, and is waited
    /// for only so long.
    pub(super) fn prepare(
        &self,
        handle: KernelHandle,
    ) -> Result<Arc<SlicedKernel>, UnslicedReason> {
        let kernels = &self.slicer.kernels;
        let known = kernels.get(&handle.key()).map(|it| it.clone());
        let kernel = known.unwrap_or_else(|| {
            let new = Arc::new(SlicedKernel::new(handle.clone(), &self.context));
            kernels.insert(handle.key(), new.clone());
            jit::enqueue(new.clone());
            new
        });
        let timeout = COMPILE_TIMEOUT.saturating_sub(kernel.began.elapsed());
        let compiled =
            poll_for(timeout, |_| kernel.compiled.get()).ok_or(UnslicedReason::Loading)?;
        let (slice, cubin) = compiled.as_ref().map_err(|reason| *reason)?;
        if kernel.loaded.get().is_none() {
            self.when_idle(|| {
                kernels.retain(|_, it| it.is_in_use());
                kernel
                    .loaded
                    .get_or_init(|| kernel.load(slice, cubin).map_err(|why| kernel.refuse(&why)));
            })?;
        }
        Ok(kernel)
    }
}

impl SlicedKernel {
    fn new(handle: KernelHandle, context: &Arc<Context>) -> Self {
        let (compiled, loaded, step) = Default::default();
        Self { handle, context: context.clone(), began: Instant::now(), compiled, loaded, step }
    }

    /// Also gives how many of the launch's blocks an SM holds.
    pub fn admit(&self, launch: &Launch) -> Result<(&LoadedSlice, u32), UnslicedReason> {
        let loaded =
            self.loaded.get().ok_or(UnslicedReason::Loading)?.as_ref().map_err(|it| *it)?;
        let hand_on = |attributes: Attributes| attributes.give_to(loaded.function);
        loaded.original.lock().admit(launch, hand_on).ok_or(UnslicedReason::Invalid)?;
        let threads = launch.outline.block.into_iter().product();
        let blocks =
            loaded.function.blocks_per_sm(threads, launch.shared_bytes).ok().filter(|&it| it > 0);
        Ok((loaded, blocks.ok_or(UnslicedReason::Invalid)?))
    }

    pub fn step(&self) -> Option<i32> {
        *self.step.lock()
    }

    pub fn keep_step(&self, step: i32) {
        *self.step.lock() = Some(step);
    }

    fn build(&self) -> Result<CompiledSlice, Ineligible> {
        let (kernel, context) = (&self.handle.kernel, &self.context);
        let target = jit::target_of(context.device).map_err(because(CompileFailed))?;
        let (module, options) = source_of(kernel, target.sm)?;
        let mut assemble = |ptx: &str| jit::assemble(context, ptx, None).ok();
        let name = kernel.name.to_string_lossy();
        let slice = warpshim_ptx::slice(&module, &name, &options, target, &mut assemble)?;
        let cubin = jit::assemble(context, &slice.ptx, slice.max_registers)
            .map_err(because(CompileFailed))?;
        Ok((slice.into(), cubin))
    }

    /// The context is current and idle.
    fn load(&self, slice: &Arc<Slice>, cubin: &[u8]) -> Result<LoadedSlice, Ineligible> {
        let original = self.handle.function().map_err(because(CompileFailed))?;
        let address = |name: &String| {
            original.module()?.variable_address(&CString::new(&**name).unwrap_or_default())
        };
        let addresses = slice
            .variables
            .iter()
            .map(address)
            .collect::<Result<_, _>>()
            .map_err(because(Variable))?;
        let original = Mutex::new(Original::new(original).map_err(because(CompileFailed))?);
        let module = Module::load(cubin).map_err(because(CompileFailed))?;
        let function =
            module.loaded_function(&self.handle.kernel.name).inspect_err(|_| _ = module.unload());
        let function = function.map_err(because(CompileFailed))?;
        Ok(LoadedSlice { slice: slice.clone(), function, addresses, module, original })
    }

    /// If the program has unloaded the kernel, this unloads its slice. The context is current and idle.
    fn is_in_use(&self) -> bool {
        let is_unloaded = self.handle.kernel.code.is_unloaded();
        self.loaded
            .get()
            .into_iter()
            .flatten()
            .filter(|_| is_unloaded)
            .for_each(|it| _ = it.module.unload());
        !is_unloaded
    }

    fn refuse(&self, why: &Ineligible) -> UnslicedReason {
        info!("{:?} is not sliced: {why}", self.handle.kernel.name);
        why.reason.into()
    }
}

impl jit::Client for SlicedKernel {
    fn compile(&self) {
        self.compiled.get_or_init(|| self.build().map_err(|why| self.refuse(&why)));
    }

    fn give_up(&self, cause: &dyn Display) {
        self.compiled.get_or_init(|| Err(self.refuse(&Ineligible::new(CompileFailed, cause))));
    }
}

fn because<Cause: Display>(reason: NativeReason) -> impl Fn(Cause) -> Ineligible {
    move |cause| Ineligible::new(reason, cause)
}
