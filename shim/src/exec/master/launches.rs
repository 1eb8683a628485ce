//! From a launch to a task.

use std::sync::Arc;

use warpshim_common::NativeReason::{self, *};
use warpshim_common::timeline::TraceName;
use warpshim_kernels::TaskHeader;

use super::admission::{self, Shape};
use super::bodies::kernel::{Candidate, Resident};
use super::kernel_cache::{CachedKernel, Template};
use super::lanes::backlog;
use super::policy::spread::{Demand, Plan, Spread};
use super::policy::workers::{cluster_blocks, width_for};
use super::task::Task;
use super::{Master, Submitter};
use crate::driver::{Function, RawContext};
use crate::state::{Arguments, Ending, Launch, Outline, Safepoint, StreamId};

impl Submitter {
    /// Queues the launch as a task, or says why the driver must have it.
    #[inline(never)]
    pub(super) fn launch(&self, launch: &Launch) -> Result<(), NativeReason> {
        let arguments = launch.plain_arguments().ok_or(LaunchAttributes)?;
        match self.thread.sure_refusal(&launch.outline) {
            Some(reason) => Err(reason),
            None => self.try_launch(launch, arguments),
        }
    }

    #[inline(always)]
    fn try_launch(&self, launch: &Launch, arguments: &Arguments) -> Result<(), NativeReason> {
        let (Outline { function, stream, .. }, process) = (launch.outline, self.thread.process);
        if !process.mode.is_master_on() {
            return Err(MasterOff);
        }
        if process.is_capturing() {
            return Err(Capture);
        }
        let context = RawContext::current().ok_or(Invalid)?;
        let stream = StreamId::new(stream, self.thread);
        let mut kernels = self.kernels.try_borrow_mut().map_err(|_| Busy)?;
        let is_interleaving = kernels.note_stream(stream);
        let cached = kernels.get_or_insert(context, function, || self.look_up(function))?;

        let is_repeat = cached.template.as_ref().is_some_and(|it| it.fits(launch))
            && !cached.master.is_unsupported();
        if !(is_repeat && cached.spread.repeat()) {
            self.plan_launch(cached, launch, is_repeat, is_interleaving)?;
        }
        let CachedKernel { master, kernel, spread, template, .. } = cached;
        let (Some(Ok(resident)), Some(template)) = (kernel.verdict(), &*template) else {
            unreachable!("a launch that has been planned is of a resident kernel")
        };
        if resident.body.reads_textures && process.textures.may_change_in_master() {
            spread.withdraw();
            return Err(Texture);
        }
        let values = arguments.for_body(&resident.body);
        let Some(values) = values.filter(|_| kernel.handle.kernel.permits(launch.shared_bytes))
        else {
            spread.withdraw();
            return Err(Invalid);
        };
        if !self.place_at_once(master, stream, template, resident, values) {
            let task = Task::launch(template.header, template.weight, resident, values);
            self.place(master, stream, &task, template.may_share)
                .inspect_err(|_| spread.withdraw())?;
        }
        master.trace.queued(&master.context, stream, || {
            TraceName::Kernel(kernel.handle.kernel.name.clone())
        });
        Ok(())
    }

    /// Makes the kernel's template that of this launch. `is_repeat` says that it has the same shape.
    #[inline(never)]
    fn plan_launch(
        &self,
        cached: &mut CachedKernel,
        launch: &Launch,
        is_repeat: bool,
        is_interleaving: bool,
    ) -> Result<(), NativeReason> {
        let CachedKernel { master, kernel, spread, template, .. } = cached;
        let (resident, header) = match (kernel.verdict(), template.take()) {
            (Some(Ok(resident)), Some(last)) if is_repeat => (resident, last.header),
            _ => self.admit(master, kernel, launch)?,
        };
        let is_among_many = is_interleaving || master.open_guests().is_some();
        let demand = Demand {
            threads: header.blocks * header.threads_per_block,
            blocks: header.blocks,
            blocks_at_once: header.blocks_at_once.into(),
            workers: master.gpu.workers,
            launch_nanoseconds: self.thread.process.launch_cost.get().0,
            // A body's barriers cost more than a kernel's, which only many streams' launches outweigh.
            may_run_long: self.is_eager
                || resident.runs_at_full_speed
                    && match is_among_many {
                        true => header.blocks == 1,
                        false => header.blocks <= master.gpu.workers && !resident.body.uses_barrier,
                    },
        };
        let Plan { width, timed } = spread.plan(|| resident.reports(), demand)?;
        let width = width_for(&header, width, spread.nanoseconds(), cluster_blocks(&master.gpu));
        *template = Some(Template {
            shared_bytes: launch.shared_bytes,
            header: TaskHeader { width, timed, ..header },
            weight: backlog::weight(resident.body.may_take_long, spread.nanoseconds()),
            may_share: self.is_eager
                || header.blocks == 1
                || spread.is_brief(demand.launch_nanoseconds),
        });
        Ok(())
    }

    /// What is known of a launch that goes to the driver, by way of `safepoint`.
    #[inline]
    pub fn ending_of(&self, safepoint: Safepoint, launch: &Launch) -> Ending {
        let Outline { function, grid, stream, .. } = launch.outline;
        if launch.plain_arguments().is_some() && self.thread.is_known_to_end(function) {
            return Ending::ByItself;
        }
        // Nothing more can be learned about a noted stream until it has been seen idle.
        if launch.plain_arguments().is_none() || safepoint.has_noted(self.thread, stream) {
            return Ending::UNKNOWN;
        }
        let changes = self.thread.process.code.changes();
        let find = if self.is_eager { Master::of } else { Master::existing };
        let progress = self.with_master_from(find, |master| master.progress_of(function)).flatten();
        let ending = progress.map_or(Ending::UNKNOWN, |it| Ending::of_kernel(it, grid));
        if ending == Ending::ByItself {
            self.thread.remember_end(function, changes);
        }
        ending
    }

    #[cold]
    fn look_up(&self, function: Function) -> Result<Box<CachedKernel>, NativeReason> {
        let master = self.with_master_from(Master::of, Arc::clone).ok_or(Invalid)?;
        let kernel = self.candidate_in(&master, function)?;
        let spread = Spread::default();
        Ok(Box::new(CachedKernel { function, master, kernel, spread, template: None }))
    }

    pub(super) fn candidate_in(
        &self,
        master: &Master,
        function: Function,
    ) -> Result<Arc<Candidate>, NativeReason> {
        let changes = self.thread.process.code.changes();
        master.candidate(function).inspect_err(|&reason| {
            if reason == UnknownHandle {
                self.thread.remember_refusal(function, reason, changes);
            }
        })
    }

    fn admit<'a>(
        &self,
        master: &Arc<Master>,
        kernel: &'a Arc<Candidate>,
        launch: &Launch,
    ) -> Result<(&'a Resident, TaskHeader), NativeReason> {
        let (outline, process) = (&launch.outline, self.thread.process);
        let shape = Shape::check(outline.grid, outline.block, process.mode.narrow_threads())?;
        if kernel.verdict().is_none() {
            master.prepare(self.thread, Some(kernel))?;
        }
        let changes = process.code.changes();
        let verdict =
            if master.is_unsupported() { Some(Err(Unsupported)) } else { kernel.verdict() };
        // Tasks that each end in time could together outlast the limit, and no timing rules that out.
        let outlasts = |it: &Resident| master.gpu.limits_kernel_time && it.body.may_take_long;
        let resident = verdict
            .ok_or(Compiling)?
            .and_then(|it| if outlasts(it) { Err(LongKernel) } else { Ok(it) })
            .inspect_err(|&why| self.thread.remember_refusal(outline.function, why, changes))?;
        Ok((resident, admission::admit(resident, shape, launch.shared_bytes)?))
    }
}
