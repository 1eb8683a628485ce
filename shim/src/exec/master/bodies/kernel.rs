//! One kernel in one context, on its way from first launch to the master or to a refusal.

use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, fence};

use cudarc::driver::sys::CUfunction_attribute::*;
use once_cell::sync::OnceCell;
use serde::{Deserialize, Serialize};
use warpshim_common::{NativeReason, info};
use warpshim_kernels::{MASTER_REGISTERS, Timings};
use warpshim_ptx::{Body, Ineligible, Progress};

use crate::cache::Key;
use crate::driver;
use crate::exec::master::policy::spread::Reports;
use crate::state::code::{Kernel, KernelHandle};
use crate::state::pinned::Pinned;

pub struct Candidate {
    pub handle: KernelHandle,
    /// While it is not resident, up to two.
    launches: AtomicU32,
    name_key: Option<Key>,
    pub(super) was_requested: AtomicBool,
    verdict: OnceCell<Result<Resident, NativeReason>>,
    progress: OnceCell<Progress>,
    was_progress_asked_for: AtomicBool,
}

/// What the cache knows a kernel by. Both include the GPU's model and the driver.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KernelKeys {
    /// See [`Candidate::name_key`].
    pub name: Key,
    /// Covers all that its body is made from.
    pub contents: Key,
}

/// A kernel that the loaded master holds.
pub struct Resident {
    pub body: Arc<Body>,
    /// The body's index in this and every later master of the context.
    pub slot: u16,
    pub timings: Pinned<Timings>,
    /// Where the body's variables are in the program's own module.
    pub variables: Vec<u64>,
    pub max_threads: u32,
    pub max_dynamic_shared_bytes: u32,
    /// It gives up neither registers nor the constant cache by being a body.
    pub runs_at_full_speed: bool,
}

impl Resident {
    pub fn reports(&self) -> Reports {
        let Timings { asked, slow, overlong } = &*self.timings;
        Reports {
            asked: asked.load(Relaxed).into(),
            slow: [slow, overlong].map(|it| it.load(Relaxed).into()),
        }
    }
}

impl Candidate {
    pub fn new(handle: KernelHandle, compiler: Option<Key>) -> Self {
        let Kernel { code, name, .. } = &*handle.kernel;
        Self {
            name_key: compiler.map(|it| it.with(name.to_bytes()).with_value(&code.image.bytes())),
            was_requested: false.into(),
            handle,
            launches: 0.into(),
            verdict: OnceCell::new(),
            progress: OnceCell::new(),
            was_progress_asked_for: false.into(),
        }
    }

    /// A hash of the kernel's name, its image's size, the GPU's model and the driver. Two kernels may share
    /// one, so only what cannot change a result may be kept under it. `None` if the cache is off.
    pub fn name_key(&self) -> Option<Key> {
        self.name_key
    }

    /// The first call for an image hashes all of it.
    pub(super) fn keys(&self, architecture: u32) -> Option<KernelKeys> {
        let name = self.name_key?;
        let image = self.handle.kernel.code.image.key(architecture)?;
        // An unload is marked before the image can go, so this must be read after the image was.
        fence(SeqCst);
        (!self.is_unloaded()).then(|| KernelKeys { name, contents: name.with_value(&image) })
    }

    /// It has a body, though perhaps not in a loaded master yet.
    pub(super) fn note_body(&self) {
        let _ = self.progress.set(Progress::EndsByItself);
    }

    /// Gives the count before.
    pub fn count_launches(&self, launches: u32) -> u32 {
        let add = |before: u32| (before < 2).then(|| before + launches.min(2));
        self.launches.fetch_update(Relaxed, Relaxed, add).unwrap_or(2)
    }

    #[inline]
    pub fn is_unloaded(&self) -> bool {
        self.handle.kernel.code.is_unloaded()
    }

    /// `None` until the kernel is resident, or [`Self::read_progress`] has run.
    pub fn progress(&self) -> Option<Progress> {
        match self.verdict() {
            // An attribute may have made its blocks into clusters.
            _ if !self.handle.kernel.permits(0) => Some(Progress::Unknown),
            Some(Ok(_)) => Some(Progress::EndsByItself),
            _ => self.progress.get().copied(),
        }
    }

    /// Returns true once, if the answer is not known by then.
    pub fn ask_for_progress(&self) -> bool {
        self.progress().is_none() && !self.was_progress_asked_for.swap(true, Relaxed)
    }

    pub(super) fn was_progress_asked_for(&self) -> bool {
        self.was_progress_asked_for.load(Relaxed)
    }

    pub fn read_progress(&self, architecture: u32) {
        if self.progress().is_none() {
            let Kernel { code, name, .. } = &*self.handle.kernel;
            let module = code.image.module_of(name, architecture);
            let progress = module.map(|it| warpshim_ptx::progress(&it.0, &name.to_string_lossy()));
            let _ = self.progress.set(progress.unwrap_or(Progress::Unknown));
        }
    }

    /// `None` until the kernel is resident or refused.
    #[inline]
    pub fn verdict(&self) -> Option<Result<&Resident, NativeReason>> {
        self.verdict.get().map(|verdict| verdict.as_ref().map_err(|reason| *reason))
    }

    pub fn refuse(&self, why: &Ineligible) {
        info!("{:?} stays native: {why}", self.handle.kernel.name);
        let _ = self.verdict.set(Err(why.reason));
    }

    /// Lets launches of the kernel become tasks. Its module may be loaded lazily by this, so the
    /// context must be idle, or the caller be in a launch of the kernel, which would load it too.
    pub fn admit(&self, body: Arc<Body>, slot: u16, timings: Pinned<Timings>) {
        // An unloaded kernel may have had the slot.
        [&timings.asked, &timings.slow, &timings.overlong]
            .iter()
            .for_each(|it| it.store(0, Relaxed));
        match self.ask_driver(body, slot, timings) {
            Ok(resident) => {
                info!("{:?} can be resident", self.handle.kernel.name);
                let _ = self.verdict.set(Ok(resident));
            }
            Err(why) => self.refuse(&why),
        }
    }

    fn ask_driver(
        &self,
        body: Arc<Body>,
        slot: u16,
        timings: Pinned<Timings>,
    ) -> Result<Resident, Ineligible> {
        let invalid = |cause: driver::Error| Ineligible::new(NativeReason::Invalid, cause);
        let function = self.handle.function().map_err(invalid)?;
        let attribute = |attribute| function.attribute(attribute).map_err(invalid);
        let address = |name: &String| {
            let name = CString::new(name.as_str()).unwrap_or_default();
            let address = function.module().and_then(|module| module.variable_address(&name));
            address.map_err(|cause| Ineligible::new(NativeReason::Variable, cause))
        };
        Ok(Resident {
            slot,
            timings,
            variables: body.variables.iter().map(address).collect::<Result<_, _>>()?,
            max_threads: attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?
                .min(body.max_threads.unwrap_or(u32::MAX)),
            max_dynamic_shared_bytes: attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)?,
            runs_at_full_speed: attribute(CU_FUNC_ATTRIBUTE_NUM_REGS)? <= MASTER_REGISTERS
                && body.variables.is_empty(),
            body,
        })
    }
}
