//! The device's thread. It places blocks on SMs, and runs the SMs side by side in short rounds.

mod clusters;
mod mailbox;
mod modelled;
mod pace;
mod perturbation;
mod sm;
mod timeline;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use softgpu_machine::{Counter, host_ns};

use self::clusters::room_for_cluster;
use self::mailbox::Done;
pub use self::mailbox::{Command, Mailbox};
pub use self::modelled::Modelled;
use self::pace::Pace;
use self::perturbation::{BlockOrder, Perturbation};
use self::sm::Sm;
use self::timeline::Timeline;
use crate::device::{Completion, Launch, Options};
use crate::execute::{Block, Grid, Hardware, Machine, Shift};
use crate::fault::{Fault, FaultKind};
use crate::limits::{REGISTERS_PER_SM, THREADS_PER_BLOCK, blocks_per_sm, clusters_per_device};
use crate::memory::Memory;
use crate::random::Random;

struct Running {
    grid: Grid,
    done: Done,
    order: BlockOrder,
    resident: u64,
    /// When its first block started, on the device's clock.
    started_at: Option<u64>,
}

impl Running {
    fn wants_room(&self) -> bool {
        self.order.started < self.order.count && self.resident < self.order.most_resident
    }

    /// Lower goes first. Nothing overtakes a cooperative grid that has part of the device, since
    /// two such would wait for each other.
    fn rank(&self) -> (bool, i32) {
        let Launch { cooperative, priority, .. } = self.grid.launch;
        (!(cooperative && self.resident > 0), priority)
    }
}

pub struct Scheduler {
    options: Options,
    mailbox: Arc<Mailbox>,
    perturbation: Perturbation,
    machine: Machine,
    sms: Vec<Sm>,
    /// Launched at a time that the timeline has yet to reach.
    coming: Vec<(Launch, Done)>,
    queued: VecDeque<(Launch, Done)>,
    running: BTreeMap<u64, Running>,
    grids_started: u64,
    /// A grid has come or a block has gone, so more blocks may fit.
    changed: bool,
    pace: Pace,
    timeline: Timeline,
}

impl Scheduler {
    pub fn new(options: Options, mailbox: Arc<Mailbox>) -> Self {
        let mut random = Random::new(options.seed.unwrap_or(0));
        let perturbation = match (options.costs, options.seed) {
            (Some(_), _) => Perturbation::NONE,
            (None, Some(_)) => Perturbation::erratic(&mut random),
            (None, None) => Perturbation::MILD,
        };
        let sm_count = options.sm_count.max(1) as usize;
        let wall_clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let machine = Machine {
            memory: Memory::new(sm_count, perturbation.longest_delay, Random::new(random.bits())),
            random,
            sm_count,
            erratic_sleep: perturbation.erratic,
            now: 0,
            latest_reading: 0,
            timer_origin: (wall_clock.as_nanos() as u64).saturating_sub(host_ns()),
            frozen_timer: options.frozen_timer,
            spare_storage: Vec::new(),
            hardware: options.costs.map(|costs| Box::new(Hardware::new(costs, sm_count))),
        };
        Self {
            timeline: Timeline::new(options.gpu),
            options,
            mailbox,
            perturbation,
            machine,
            sms: (0..sm_count).map(|_| Sm::default()).collect(),
            coming: Vec::new(),
            queued: VecDeque::new(),
            running: BTreeMap::new(),
            grids_started: 0,
            changed: false,
            pace: Pace::starting(0),
        }
    }

    pub fn run(mut self) {
        loop {
            for command in self.mailbox.take() {
                match command {
                    Command::Launch(launch, done) => self.coming.push((launch, done)),
                    Command::Abort(fault) => self.fail(&fault, |_| true),
                    Command::Move(gpu) => self.timeline.move_to(gpu),
                    Command::Stop => return self.timeline.vacate(),
                }
            }
            if self.running.is_empty() && self.queued.is_empty() {
                let Some(ready_at) = self.next_coming() else {
                    self.timeline.vacate();
                    self.mailbox.wait();
                    continue;
                };
                let idle = self.timeline.idle_until(ready_at);
                self.advance_to(self.machine.now + idle);
            }
            self.timeline.occupy();
            self.admit_coming();
            if std::mem::take(&mut self.changed) {
                self.pace = Pace::starting(self.machine.now);
                self.start_grids();
                self.start_blocks();
            }
            self.run_round();
            self.end_overdue_grid();
        }
    }

    fn admit_coming(&mut self) {
        let at = self.timeline.at();
        for launch in self.coming.extract_if(.., |(launch, _)| launch.ready_at <= at) {
            self.queued.push_back(launch);
            self.changed = true;
        }
    }

    fn next_coming(&self) -> Option<u64> {
        self.coming.iter().map(|(launch, _)| launch.ready_at).min()
    }

    fn advance_to(&mut self, now: u64) {
        self.machine.now = now;
        self.machine.memory.advance(now);
    }

    fn start_grids(&mut self) {
        while !self.options.serial || self.running.is_empty() {
            let choices = if self.perturbation.erratic { self.queued.len() } else { 0 };
            let Some((launch, done)) = self.queued.remove(self.machine.random.index(choices))
            else {
                break;
            };
            let per_sm = blocks_per_sm(launch.threads(), launch.shared_bytes())
                .min(REGISTERS_PER_SM / launch.block_registers().max(1));
            let size = launch.cluster_blocks();
            let room = clusters_per_device(self.sms.len() as u32, per_sm, size) * size;
            let needed = if launch.cooperative { launch.blocks() } else { 1 };
            let fits = (1..=THREADS_PER_BLOCK).contains(&launch.threads()) && needed <= room.into();
            if !fits || launch.blocks() == 0 {
                let message = format!("the launch of {} is empty or too large", launch.kernel.name);
                self.refuse(done, FaultKind::Unsupported.because(message));
                continue;
            }
            self.grids_started += 1;
            let order = self.perturbation.block_order(&launch, &mut self.machine.random);
            let grid = Grid::new(launch, self.grids_started, &mut self.machine.memory);
            self.running.insert(
                self.grids_started,
                Running { grid, done, order, resident: 0, started_at: None },
            );
        }
    }

    /// Only the grid at the head of the queue is given blocks, so one that does not fit holds up
    /// all behind it.
    fn start_blocks(&mut self) {
        loop {
            let wanting = self.running.iter().filter(|(_, running)| running.wants_room());
            let head = wanting.min_by_key(|&(&id, running)| (running.rank(), id));
            if head.map(|(&id, _)| id).and_then(|id| self.start_cluster(id)).is_none() {
                return;
            }
        }
    }

    /// `None` if there is no room for it.
    fn start_cluster(&mut self, id: u64) -> Option<()> {
        let running = self.running.get_mut(&id)?;
        let launch = &running.grid.launch;
        let among = room_for_cluster(&self.sms, launch, &mut self.machine.random)?;
        let mut taken = None;
        for rank in 0..launch.cluster_blocks() {
            let first = among.start + self.machine.random.index(among.len());
            let order = (first..among.end).chain(among.start..first);
            let sm = order
                .filter(|&sm| self.sms[sm].room(launch) > 0)
                .min_by_key(|&sm| self.sms[sm].warps)?;
            let cluster = *taken.get_or_insert_with(|| running.order.take());
            match Block::new(&running.grid, cluster, rank, &mut self.machine) {
                Ok(block) => self.sms[sm].add(block, launch),
                Err(fault) => {
                    self.fail_context_of(id, &fault);
                    break;
                }
            }
            running.resident += 1;
            running.started_at.get_or_insert(self.machine.now);
        }
        Some(())
    }

    fn run_round(&mut self) {
        let (mut longest, mut executed, mut working) = (0, 0, false);
        let first = self.machine.random.index(self.sms.len());
        for sm in (first..self.sms.len()).chain(0..first) {
            if self.sms[sm].blocks.is_empty() {
                continue;
            }
            let shift = self.run_shift(sm);
            longest = longest.max(shift.executed.into());
            executed += u64::from(shift.executed);
            working |= shift.worked;
            self.pace.listening |= shift.listened;
        }
        self.advance_to(self.machine.now + longest);
        if self.machine.memory.take_written() || self.changed {
            self.pace = Pace::starting(self.machine.now);
            self.timeline.compute(executed);
        } else if working {
            self.pace.note_work(self.machine.now);
            self.timeline.compute(executed);
        } else if !self.running.is_empty() {
            self.wait(longest);
        }
        let stalled = self.pace.stalled_for();
        self.mailbox.report(stalled);
        if stalled >= self.options.stall_limit
            && let Some(block) = self.sms.iter().flat_map(|sm| &sm.blocks).next()
        {
            let reason = format!("nothing was written for {:?}", self.options.stall_limit);
            let fault = block.stuck(&reason, &self.running[&block.grid].grid);
            self.fail(&fault, |_| true);
        }
    }

    fn end_overdue_grid(&mut self) {
        let Some(limit) = self.options.watchdog else { return };
        let overdue = |start| Duration::from_nanos(self.machine.now - start) > limit;
        let mut grids = self.running.iter();
        if let Some((&id, running)) = grids.find(|(_, grid)| grid.started_at.is_some_and(overdue)) {
            let message = format!("{} ran for over {limit:?}", running.grid.launch.kernel.name);
            self.fail_context_of(id, &FaultKind::Timeout.because(message));
        }
    }

    /// After a round of `spent` nanoseconds, in which every warp only waited.
    fn wait(&mut self, spent: u64) {
        let (now, blocks) = (self.machine.now, self.sms.iter().flat_map(|sm| &sm.blocks));
        let next = blocks.map(Block::runnable_from).fold(self.machine.memory.next_due(), u64::min);
        let gap = next.saturating_sub(now);
        let passed = if self.pace.listening {
            let passed = self.pace.listen(now, gap, &self.mailbox);
            // What the warps read next, the host may have written just now.
            self.timeline.catch_up();
            passed
        } else {
            let until_launch =
                self.next_coming().unwrap_or(u64::MAX).saturating_sub(self.timeline.at());
            let nap = self.pace.nap(now, gap).min(until_launch);
            self.timeline.sleep(spent + nap, &self.mailbox).saturating_sub(spent)
        };
        self.advance_to(now + passed);
    }

    fn run_shift(&mut self, sm: usize) -> Shift {
        let mut shift = Shift { sm, ..Shift::default() };
        while shift.executed < self.perturbation.shift {
            let (now, random) =
                (self.machine.now + u64::from(shift.executed), &mut self.machine.random);
            let Some(index) = self.sms[sm].choose_runnable(now, random) else { break };
            let slice = 1 + random.below(self.perturbation.longest_slice.into()) as u32;
            let until = self.perturbation.shift.min(shift.executed + slice);
            self.run_block(index, &mut shift, until);
        }
        shift
    }

    #[inline]
    fn run_block(&mut self, index: usize, shift: &mut Shift, until: u32) {
        let (sm, now) = (shift.sm, self.machine.now + u64::from(shift.executed));
        let block = &mut self.sms[sm].blocks[index];
        let id = block.grid;
        let running = self.running.get_mut(&id).expect("a resident block's grid is running");
        let ran = block.run(&mut running.grid, &mut self.machine, shift, until);
        let is_awaited = !block.has_ended() || running.grid.launch.cluster_blocks() > 1;
        let arrival = (block.has_reached_cluster_barrier() && is_awaited).then_some(block.cluster);
        if let Err(fault) = ran {
            self.fail_context_of(id, &fault);
        } else if block.has_ended() {
            self.sms[sm].remove(index, &running.grid.launch).retire(&mut self.machine);
            (running.resident, self.changed) = (running.resident - 1, true);
            if running.resident == 0 && running.order.started == running.order.count {
                self.finish(id, Ok(()), self.machine.now + u64::from(shift.executed));
            }
        } else if let Some(pause) = self.perturbation.pause(&mut self.machine.random) {
            block.pause(now + pause);
        }
        if let Some(cluster) = arrival {
            self.open_cluster_barrier_if_full(id, cluster);
        }
    }

    fn finish(&mut self, id: u64, result: Result<(), Fault>, at: u64) {
        let Some(Running { grid, done, order, .. }) = self.running.remove(&id) else { return };
        for sm in &mut self.sms {
            while let Some(index) = sm.blocks.iter().position(|block| block.grid == id) {
                sm.remove(index, &grid.launch).retire(&mut self.machine);
            }
        }
        // Delayed stores point into memory that the grid keeps alive.
        self.machine.memory.write_all_back();
        self.machine.latest_reading = self.machine.latest_reading.max(at);
        self.mailbox.report(Duration::ZERO);
        self.changed = true;
        self.timeline
            .count(Counter::Blocks, order.started * u64::from(grid.launch.cluster_blocks()));
        grid.counts().for_each(|(counter, amount)| self.timeline.count(counter, amount));
        self.timeline.end_grid();
        done(Completion { result, printed: { grid }.printed, ended_at: self.timeline.at() });
    }

    fn refuse(&self, done: Done, fault: Fault) {
        done(Completion { result: Err(fault), printed: Vec::new(), ended_at: host_ns() });
    }

    fn fail_context_of(&mut self, id: u64, fault: &Fault) {
        let memory = self.running[&id].grid.launch.memory.clone();
        self.fail(fault, |launch| Arc::ptr_eq(&launch.memory, &memory));
    }

    fn fail(&mut self, fault: &Fault, affected: impl Fn(&Launch) -> bool) {
        let running = self.running.iter().filter(|(_, running)| affected(&running.grid.launch));
        for id in running.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.finish(id, Err(fault.clone()), self.machine.now);
        }
        let unstarted = self.queued.drain(..).chain(self.coming.drain(..));
        let (failed, spared) = unstarted.partition(|(launch, _)| affected(launch));
        self.coming = spared;
        for (_, done) in failed {
            self.refuse(done, fault.clone());
        }
    }
}
