//! An operation's permission to go to the GPU. Where the job takes turns, it waits for one, outside the driver.

use super::turns::{self, Admitted, Work};
use crate::driver::{Device, RawStream};
use crate::state::{Flag, Grant, Op, Operand, Source, StreamId, Thread, Transfer};

pub struct TurnGrant<'a> {
    thread: &'a Thread,
    op: &'a Op<'a>,
    /// `None` until it has been acquired in a job that takes turns.
    admitted: Option<Vec<Admitted>>,
}

impl<'a> TurnGrant<'a> {
    #[inline(always)]
    pub fn new(thread: &'a Thread, op: &'a Op) -> Self {
        Self { thread, op, admitted: None }
    }

    /// After the call. `is_task` says that the master took the work.
    #[inline(always)]
    pub fn release(self, is_task: bool) {
        if let Some(admitted) = self.admitted {
            admitted.into_iter().for_each(|it| it.done(is_task));
        }
    }

    #[cold]
    fn wait_for_turns(&mut self, gpus: &[Device]) {
        let Some(work) = work_of(self.op) else { return };
        let admit = |gpu| admit_on(self.thread, gpu, self.op.stream(), work);
        self.admitted = Some(match gpus {
            [] => admit(None).into_iter().collect(),
            _ => gpus.iter().filter_map(|&gpu| admit(Some(gpu))).collect(),
        });
    }
}

impl Grant for TurnGrant<'_> {
    #[inline(always)]
    fn acquire(&mut self, gpus: &[Device]) {
        if self.thread.process.has(Flag::Turns) && self.admitted.is_none() {
            self.wait_for_turns(gpus);
        }
    }
}

/// `None` for what takes no time on the GPU.
pub(super) fn work_of(op: &Op) -> Option<Work> {
    Some(match *op {
        Op::Launch(it) => Work::kernel(it.outline.function, it.outline.blocks().into()),
        Op::Transfer(transfer) => copy_work(transfer),
        Op::Rows { plane: Some(&(row, pitches)), .. } => {
            copy_work(&Transfer { bytes: row.bytes.saturating_mul(pitches.rows as usize), ..row })
        }
        Op::Rows { dimensions, is_blocking, .. } => {
            Work::copy(!(dimensions as u64), 0, is_blocking)
        }
        Op::Graph { graph, .. } => Work::launch(graph.0, 0),
        Op::Wait { .. } => Work::WAIT,
        Op::Record { .. } => return None,
    })
}

fn copy_work(transfer: &Transfer) -> Work {
    let side = |operand| match operand {
        Operand::Host(_) => 1,
        Operand::Device(_) => 2,
        Operand::DeviceOf(..) | Operand::Unified(_) => 3,
    };
    let from = if let Source::Memory(operand) = transfer.from { side(operand) } else { 0 };
    Work::copy(4 * from + side(transfer.to), transfer.bytes as u64, transfer.is_blocking)
}

/// For work that is no [`Op`]: waits for the job's turn on the stream's GPU, if it must take turns.
pub fn admit(stream: RawStream, work: impl FnOnce() -> Work) -> Option<Admitted> {
    let thread = Thread::current();
    thread.process.has(Flag::Turns).then(|| admit_on(thread, None, stream, work()))?
}

/// Makes such a call in the job's turn.
pub fn in_turn<T>(stream: RawStream, work: impl FnOnce() -> Work, call: impl FnOnce() -> T) -> T {
    let admitted = admit(stream, work);
    let result = call();
    admitted.into_iter().for_each(|it| it.done(false));
    result
}

fn admit_on(
    thread: &Thread,
    gpu: Option<Device>,
    stream: RawStream,
    work: Work,
) -> Option<Admitted> {
    // Whatever is queued inside a call of NCCL's is part of a collective.
    let work = if thread.nccl_depth.get() > 0 { Work::COLLECTIVE } else { work };
    turns::admit(thread, work, StreamId::new(stream, thread), gpu)
}
