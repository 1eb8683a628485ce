//! One of the program's calls that move data, and whether we can stand for it.

use warpshim_common::ForwardReason;
use warpshim_kernels::collective::{Element, Operation};
use warpshim_plan::Collective;

use super::runner::Arithmetic;
use crate::driver::nccl::{Buffers, Comm, DataType, NcclFunc, RedOp};
use crate::driver::{RawStream, Result};
use crate::state::Thread;

#[derive(Clone, Copy, Debug)]
pub struct NcclCall {
    pub func: NcclFunc,
    pub buffers: Buffers,
    pub comm: Comm,
    pub stream: RawStream,
}

/// What is needed of a call to replace it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CollectiveRequest {
    pub collective: Collective,
    /// What each rank puts in.
    pub bytes: usize,
    pub arithmetic: Option<Arithmetic>,
}

impl NcclCall {
    pub fn forward(&self) -> Result<()> {
        self.comm.issue(self.func, self.buffers, self.stream)
    }

    pub(super) fn count_forwarded(&self, reason: ForwardReason) {
        if !self.is_point_to_point() {
            Thread::current().counters.forwarded(reason).count();
        }
    }

    fn is_point_to_point(&self) -> bool {
        matches!(self.func, NcclFunc::Send(_) | NcclFunc::Recv(_))
    }

    pub(super) fn is_made_of_sends(&self) -> bool {
        use NcclFunc::*;
        self.is_point_to_point() || matches!(self.func, AlltoAll | Gather(_) | Scatter(_))
    }

    /// Whether NCCL may refuse it at once. Such a call is not deferred, so that NCCL answers it.
    pub(super) fn may_be_invalid(&self, ranks: usize) -> bool {
        use NcclFunc::*;
        let has_no_such_rank = match self.func {
            Broadcast(rank)
            | Gather(rank)
            | Reduce(_, rank)
            | Scatter(rank)
            | Send(rank)
            | Recv(rank) => rank as usize >= ranks,
            AllGather | AllReduce(_) | AlltoAll | ReduceScatter(_) => false,
        };
        let is_no_operation = self.operation().is_some_and(|op| op.0 < 0);
        has_no_such_rank
            || is_no_operation
            || self.bytes().and_then(|it| it.checked_mul(ranks)).is_none()
    }

    pub(super) fn operation(&self) -> Option<RedOp> {
        match self.func {
            NcclFunc::AllReduce(op) | NcclFunc::Reduce(op, _) | NcclFunc::ReduceScatter(op) => {
                Some(op)
            }
            _ => None,
        }
    }

    fn bytes(&self) -> Option<usize> {
        self.buffers.count.checked_mul(self.buffers.kind.bytes()?)
    }

    pub(super) fn request(
        &self,
        ranks: usize,
    ) -> std::result::Result<CollectiveRequest, ForwardReason> {
        let (collective, blocks) = match self.func {
            NcclFunc::AllGather => (Collective::Allgather, 1),
            NcclFunc::AllReduce(_) => (Collective::Allreduce, 1),
            NcclFunc::ReduceScatter(_) => (Collective::ReduceScatter, ranks),
            _ => return Err(ForwardReason::OtherCollective),
        };
        let arithmetic = self.operation().map(|op| {
            let operation = operation_of(op).ok_or(ForwardReason::Operation)?;
            Ok((element_of(self.buffers.kind).ok_or(ForwardReason::DataType)?, operation))
        });
        let arithmetic = arithmetic.transpose()?;
        let bytes = self.bytes().filter(|&bytes| bytes > 0).ok_or(ForwardReason::Empty)?;
        Ok(CollectiveRequest { collective, bytes: blocks * bytes, arithmetic })
    }
}

/// The list is in the order of nccl.h.
fn operation_of(op: RedOp) -> Option<Operation> {
    use Operation::*;
    [Sum, Product, Max, Min, Average].get(op.0 as usize).copied()
}

/// The list is in the order of nccl.h.
fn element_of(kind: DataType) -> Option<Element> {
    use Element::*;
    [I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16].get(kind.0 as usize).copied()
}
