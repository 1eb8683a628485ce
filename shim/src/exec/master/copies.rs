//! From a small copy or fill to a task, under CUDA's rules on when its buffers may be used again.
//!
//! | Copy | Blocking form | Asynchronous form |
//! | --- | --- | --- |
//! | Pageable to device | Waits for the stream, reads the source, waits for the copy | Reads the source |
//! | Device to pageable | Waits for the copy | Waits for the copy |
//! | To or from pinned | Waits for the copy | Returns at once |
//! | On the device, or a fill | Returns at once | Returns at once |

use warpshim_common::NativeReason::{self, *};

use super::lanes::lane::Queued;
use super::lanes::staging::StagedRange;
use super::planes::CopyLayout;
use super::task::Task;
use super::{Master, Submitter};
use crate::driver::{PITCH_ALIGNMENT, SUCCESS};
use crate::state::addresses::{Access, Location, write_pageable};
use crate::state::{Pitches, Source, StreamId, Transfer, WaitKind, WaitTarget};
use crate::tuning::master::MAX_COPY_BYTES;

/// A transfer that can be a task.
struct PlannedCopy<'a> {
    task: Task<'a>,
    waits_before: bool,
    waits_after: bool,
    /// Where a download's bytes go once it has finished.
    pageable_target: Option<u64>,
}

impl Submitter {
    pub(super) fn transfer(&self, transfer: &Transfer) -> Result<(), NativeReason> {
        self.transfer_in(transfer, Pitches::ONE_ROW)
    }

    /// `transfer` is the first row. Where anything fails, the driver makes the copy, or makes it again, and gives its own error.
    #[inline]
    pub(super) fn transfer_in(
        &self,
        transfer: &Transfer,
        pitches: Pitches,
    ) -> Result<(), NativeReason> {
        if !(1..=MAX_COPY_BYTES).contains(&transfer.bytes)
            || !self.thread.process.mode.is_master_on()
        {
            return Err(Wide);
        }
        self.thread.process.mode.withheld().map_or(Ok(()), Err)?;
        let planned = self.plan(transfer, pitches)?;
        let stream = StreamId::new(transfer.stream, self.thread);
        let await_stream = || {
            let real = || stream.handle.synchronize().map_or_else(|it| it.status, |()| SUCCESS);
            let (status, _) = self.wait(WaitTarget::Stream(stream), WaitKind::Wait, real);
            if status == SUCCESS { Ok(()) } else { Err(Faulted) }
        };

        if planned.waits_before {
            await_stream()?;
        }
        let queued = self.with_master(|master| {
            let queued = self.place(master, stream, &planned.task, true);
            queued
                .inspect(|_| master.trace.queued(&master.context, stream, || "copy or fill".into()))
        });
        let Queued(staged) = queued.unwrap_or(Err(Busy))?;
        let download = planned.pageable_target.zip(staged);
        if planned.waits_after {
            await_stream()?;
        }
        let is_written = |(to, mut staged): (u64, StagedRange)| {
            // SAFETY: a download is waited for, so its task has finished.
            write_pageable(to, unsafe { staged.contents() }, pitches.rows, pitches.to)
        };
        download.is_none_or(is_written).then_some(()).ok_or(Invalid)
    }

    /// Checks the transfer as the driver would. What is in doubt is left to the driver.
    #[inline]
    fn plan<'a>(
        &self,
        transfer: &'a Transfer,
        pitches: Pitches,
    ) -> Result<PlannedCopy<'a>, NativeReason> {
        if self.thread.process.is_capturing() {
            return Err(Capture);
        }
        let planned = self.with_master_from(Master::of, |master| {
            let planned = self.plan_in(master, transfer, pitches).ok_or(Invalid)?;
            if master.guests().is_none() {
                master.prepare(self.thread, None)?;
            }
            master.guests().ok_or(Compiling)?;
            if master.is_unsupported() { Err(Unsupported) } else { Ok(planned) }
        });
        planned.unwrap_or(Err(Invalid))
    }

    #[inline]
    fn plan_in<'a>(
        &self,
        master: &Master,
        transfer: &'a Transfer,
        pitches: Pitches,
    ) -> Option<PlannedCopy<'a>> {
        let Transfer { bytes, is_blocking, .. } = *transfer;
        // In a default stream, a copy between devices is also ordered with the other device's work.
        let may_reach_peers = !transfer.stream.is_default();
        let mut pointers = self.thread.addresses.try_borrow_mut().ok()?;
        let [to_span, from_span] = pitches.spans(bytes);
        let mut locate = |memory, span, access| {
            let location = pointers.locate_operand(master.context.handle, memory, span, access);
            location.filter(|it| {
                may_reach_peers || !matches!(it, Location::Device { is_peer: true, .. })
            })
        };

        let plain = |task| PlannedCopy {
            task,
            waits_before: false,
            waits_after: false,
            pageable_target: None,
        };
        let to = locate(transfer.to, to_span, Access::Write)?;
        let from = match transfer.from {
            Source::Memory(from) => locate(from, from_span, Access::Read)?,
            Source::Pattern { word, size } => {
                let Location::Device { address, is_peer: false, .. } = to else { return None };
                return address
                    .is_multiple_of(size)
                    .then(|| plain(Task::fill(address, word, bytes, pitches)));
            }
        };

        use Location::{Device, Pageable, Pinned};
        match (to, from) {
            (Device { address: to, .. }, Device { address: from, .. }) => {
                let is_accepted = || {
                    let alignments = [to, from].map(|it| (it | PITCH_ALIGNMENT).trailing_zeros());
                    let context = master.context.handle;
                    self.is_accepted(CopyLayout { context, pitches, row_bytes: bytes, alignments })
                };
                (pitches.keep_apart(to, from, bytes) && (!pitches.may_be_refused || is_accepted()))
                    .then(|| plain(Task::copy_rows(to, from, bytes, pitches)))
            }
            (Device { address: to, .. }, Pinned(from))
            | (Pinned(to), Device { address: from, .. }) => Some(PlannedCopy {
                waits_after: is_blocking,
                ..plain(Task::copy_rows(to, from, bytes, pitches))
            }),
            (Device { address: to, .. }, Pageable(from)) => {
                (from_span <= MAX_COPY_BYTES).then_some(())?;
                // SAFETY: the range was found readable, and the program lends it for the call.
                let from = unsafe { std::slice::from_raw_parts(from as *const u8, from_span) };
                // CUDA lets it return earlier, but programs count on a small copy having landed.
                Some(PlannedCopy {
                    waits_before: is_blocking,
                    waits_after: is_blocking,
                    ..plain(Task::upload(to, from, bytes, pitches))
                })
            }
            (Pageable(to), Device { address: from, .. }) => Some(PlannedCopy {
                waits_after: true,
                pageable_target: Some(to),
                ..plain(Task::download(from, bytes, pitches))
            }),
            (Pinned(_) | Pageable(_), Pinned(_) | Pageable(_)) => None,
        }
    }
}
