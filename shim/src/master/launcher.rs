//! One thread's way to the master. It caches what the thread has learned, so that a launch takes no
//! lock but its context's, and one that is forwarded takes none.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Instant;

use warpshim_common::NativeReason::{self, *};

use super::admission::{Shape, Task};
use super::kernel::{Kernel, Resident};
use super::launch::Launch;
use super::pacing::Pacing;
use super::screen::{CACHE_LINES, Screen, line_of};
use super::site::Site;
use super::switch;
use super::waiting::{self, Kind, Scope, Synchronized};
use crate::driver::{Context, Function, SUCCESS, Status};
use crate::tracked::streams::StreamId;
use crate::tracked::threads::{self, Thread};
use crate::tracked::{self, captures};

struct Known {
    function: Function,
    generation: u64,
    site: Arc<Site>,
    kernel: Arc<Kernel>,
}

pub struct Launcher {
    pub thread: &'static Thread,
    is_eager: bool,
    pub screen: Screen,
    known: RefCell<[Option<Known>; CACHE_LINES]>,
    /// Where the thread last waited.
    site: RefCell<Option<Arc<Site>>>,
    last_fault_poll: Cell<Option<Instant>>,
}

impl Launcher {
    pub fn new(thread: &'static Thread) -> Self {
        let is_eager = switch::is_eager();
        Self {
            thread,
            is_eager,
            screen: Screen::new(if is_eager { Pacing::eager() } else { Pacing::adaptive() }),
            known: RefCell::new([const { None }; CACHE_LINES]),
            site: RefCell::default(),
            last_fault_poll: Cell::default(),
        }
    }

    /// The thread made a call that ends its run of narrow launches.
    #[inline(always)]
    pub fn break_run(&self) {
        self.screen.pacing.break_run();
    }

    /// Queues the launch as a task, or says why the driver must have it.
    pub fn submit(&self, launch: &Launch) -> Result<(), NativeReason> {
        self.screen.check(&launch.outline)?;
        self.try_submit(launch).inspect_err(|reason| match reason {
            Cold | Compiling => self.screen.pacing.met_unready_kernel(),
            ShortRun => {}
            _ => self.break_run(),
        })
    }

    #[inline]
    fn try_submit(&self, launch: &Launch) -> Result<(), NativeReason> {
        let shape =
            Shape::check(launch.outline.grid, launch.outline.block, switch::narrow_threads())?;
        if captures::is_any_open() {
            return Err(Capture);
        }
        let mut known = self.known.try_borrow_mut().map_err(|_| Busy)?;
        let Known { site, kernel, .. } =
            self.resolve(&mut known[line_of(launch.outline.function.0)], launch.outline.function)?;
        let resident = match kernel.fate() {
            Some(Ok(resident)) if !site.is_unsupported() => resident,
            _ => self.bring_along(site, kernel, launch.outline.function)?,
        };

        let values = launch.arguments.for_body(&resident.body).ok_or(Invalid)?;
        let mut task = Task::admit(resident, shape, launch.shared_bytes, values)?;
        if !kernel.entry.permits(launch.shared_bytes) {
            return Err(Invalid);
        }
        let stream =
            StreamId::new(launch.outline.stream.or_default(launch.per_thread), self.thread);

        let queued = site.with_dispatcher(|dispatcher| {
            dispatcher.plan(&mut task, self.is_eager)?;
            if dispatcher.join(stream, &task) {
                self.screen.pacing.joined();
                return Ok(());
            }
            let may_open = self.is_eager || self.screen.pacing.may_open();
            let opened =
                if may_open { dispatcher.open(self.thread, stream, task) } else { Err(ShortRun) };
            match opened {
                Ok(()) => self.screen.pacing.opened(),
                Err(_) => dispatcher.withdraw_plan(resident.slot),
            }
            opened
        });
        queued.unwrap_or(Err(Busy))
    }

    #[inline]
    fn resolve<'a>(
        &self,
        line: &'a mut Option<Known>,
        function: Function,
    ) -> Result<&'a Known, NativeReason> {
        let (context, generation) = (Context::current().ok_or(Invalid)?, tracked::generation());
        let is_current = |it: &Known| {
            it.function == function && it.generation == generation && it.site.context == context
        };
        if !line.as_ref().is_some_and(is_current) {
            *line = Some(self.look_up(context, function, generation)?);
        }
        line.as_ref().ok_or(Invalid)
    }

    #[cold]
    fn look_up(
        &self,
        context: Context,
        function: Function,
        generation: u64,
    ) -> Result<Known, NativeReason> {
        let site = Site::existing(context).or_else(Site::of_current_context).ok_or(Invalid)?;
        match site.kernel(function) {
            Ok(kernel) => Ok(Known { function, generation, site, kernel }),
            Err(UnknownHandle) => {
                self.screen.refuse(function, generation, UnknownHandle);
                Err(UnknownHandle)
            }
            Err(reason) => Err(reason),
        }
    }

    /// Moves a kernel that is not resident one step towards its fate.
    #[cold]
    fn bring_along<'a>(
        &self,
        site: &Site,
        kernel: &'a Arc<Kernel>,
        function: Function,
    ) -> Result<&'a Resident, NativeReason> {
        let generation = tracked::generation();
        if kernel.fate().is_none() && !site.is_unsupported() {
            if !site.warm(kernel) {
                return Err(Cold);
            }
            if self.is_eager {
                site.compile_orders();
            }
            if kernel.fate().is_none() {
                site.dock.load_soon(site, self.thread);
            }
        }
        let fate = if site.is_unsupported() { Some(Err(Unsupported)) } else { kernel.fate() };
        fate.ok_or(Compiling)?
            .inspect_err(|&reason| self.screen.refuse(function, generation, reason))
    }

    /// Returns whether the wait is over. If not, it is the driver's.
    pub fn wait(&self, scope: Scope) -> bool {
        self.in_current_site(|site| waiting::wait(site, self.thread, scope)) == Some(true)
    }

    /// Returns whether the stream is idle, or `None` if the query is the driver's.
    pub fn query(&self, stream: StreamId) -> Option<bool> {
        self.in_current_site(|site| {
            waiting::query(site, self.thread, stream, &self.last_fault_poll)
        })?
    }

    /// Runs a real wait or query. The thread is inside, and has settled.
    pub fn synchronize(&self, scope: Scope, kind: Kind, real: impl FnOnce() -> Status) -> Status {
        let epoch = switch::is_on().then(threads::epoch_if_alone).flatten();
        let status = real();
        if let (SUCCESS, Some(epoch)) = (status, epoch) {
            let synchronized = Some(Synchronized::new(epoch, scope, kind));
            self.in_current_site(|site| site.with_dispatcher(|it| it.synchronized = synchronized));
        }
        status
    }

    /// After a real wait, when the context is most likely to be idle.
    pub fn load_if_idle(&self) {
        self.in_current_site(|site| site.dock.load_if_idle(site, self.thread));
    }

    fn in_current_site<T>(&self, work: impl FnOnce(&Site) -> T) -> Option<T> {
        let context = switch::is_on().then(Context::current)??;
        let mut site = self.site.try_borrow_mut().ok()?;
        if !site.as_ref().is_some_and(|site| site.context == context && !site.is_gone()) {
            *site = Site::existing(context);
        }
        site.as_deref().map(work)
    }
}
