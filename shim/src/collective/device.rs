//! What collectives need once in each context: their kernels, and pinned words for those to look at.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use warpshim_common::SealReason;
use warpshim_kernels::collective::{
    COLLECTIVE_THREADS, COLLECTIVES_PTX, CollectiveLaunch, DirectSignals, entries,
};

use super::collectives;
use crate::driver::{Function, Module, RawStream, Result};
use crate::exec::master::stop_when_idle;
use crate::jit;
use crate::share::{self, turns::Work};
use crate::state::pinned::Pinned;
use crate::state::{Context, Thread};
use crate::sync::{Backoff, Mutex};
use crate::tuning::collective::{LOAD_TIMEOUT, MOST_COMMUNICATORS};

#[derive(Default)]
pub struct ContextsForCollectives {
    /// By the id of their context.
    all: Mutex<BTreeMap<u64, Arc<CollectiveKernels>>>,
    idle_backoff: Mutex<Backoff>,
}

#[derive(Default)]
pub struct CollectiveKernels {
    functions: Vec<Function>,
    unused_signals: Mutex<Vec<Pinned<DirectSignals>>>,
}

/// A communicator's signals, which go to another once this is dropped. No kernel may be using them then.
pub struct LentSignals(Pinned<DirectSignals>, Arc<CollectiveKernels>);

impl CollectiveKernels {
    /// `context` is current. Loading and pinning may wait for work that is waiting for this very call, so they
    /// happen only while the context is stopped and idle. The error says why there are no kernels.
    pub fn of(context: &Arc<Context>) -> std::result::Result<Arc<Self>, String> {
        let (known, id) =
            (&collectives().contexts, context.handle.id().map_err(|it| it.to_string())?);
        if let Some(kernels) = known.all.lock().get(&id) {
            return Ok(kernels.clone());
        }
        let cubin = jit::assemble(context, COLLECTIVES_PTX, None)?;
        let stop = |timeout| {
            stop_when_idle(Thread::current(), context.safepoint, SealReason::Module, timeout)
        };
        let stopped = Backoff::within(&known.idle_backoff, LOAD_TIMEOUT, stop);
        let loaded = stopped
            .ok_or("its GPU was never idle with no capture open, which loading kernels needs")?;
        let kernels =
            loaded.and_then(|_stopped| Self::load(context, &cubin)).map_err(|it| it.to_string())?;
        Ok(known.all.lock().entry(id).or_insert(kernels.into()).clone())
    }

    fn load(context: &Arc<Context>, cubin: &[u8]) -> Result<Self> {
        let module = Module::load(cubin)?;
        let functions =
            entries().map(|name| module.loaded_function(name)).collect::<Result<_>>()?;
        Ok(Self {
            functions,
            unused_signals: Mutex::new(Pinned::array(context, MOST_COMMUNICATORS)?),
        })
    }

    pub fn lend_signals(self: &Arc<Self>) -> Option<LentSignals> {
        let signals = self.unused_signals.lock().pop()?;
        [&signals.gone, &signals.has_failed].into_iter().for_each(|it| it.store(0, SeqCst));
        Some(LentSignals(signals, self.clone()))
    }

    pub fn launch<Parameter>(
        &self,
        launch: CollectiveLaunch<Parameter>,
        stream: RawStream,
    ) -> Result<()> {
        let shape = [launch.blocks, COLLECTIVE_THREADS, 0];
        let function = self.functions[launch.entry];
        let work = || Work::launch(function.0, launch.blocks.into());
        // SAFETY: a `CollectiveLaunch` comes with the parameter that its entry takes.
        share::in_turn(stream, work, || unsafe { function.launch(shape, stream, launch.parameter) })
    }
}

impl Deref for LentSignals {
    type Target = Pinned<DirectSignals>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Drop for LentSignals {
    fn drop(&mut self) {
        self.1.unused_signals.lock().push(self.0.clone());
    }
}
