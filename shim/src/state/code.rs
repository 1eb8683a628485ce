//! From the handle in a launch to the kernel's name and the image that it came in.
//!
//! A library serves every context, so the process owns all code, and each handle says whose it is.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use cudarc::driver::sys::CUfunction_attribute::*;

use super::image::KeptImage;
use super::{Context, Thread, process};
use crate::driver::{self, CodeLibrary, Function, Module, RawContext};
use crate::sync::Mutex;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Container {
    Module(Module),
    Library(CodeLibrary),
}

pub struct Code {
    pub image: KeptImage,
    is_unloaded: AtomicBool,
}

impl Code {
    /// The program itself orders an unload before its next use of the same handle.
    #[inline]
    pub fn is_unloaded(&self) -> bool {
        self.is_unloaded.load(Relaxed)
    }
}

/// A kernel in an image. Its `CUkernel` and each of its `CUfunction`s lead here.
pub struct Kernel {
    pub code: Arc<Code>,
    pub name: Arc<CStr>,
    lowest_shared_limit: AtomicU32,
    has_launch_rules: AtomicBool,
}

impl Kernel {
    /// Whether nothing that the program ever set on the kernel could make the driver refuse a plain
    /// launch with this much dynamic shared memory.
    #[inline]
    pub fn permits(&self, shared_bytes: u32) -> bool {
        shared_bytes <= self.lowest_shared_limit.load(Relaxed)
            && !self.has_launch_rules.load(Relaxed)
    }
}

/// A handle that a launch may name, and what it leads to.
#[derive(Clone)]
pub struct KernelHandle {
    pub kernel: Arc<Kernel>,
    handle: Function,
    /// `None` for a `CUkernel`, which serves every context.
    context: Option<RawContext>,
}

impl KernelHandle {
    pub fn serves(&self, context: &Context) -> bool {
        self.context.is_none_or(|own| own == context.handle)
    }

    /// The same for all of a kernel's handles, for as long as any of these lives.
    pub fn key(&self) -> usize {
        Arc::as_ptr(&self.kernel).addr()
    }

    /// The kernel's function in the current context. Asking may load its module, so that must be idle.
    pub fn function(&self) -> driver::Result<Function> {
        if self.context.is_some() { Ok(self.handle) } else { self.handle.in_current_context() }
    }
}

#[derive(Default)]
pub struct LoadedCode {
    tables: Mutex<CodeTables>,
    /// How often a handle has changed its meaning. It pairs with the emptying of threads' caches.
    changes: AtomicU64,
    /// How many images have ever been unloaded. It guards no data.
    unloads: AtomicUsize,
    /// Counts the calls that unload anything or end a context, after which a handle may come again. The
    /// program itself orders one before such a handle's use.
    removals: AtomicU64,
}

#[derive(Default)]
struct CodeTables {
    /// Each with its context, unless it is a library.
    containers: BTreeMap<Container, (Arc<Code>, Option<RawContext>)>,
    functions: BTreeMap<Function, KernelHandle>,
    /// By the address of the `Code`, so that an unload costs the same however much else is loaded.
    handles: BTreeMap<usize, CodeHandles>,
}

/// All that leads to one `Code`. A handle here may since have been given to another.
#[derive(Default)]
struct CodeHandles {
    containers: BTreeSet<Container>,
    functions: BTreeSet<Function>,
    kernels: BTreeMap<CString, Arc<Kernel>>,
}

impl CodeTables {
    fn handles_of(&mut self, code: &Arc<Code>) -> &mut CodeHandles {
        self.handles.entry(Arc::as_ptr(code).addr()).or_default()
    }

    fn contain(&mut self, container: Container, code: Arc<Code>, context: Option<RawContext>) {
        self.handles_of(&code).containers.insert(container);
        self.containers.insert(container, (code, context));
    }

    fn bind(&mut self, new: KernelHandle) {
        self.handles_of(&new.kernel.code).functions.insert(new.handle);
        let (function, key) = (new.handle, new.key());
        if self.functions.insert(function, new).is_none_or(|old| old.key() != key) {
            announce_change(function);
        }
    }

    fn unload(&mut self, code: &Arc<Code>) {
        code.is_unloaded.store(true, Relaxed);
        let handles = self.handles.remove(&Arc::as_ptr(code).addr()).unwrap_or_default();
        for container in handles.containers {
            remove_if(&mut self.containers, container, |(code, _)| code.is_unloaded());
        }
        for function in handles.functions {
            remove_if(&mut self.functions, function, |it| it.kernel.code.is_unloaded());
            announce_change(function);
        }
        process().code.unloads.fetch_add(1, Relaxed);
    }
}

/// Threads keep what they know of every other handle.
fn announce_change(function: Function) {
    process().code.changes.fetch_add(1, SeqCst);
    process().threads.all().for_each(|record| record.forget_kernel(function));
}

fn remove_if<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, condition: impl FnOnce(&V) -> bool) {
    if map.get(&key).is_some_and(condition) {
        map.remove(&key);
    }
}

impl LoadedCode {
    pub fn changes(&self) -> u64 {
        self.changes.load(SeqCst)
    }

    pub fn unloads(&self) -> usize {
        self.unloads.load(Relaxed)
    }

    pub fn removals(&self) -> u64 {
        self.removals.load(Relaxed)
    }

    pub fn look_up(&self, function: Function) -> Option<KernelHandle> {
        self.tables.lock().functions.get(&function).cloned()
    }

    /// The `CUkernel`s that an unknown function may have come from.
    pub fn kernels_named_like(&self, function: Function) -> Vec<Function> {
        let (name, tables) = (function.name().unwrap_or_default(), self.tables.lock());
        let is_alike = |it: &&KernelHandle| it.context.is_none() && *it.kernel.name == *name;
        tables.functions.values().filter(is_alike).map(|it| it.handle).collect()
    }

    /// The `CUfunction` in the current context, for either kind of handle that has been launched there.
    pub fn function_behind(&self, handle: Function) -> driver::Result<Function> {
        match self.look_up(handle) {
            Some(known) => known.function(),
            None => handle.module().map(|_| handle).or_else(|_| handle.in_current_context()),
        }
    }

    pub fn add(&self, container: Container, image: KeptImage) {
        let is_module = matches!(container, Container::Module(_));
        let context = is_module.then(|| current_context().unwrap_or(RawContext::NONE));
        let code = Code { image, is_unloaded: false.into() };
        self.tables.lock().contain(container, Arc::new(code), context);
    }

    /// Before the unload, since the image may go with it.
    pub fn remove(&self, container: Container) {
        self.removals.fetch_add(1, Relaxed);
        let mut tables = self.tables.lock();
        if let Some((code, _)) = tables.containers.get(&container).cloned() {
            tables.unload(&code);
        }
    }

    pub(super) fn context_ended(&self, context: &Context) {
        self.removals.fetch_add(1, Relaxed);
        let (mut tables, ended) = (self.tables.lock(), Some(context.handle));
        let CodeTables { containers, functions, handles } = &mut *tables;
        let mut modules = Vec::from_iter(containers.values().filter(|it| it.1 == ended).cloned());
        containers.retain(|_, (_, owner)| *owner != ended);
        functions
            .values()
            .filter(|it| it.context == ended)
            .for_each(|it| announce_change(it.handle));
        functions.retain(|_, function| function.context != ended);
        for held in handles.values_mut() {
            held.containers.retain(|container| containers.contains_key(container));
            held.functions.retain(|function| functions.contains_key(function));
        }
        // A library outlives its modules.
        let is_library = |container: &Container| matches!(container, Container::Library(_));
        modules.retain(|(code, _)| !tables.handles_of(code).containers.iter().any(is_library));
        modules.iter().for_each(|(code, _)| tables.unload(code));
    }

    /// The program looked `name` up in a module or library.
    pub fn found(&self, handle: Function, container: Container, name: &CStr) {
        let mut tables = self.tables.lock();
        let Some((code, context)) = tables.containers.get(&container).cloned() else { return };
        let kernel = tables.handles_of(&code).kernels.entry(name.into()).or_insert_with(|| {
            Arc::new(Kernel {
                code,
                name: name.into(),
                lowest_shared_limit: u32::MAX.into(),
                has_launch_rules: false.into(),
            })
        });
        let kernel = kernel.clone();
        tables.bind(KernelHandle { kernel, handle, context });
    }

    /// The program asked for a library's module in the current context.
    pub fn module_of(&self, module: Module, library: CodeLibrary) {
        let Some(context) = current_context() else { return };
        let mut tables = self.tables.lock();
        if let Some((code, _)) = tables.containers.get(&Container::Library(library)).cloned() {
            tables.contain(Container::Module(module), code, Some(context));
        }
    }

    /// The program asked for a `CUkernel`'s function in the current context.
    pub fn function_of(&self, handle: Function, kernel: Function) {
        if let (context @ Some(_), Some(found)) = (current_context(), self.look_up(kernel)) {
            self.tables.lock().bind(KernelHandle { handle, context, ..found });
        }
    }

    pub fn attribute_set(&self, function: Function, attribute: u32, value: i32) {
        let Some(KernelHandle { kernel, .. }) = self.look_up(function) else { return };
        if attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as u32 {
            kernel.lowest_shared_limit.fetch_min(value.try_into().unwrap_or(0), Relaxed);
        } else if attribute != CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT as u32
            && !kernel.has_launch_rules.swap(true, Relaxed)
        {
            let mut tables = self.tables.lock();
            tables.handles_of(&kernel.code).functions.iter().copied().for_each(announce_change);
        }
    }
}

fn current_context() -> Option<RawContext> {
    Thread::current().with_context(|context| context.handle)
}

/// NCCL's kernels are known by name, since it may be linked statically or launch from a thread of its own.
pub fn is_nccl_kernel(symbol: &[u8]) -> bool {
    let unmangled = symbol.strip_prefix(b"_Z").unwrap_or(symbol);
    let name = &unmangled[unmangled.iter().take_while(|it| it.is_ascii_digit()).count()..];
    name.starts_with(b"nccl") && name.windows(6).any(|word| word == b"Kernel")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nccls_kernels_are_known_by_name_in_old_releases_and_new() {
        for (symbol, is_nccls) in [
            (
                "_Z40ncclDevKernel_AllReduce_Sum_f32_RING_LL24ncclDevKernelArgsStorageILm4096EE",
                true,
            ),
            ("_Z42ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_tP11ncclDevCommmP8ncclWork", true),
            ("ncclSymkDevKernel_AllGather_LL", true),
            ("_Z10packKernelP8ncclComm", false),
            ("nccl_test_fill", false),
            ("_Z", false),
        ] {
            assert_eq!(is_nccl_kernel(symbol.as_bytes()), is_nccls, "{symbol}");
        }
    }
}
