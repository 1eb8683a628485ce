//! All that splitting keeps for one of the program's contexts.

use std::collections::BTreeMap;
use std::sync::Arc;

use warpshim_common::WholeReason::{self, *};
use warpshim_common::{info, warn};
use warpshim_ptx::{CompletionFlags, TargetGpu};

use super::fork::{FLAGS_BYTES, Fork};
use super::graph::SplitNode;
use super::kernel::SplitKernel;
use super::launch::SplitLaunch;
use super::loaded::LoadedPiece;
use super::{forced_pieces, pointers};
use crate::driver::{self, Device, Module, RawContext, Status};
use crate::exec::graphs::OwnGraph;
use crate::jit;
use crate::state::code::KernelHandle;
use crate::state::{Context, PeerResource, StreamId, Table, new_table};
use crate::sync::{Mutex, rank};
use crate::tuning::split::MOST_FORKS;

pub struct Splitter {
    pub home: Arc<Context>,
    /// Each member's GPU, with the home first.
    pub gpus: Vec<Device>,
    pub target: TargetGpu,
    /// By [`KernelHandle::key`].
    kernels: Table<usize, Arc<SplitKernel>>,
    /// Held across driver calls, while the process is stopped.
    resources: Mutex<SplitResources, rank::Splitter>,
}

#[derive(Default)]
struct SplitResources {
    /// `None` until the first load.
    members: Option<Result<Members, WholeReason>>,
    /// With the keys of [`Splitter::kernels`].
    pieces: BTreeMap<usize, Result<LoadedPiece, WholeReason>>,
}

struct Members {
    /// Each is the home context, or the library's own on a peer.
    contexts: Vec<RawContext>,
    /// The address of each fork's completion flags in turn, in the home's memory.
    flags: u64,
    forks: Vec<Fork>,
    /// The addresses of the completion flags of graphs' nodes, which share them for as long as they live.
    node_flags: Vec<Arc<u64>>,
}

impl Splitter {
    pub(super) fn of(home: &Arc<Context>) -> Result<Arc<Self>, WholeReason> {
        let splitter = home.executor_or_add(|| Self::around(home)).ok_or(Invalid)?;
        Some(splitter).filter(|it| it.gpus.len() > 1).ok_or(NoPeer)
    }

    fn around(home: &Arc<Context>) -> Option<Self> {
        let (device, target) = (home.device, jit::target_of(home.device).ok()?);
        // Another architecture has other machine code, and other approximations.
        let is_alike = |&gpu: &Device| jit::target_of(gpu).is_ok_and(|it| it.sm == target.sm);
        let all = home.process.peers.group(device).iter().copied().filter(is_alike);
        let mut gpus: Vec<_> = all.take(CompletionFlags::MAX_GPUS as usize).collect();
        if let (Some(pieces), 0 | 1) = (forced_pieces(), gpus.len()) {
            gpus = vec![device; pieces];
        }
        let (kernels, resources) = (new_table(), Mutex::default());
        Some(Self { home: home.clone(), gpus, target, kernels, resources })
    }

    pub(super) fn kernel(&self, handle: KernelHandle) -> Arc<SplitKernel> {
        self.kernels
            .entry(handle.key())
            .or_insert_with(|| Arc::new(SplitKernel::new(handle)))
            .clone()
    }

    /// A load that failed counts too.
    pub(super) fn has_loaded(&self, kernel: &SplitKernel) -> bool {
        let SplitResources { members, pieces } = &*self.resources.lock();
        matches!(members, Some(Err(_))) || pieces.contains_key(&kernel.handle.key())
    }

    /// Loads the launch's piece on each member, and unloads those that nothing needs any more. Either may
    /// wait for all that is queued, so the process is stopped and idle.
    pub(super) fn load(&self, launch: &SplitLaunch) -> Result<(), WholeReason> {
        let SplitLaunch { kernel, compiled, .. } = launch;
        if self.has_loaded(kernel) {
            return Ok(());
        }
        let SplitResources { members, pieces } = &mut *self.resources.lock();
        self.home.process.peers.destroy_retired();
        self.kernels.retain(|_, kernel| !kernel.handle.kernel.code.is_unloaded());
        pieces.retain(|key, piece| {
            let is_used = self.kernels.contains_key(key);
            piece.iter().filter(|_| !is_used).for_each(|piece| unload(piece.modules()));
            is_used
        });

        let contexts =
            &members.get_or_insert_with(|| self.connect()).as_ref().map_err(|it| *it)?.contexts;
        let mut modules = Vec::new();
        let piece = LoadedPiece::new(kernel, compiled, contexts, &mut modules);
        match piece {
            Ok(_) => info!("{:?} can be split {} ways", kernel.handle.kernel.name, contexts.len()),
            Err(_) => unload(modules),
        }
        pieces.insert(kernel.handle.key(), piece.map_err(|why| kernel.refuse(&why)));
        Ok(())
    }

    /// Gives each peer a context that can reach the home's memory.
    fn connect(&self) -> Result<Members, WholeReason> {
        let (home, peers) = (&self.home, &self.home.process.peers);
        let context_on = |&gpu: &Device| {
            if gpu == home.device {
                return Ok(home.handle);
            }
            let context = peers.context_on(gpu)?;
            context.while_current(|| home.handle.open_to_current())?.map(|()| context)
        };
        let connect = || -> driver::Result<_> {
            let contexts = self.gpus.iter().map(context_on).collect::<Result<_, _>>()?;
            let flags = driver::allocate_zeroed(MOST_FORKS * FLAGS_BYTES)?;
            Ok(Members { contexts, flags, forks: Vec::new(), node_flags: Vec::new() })
        };
        let members = connect().map_err(|cause| {
            warn!("the peers of GPU {} cannot run its kernels: {cause}", home.device.0);
            NoPeer
        })?;
        let mut all = self.gpus.iter().zip(&members.contexts);
        let is_linked = all.all(|(&gpu, &context)| peers.is_linked(home.device, gpu, context));
        is_linked.then_some(members).ok_or(NoPeer)
    }

    /// Gives the launch's status, or else has queued none of the grid. The process is stopped.
    pub(super) fn run(&self, launch: &SplitLaunch) -> Result<Status, WholeReason> {
        let resources = &mut *self.resources.lock();
        let (members, piece) = resources.admit(self, launch)?;
        let fork = members.fork_for(launch.stream)?;
        members.take_mirrors(piece, fork)?;
        members.forks[fork].run(launch, piece)
    }

    /// The launch as a graph, and what to check when that is launched. The process is stopped and idle.
    pub(super) fn capture(
        &self,
        launch: &SplitLaunch,
    ) -> Result<(OwnGraph, SplitNode), WholeReason> {
        let resources = &mut *self.resources.lock();
        let (members, piece) = resources.admit(self, launch)?;
        let (fork, flags) =
            (members.fork_for(launch.stream)?, members.node_flags().or(Err(Invalid))?);
        let graph = members.forks[fork].capture(launch, piece, *flags).or(Err(Invalid))?;
        Ok((OwnGraph(graph), SplitNode::new(launch, flags)))
    }

    /// Checks a graph's split kernels, and launches it as the stream's fork would launch them. The lock is not
    /// held meanwhile, since the launch may block in a full queue.
    pub(super) fn launch_graph(
        &self,
        nodes: &[SplitNode],
        stream: StreamId,
        launch: impl FnOnce() -> driver::Result<()>,
    ) -> Result<(), WholeReason> {
        let mut resources = self.resources.lock();
        let fork = resources.members()?.fork_for(stream)?;
        for node in nodes {
            let (members, piece) = resources.loaded(&node.kernel)?;
            pointers::check(self, node.pointers.iter().copied(), piece)?;
            members.take_mirrors(piece, fork)?;
        }
        let taken = &mut resources.members()?.forks[fork];
        taken.graphs_on_way += 1;
        let joined = taken.joined;
        drop(resources);

        let launched = stream.handle.wait_for(joined).and_then(|()| launch()).or(Err(Invalid));
        // It fails only once the context has.
        let _ = joined.record(stream.handle);
        self.resources.lock().members()?.forks[fork].graphs_on_way -= 1;
        launched
    }
}

impl SplitResources {
    fn members(&mut self) -> Result<&mut Members, WholeReason> {
        self.members.as_mut().ok_or(Loading)?.as_mut().map_err(|reason| *reason)
    }

    fn loaded(
        &mut self,
        kernel: &SplitKernel,
    ) -> Result<(&mut Members, &mut LoadedPiece), WholeReason> {
        let members = self.members.as_mut().ok_or(Loading)?.as_mut().map_err(|reason| *reason)?;
        let piece = self.pieces.get_mut(&kernel.handle.key()).ok_or(Loading)?;
        let piece = piece.as_mut().map_err(|reason| *reason)?;
        if kernel.handle.kernel.code.is_unloaded() { Err(Invalid) } else { Ok((members, piece)) }
    }

    fn admit(
        &mut self,
        splitter: &Splitter,
        launch: &SplitLaunch,
    ) -> Result<(&mut Members, &mut LoadedPiece), WholeReason> {
        let (members, piece) = self.loaded(&launch.kernel)?;
        piece.admit(&launch.original)?;
        pointers::check(splitter, launch.pointers(), piece)?;
        Ok((members, piece))
    }
}

impl Members {
    /// Two streams may each keep their own part of a variable up to date, and would fill one mirror with each
    /// other's stale parts.
    fn take_mirrors(&self, piece: &mut LoadedPiece, fork: usize) -> Result<(), WholeReason> {
        let is_in_use = |last: usize| last != fork && !self.forks[last].is_idle();
        if !piece.variables.is_empty() && piece.last_fork.is_some_and(is_in_use) {
            return Err(Busy);
        }
        piece.last_fork = Some(fork);
        Ok(())
    }

    /// The process is idle, so no graph that has been destroyed is still running.
    fn node_flags(&mut self) -> driver::Result<Arc<u64>> {
        if let Some(unused) = self.node_flags.iter().find(|it| Arc::strong_count(it) == 1) {
            return Ok(unused.clone());
        }
        let new = Arc::new(driver::allocate_zeroed(FLAGS_BYTES)?);
        self.node_flags.push(new.clone());
        Ok(new)
    }

    fn fork_for(&mut self, stream: StreamId) -> Result<usize, WholeReason> {
        let own = self.forks.iter().position(|fork| fork.user == stream);
        if let Some(index) = own.or_else(|| self.forks.iter().position(Fork::is_idle)) {
            self.forks[index].user = stream;
            return Ok(index);
        }
        let index = Some(self.forks.len()).filter(|&count| count < MOST_FORKS).ok_or(Busy)?;
        let flags = self.flags + (index * FLAGS_BYTES) as u64;
        self.forks.push(Fork::new(stream, &self.contexts, flags).or(Err(Invalid))?);
        Ok(index)
    }
}

fn unload(modules: impl IntoIterator<Item = (RawContext, Module)>) {
    for (context, module) in modules {
        let _ = context.while_current(|| module.unload());
    }
}

/// The home context has ended, and freed all that the splitter had in it. This may run at any later time,
/// so it makes no driver call, and leaves what is on the peers to the owner of their contexts.
impl Drop for Splitter {
    fn drop(&mut self) {
        let SplitResources { members, pieces } = std::mem::take(&mut *self.resources.lock());
        let modules = pieces.values().flatten().flat_map(LoadedPiece::modules);
        let modules = modules.map(|(context, module)| (context, PeerResource::Module(module)));
        let forks =
            members.iter().flatten().flat_map(|it| &it.forks).flat_map(Fork::branch_resources);
        // The home's handle may have been reused since, but was no other member's while the home lived.
        for (context, resource) in modules.chain(forks).filter(|it| it.0 != self.home.handle) {
            self.home.process.peers.retire(context, resource);
        }
    }
}
