//! Collectives in one kernel, among ranks that can write into each other's memory.

mod watch;

use std::sync::Arc;

use warpshim_kernels::collective::{DirectExchange, DirectPart, DirectTeam};
use warpshim_plan::{Collective, GRANULE, NodeExchange};

pub use watch::PeerWatch;

use super::call::CollectiveRequest;
use super::device::CollectiveKernels;
use super::runner::Arithmetic;
use crate::dispatch::before_queueing;
use crate::driver::nccl::Buffers;
use crate::driver::{MappedBlock, RawStream, Result};
use crate::state::Ending;
use crate::tuning::collective::ONE_CROSSING_BYTES;

/// One rank's way to the other members of its team.
pub struct DirectLinks {
    pub team: DirectTeam,
    pub watch: PeerWatch,
    pub kernels: Arc<CollectiveKernels>,
    /// A mapping keeps a peer's inbox, so a kernel may write there whatever has become of the peer.
    pub _inboxes: Vec<MappedBlock>,
}

impl DirectLinks {
    /// For a collective of the whole team.
    pub fn run(
        &self,
        request: CollectiveRequest,
        buffers: Buffers,
        stream: RawStream,
    ) -> Result<()> {
        let (members, own) = (self.team.inboxes.len() as u64, self.team.position as u64);
        let (bytes, arithmetic) = (request.bytes as u64, request.arithmetic);
        let whole = DirectExchange {
            source: buffers.input,
            target: buffers.output,
            arithmetic,
            gathers: false,
        };
        let blocks = |bytes| move |member| DirectPart { offset: member as u64 * bytes, bytes };
        match request.collective {
            Collective::Allgather => {
                let source = buffers.input.wrapping_sub(own * bytes);
                self.launch(
                    DirectExchange { source, gathers: true, ..whole },
                    blocks(bytes),
                    stream,
                )
            }
            Collective::ReduceScatter => {
                let target = buffers.output.wrapping_sub(own * (bytes / members));
                self.launch(DirectExchange { target, ..whole }, blocks(bytes / members), stream)
            }
            Collective::Allreduce if bytes.saturating_mul(members - 2) <= ONE_CROSSING_BYTES => {
                self.launch(whole, |_| DirectPart { offset: 0, bytes }, stream)
            }
            Collective::Allreduce => {
                let share = bytes.div_ceil(members).next_multiple_of(GRANULE as u64);
                let part = |member| {
                    let offset = member as u64 * share;
                    DirectPart { offset, bytes: bytes.saturating_sub(offset).min(share) }
                };
                self.launch(DirectExchange { gathers: true, ..whole }, part, stream)
            }
        }
    }

    /// For a round of a schedule. `buffers` are the addresses of the exchange's source and target.
    pub fn exchange(
        &self,
        exchange: &NodeExchange,
        [source, target]: [u64; 2],
        arithmetic: Option<Arithmetic>,
        stream: RawStream,
    ) -> Result<()> {
        let part = |member: usize| {
            let range = &exchange.parts[member];
            DirectPart { offset: range.start as u64, bytes: range.len() as u64 }
        };
        let (arithmetic, gathers) = (arithmetic.filter(|_| exchange.reduces), !exchange.reduces);
        self.launch(DirectExchange { source, target, arithmetic, gathers }, part, stream)
    }

    fn launch(
        &self,
        exchange: DirectExchange,
        part: impl Fn(usize) -> DirectPart,
        stream: RawStream,
    ) -> Result<()> {
        let launch = self.team.launch(exchange, part);
        before_queueing(Some(stream), Ending::MayWait { blocks: launch.blocks });
        self.kernels.launch(launch, stream)
    }
}
