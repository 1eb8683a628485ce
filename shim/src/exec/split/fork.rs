//! Takes a launch from the program's stream to the peers, and joins it back.
//!
//! ```text
//! program's stream   forked ─┬─ mirrors, own subgrids ───────────────┬─ check the flags, joined
//! each branch                └─ mirrors, subgrids, set a flag, done ─┘
//! ```

use warpshim_common::WholeReason::{self, Invalid};
use warpshim_common::debug;
use warpshim_ptx::CompletionFlags;

use super::cut::{HOME, Subgrid};
use super::launch::SplitLaunch;
use super::loaded::LoadedPiece;
use crate::driver::{self, Event, Graph, RawContext, RawStream, SUCCESS, Status};
use crate::state::{PeerResource, StreamId};

pub const FLAGS_BYTES: usize = CompletionFlags::MAX_GPUS as usize * size_of::<u32>();

/// A fork serves one of the program's streams at a time, so that none waits for another because of it.
pub struct Fork {
    pub user: StreamId,
    /// Launches of graphs that are on their way into the user's stream.
    pub graphs_on_way: u32,
    forked: Event,
    pub joined: Event,
    /// One for each member after the home.
    branches: Vec<Branch>,
    flags: CompletionFlags,
}

struct Branch {
    context: RawContext,
    stream: RawStream,
    done: Event,
}

impl Fork {
    /// The first context is current. `address` is that of the completion flags.
    pub fn new(user: StreamId, contexts: &[RawContext], address: u64) -> driver::Result<Self> {
        let branch = |&context: &RawContext| {
            context.while_current(|| {
                Ok(Branch { context, stream: RawStream::non_blocking(0)?, done: Event::untimed()? })
            })?
        };
        Ok(Self {
            user,
            graphs_on_way: 0,
            forked: Event::untimed()?,
            joined: Event::untimed()?,
            branches: contexts[1..].iter().map(branch).collect::<Result<_, _>>()?,
            flags: CompletionFlags { address, expected: 0, serial: 0 },
        })
    }

    /// Whether its last launch has been joined, or has met a fault.
    pub fn is_idle(&self) -> bool {
        self.graphs_on_way == 0 && self.joined.has_passed() != Ok(false)
    }

    /// The branches' streams and events, each with its context.
    pub fn branch_resources(&self) -> impl Iterator<Item = (RawContext, PeerResource)> {
        self.branches.iter().flat_map(|&Branch { context, stream, done }| {
            [(context, PeerResource::Event(done)), (context, PeerResource::Stream(stream))]
        })
    }

    pub fn run(
        &mut self,
        launch: &SplitLaunch,
        loaded: &LoadedPiece,
    ) -> Result<Status, WholeReason> {
        let stream = self.user.handle;
        // The handle may have been another stream's at the last launch.
        stream.wait_for(self.joined).or(Err(Invalid))?;
        self.flags.serial = self.flags.serial.wrapping_add(1);
        let mut left: Vec<_> = launch.subgrids.iter().collect();
        let spread = self.spread(stream, self.flags, launch, loaded, &mut left);
        match spread.and(self.joined.record(stream)) {
            Ok(()) => Ok(SUCCESS),
            Err(_) if left.len() == launch.subgrids.len() => Err(Invalid),
            Err(cause) => Ok(cause.status),
        }
    }

    /// The launch as a graph, with completion flags of its own at `address`. The fork is idle.
    pub fn capture(
        &self,
        launch: &SplitLaunch,
        loaded: &LoadedPiece,
        address: u64,
    ) -> driver::Result<Graph> {
        Graph::capture(|stream| {
            // SAFETY: the flags are the graph's alone. Each replay has the same serial, so it clears them.
            unsafe { stream.fill(address, 0, size_of::<u32>() as u64, FLAGS_BYTES) }?;
            let flags = CompletionFlags { address, expected: 0, serial: 1 };
            self.spread(stream, flags, launch, loaded, &mut launch.subgrids.iter().collect())
        })
    }

    /// Takes each subgrid that it queues out of `left`. What a peer cannot take is left for the home.
    fn spread(
        &self,
        stream: RawStream,
        flags: CompletionFlags,
        launch: &SplitLaunch,
        loaded: &LoadedPiece,
        left: &mut Vec<&Subgrid>,
    ) -> driver::Result<()> {
        self.forked.record(stream)?;
        let mut expected = 0;
        for (member, branch) in (HOME + 1..).zip(&self.branches) {
            let (before, bit) = (left.len(), 1 << member);
            if left.iter().any(|subgrid| subgrid.member == member) {
                let flags = CompletionFlags { expected: bit, ..flags };
                let queue = || branch.queue(self.forked, launch, loaded, member, left, flags);
                if let Ok(Err(cause)) | Err(cause) = branch.context.while_current(queue) {
                    debug!(
                        "GPU {} did not take its subgrid: {cause}",
                        launch.splitter.gpus[member].0
                    );
                }
            }
            expected |= if left.len() < before { bit } else { 0 };
        }
        let at_home = queue_subgrids(launch, loaded, HOME, stream, left, |_| true);
        at_home.and(self.join(stream, CompletionFlags { expected, ..flags }, loaded))
    }

    fn join(
        &self,
        stream: RawStream,
        flags: CompletionFlags,
        loaded: &LoadedPiece,
    ) -> driver::Result<()> {
        for (member, branch) in (HOME + 1..).zip(&self.branches) {
            if flags.expected & 1 << member != 0 {
                stream.wait_for(branch.done)?;
            }
        }
        loaded.instances[HOME].launch_flag_kernel(flags, stream)
    }
}

impl Branch {
    fn queue(
        &self,
        forked: Event,
        launch: &SplitLaunch,
        loaded: &LoadedPiece,
        member: usize,
        left: &mut Vec<&Subgrid>,
        flags: CompletionFlags,
    ) -> driver::Result<()> {
        self.stream.wait_for(forked)?;
        let is_own = |subgrid: &Subgrid| subgrid.member == member;
        // If one subgrid fails, those before it must still be joined.
        let queued = queue_subgrids(launch, loaded, member, self.stream, left, is_own);
        let flagged = loaded.instances[member].launch_flag_kernel(flags, self.stream);
        self.done.record(self.stream).and(flagged).and(queued)
    }
}

/// Fills the member's mirrors and launches the wanted subgrids, taking each out of `left`.
fn queue_subgrids(
    launch: &SplitLaunch,
    loaded: &LoadedPiece,
    member: usize,
    stream: RawStream,
    left: &mut Vec<&Subgrid>,
    is_wanted: impl Fn(&Subgrid) -> bool,
) -> driver::Result<()> {
    loaded.fill_mirrors(member, stream)?;
    while let Some(index) = left.iter().position(|subgrid| is_wanted(subgrid)) {
        loaded.instances[member].launch(launch, left[index], stream)?;
        left.remove(index);
    }
    Ok(())
}
