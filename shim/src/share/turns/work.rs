//! What a call queues, as far as turns need to know.

use crate::driver::Function;
use crate::state::code::is_nccl_kernel;
use crate::state::process;

#[derive(Clone, Copy)]
pub struct Work {
    /// The same for work that should take about as long.
    pub(super) key: u64,
    pub(super) kind: WorkKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WorkKind {
    Launch,
    Copy,
    BlockingCopy,
    /// NCCL's work, which mostly waits for other ranks. It needs no turn, and is not charged.
    Collective,
    /// The stream waits for an event or a value, which a collective may be holding up.
    Wait,
}

impl Work {
    pub const COLLECTIVE: Self = Self { key: 0, kind: WorkKind::Collective };
    pub const WAIT: Self = Self { key: 0, kind: WorkKind::Wait };

    pub fn kernel(function: Function, blocks: u64) -> Self {
        match process().code.look_up(function) {
            Some(found) if is_nccl_kernel(found.kernel.name.to_bytes()) => Self::COLLECTIVE,
            _ => Self::launch(function.0, blocks),
        }
    }

    /// A kernel or a graph. `size` only tells launches of one handle apart.
    pub fn launch(handle: usize, size: u64) -> Self {
        Self::new(WorkKind::Launch, handle as u64, size)
    }

    /// `form` tells calls and directions apart.
    pub fn copy(form: u64, bytes: u64, is_blocking: bool) -> Self {
        Self::new(if is_blocking { WorkKind::BlockingCopy } else { WorkKind::Copy }, form, bytes)
    }

    fn new(kind: WorkKind, name: u64, size: u64) -> Self {
        let magnitude = u64::from(size.leading_zeros());
        Self { key: name ^ magnitude << 56, kind }
    }

    pub(super) fn needs_turn(&self) -> bool {
        !matches!(self.kind, WorkKind::Collective | WorkKind::Wait)
    }

    pub(super) fn is_launch(&self) -> bool {
        self.kind == WorkKind::Launch
    }
}
