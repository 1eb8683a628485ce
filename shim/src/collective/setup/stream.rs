//! A stream and a buffer of our own, on which a new communicator's ranks exchange values and measure.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;
use warpshim_kernels::collective::{Element, Operation};
use warpshim_plan::{Collective, Round, Schedule};

use crate::collective::call::CollectiveRequest;
use crate::collective::order::Destination;
use crate::collective::runner::{self, Arithmetic, CollectiveRunner, ENDED, LocalRank};
use crate::dispatch::lifetimes;
use crate::driver::nccl::{self, Buffers, Comm, CommOptions, DataType, NcclFunc, RedOp};
use crate::driver::{Device, Event, MappedBlock, RawContext, RawStream, Result, status_of};
use crate::sync::{Gate, poll_for};
use crate::tuning::collective::{MOST_RUNS, SAMPLE_TIME, SAMPLES};

const FLOAT_SUM: Arithmetic = (Element::F32, Operation::Sum);

/// A communicator that NCCL has just made.
#[derive(Clone)]
pub struct NewHandle {
    pub comm: Comm,
    pub options: CommOptions,
    /// The program closes it by an abort, while the set-up is in the background.
    pub gate: Arc<Gate>,
}

impl NewHandle {
    /// Makes the call, unless the communicator may have been freed.
    pub fn call<T>(&self, call: impl FnOnce(Comm) -> Result<T>) -> Result<T> {
        // An abort must not wait for a call that blocks. The program has no handle of such a communicator yet.
        let _pass = Some(self.gate.enter().ok_or(ENDED)?).filter(|_| !self.options.is_blocking);
        call(self.comm)
    }

    /// The same for a call that may go on in a thread of NCCL's, and waits for that.
    pub fn complete(&self, call: impl FnOnce(Comm) -> Result<()>) -> Result<()> {
        let started = self.call(call).and_then(|()| self.call(Comm::state));
        nccl::awaiting(started, || self.call(Comm::state))
    }
}

pub struct SetupStream {
    pub program: NewHandle,
    pub rank: usize,
    pub ranks: usize,
    pub device: Device,
    pub context: RawContext,
    pub handle: RawStream,
    buffer: ManuallyDrop<MappedBlock>,
    start: Event,
    end: Event,
}

impl SetupStream {
    /// `context` is current. Each rank will give up to `bytes` to one gather.
    pub fn new(program: NewHandle, context: RawContext, bytes: usize) -> Result<Self> {
        let (ranks, device) = (program.call(Comm::ranks)?, context.device()?);
        Ok(Self {
            rank: program.call(Comm::rank)?,
            program,
            ranks,
            device,
            context,
            // Without it a rank could not even tell the others that it lacks memory.
            buffer: ManuallyDrop::new(MappedBlock::create_anywhere(
                device,
                (ranks * bytes) as u64,
            )?),
            handle: RawStream::non_blocking(0)?,
            start: Event::timed()?,
            end: Event::timed()?,
        })
    }

    pub fn bytes(&self) -> usize {
        self.buffer.block.bytes as usize
    }

    /// The stream is idle.
    pub fn enlarge(&mut self, bytes: usize) -> Result<()> {
        MappedBlock::create(self.device, bytes.max(self.bytes()) as u64).map(|it| *self.buffer = it)
    }

    /// Whether the stream has become idle within `timeout`. It fails once NCCL finds that a peer is lost.
    pub fn wait_within(
        &self,
        timeout: Duration,
        runner: Option<&CollectiveRunner>,
    ) -> Result<bool> {
        let poll = || {
            let is_idle = self.handle.is_idle()?;
            self.program.call(Comm::check)?;
            runner.map_or(Ok(()), CollectiveRunner::check).map(|()| is_idle.then_some(()))
        };
        poll_for(timeout, |_| poll().transpose()).transpose().map(|it| it.is_some())
    }

    pub fn wait(&self, runner: Option<&CollectiveRunner>) -> Result<()> {
        self.wait_within(Duration::MAX, runner).map(drop)
    }

    fn issue(&self, func: NcclFunc, buffers: Buffers) -> Result<()> {
        self.program.complete(|comm| comm.issue(func, buffers, self.handle))
    }

    /// Every rank's value, in order.
    pub fn gather<T: Pod>(&self, value: T) -> Result<Vec<T>> {
        let buffers = self.in_place(Collective::Allgather, size_of::<T>());
        self.handle.upload(buffers.input, &[value])?;
        self.issue(NcclFunc::AllGather, buffers)?;
        self.wait(None)?;
        self.handle.download(buffers.output, self.ranks)
    }

    /// Whether it is so at every rank.
    pub fn vote(&self, is_so: bool) -> Result<bool> {
        Ok(self.gather(u32::from(is_so))?.iter().all(|&it| it != 0))
    }

    /// The greatest of the ranks' values, which involves no rounding.
    fn greatest(&self, value: f64) -> Result<f64> {
        self.handle.upload(self.buffer.address(), &[value])?;
        self.barrier()?;
        self.wait(None)?;
        Ok(self.handle.download(self.buffer.address(), 1)?[0])
    }

    /// No rank's stream passes this before every rank's has reached it.
    fn barrier(&self) -> Result<()> {
        let buffers =
            Buffers { kind: DataType::FLOAT64, ..Buffers::bytes_at(self.buffer.address(), 1) };
        self.issue(NcclFunc::AllReduce(RedOp::MAX), buffers)
    }

    /// Each rank puts in about `bytes`.
    pub fn in_place(&self, collective: Collective, bytes: usize) -> Buffers {
        let buffers = Buffers::bytes_at(self.buffer.address(), bytes);
        let floats = |count| Buffers { count, kind: DataType::FLOAT32, ..buffers };
        match collective {
            Collective::Allgather => {
                Buffers { input: buffers.input + (self.rank * bytes) as u64, ..buffers }
            }
            Collective::Allreduce => floats(bytes / size_of::<f32>()),
            Collective::ReduceScatter => {
                let count = bytes / size_of::<f32>() / self.ranks;
                Buffers {
                    output: buffers.output + (self.rank * count * size_of::<f32>()) as u64,
                    ..floats(count)
                }
            }
        }
    }

    pub fn destination(&self) -> Destination {
        Destination { stream: self.handle, capture: None }
    }

    fn local_rank<'a>(&self, runner: &'a CollectiveRunner, buffers: Buffers) -> LocalRank<'a> {
        LocalRank::new(runner, self.destination(), buffers, Some(FLOAT_SUM))
    }

    pub fn run(&self, runner: &CollectiveRunner, schedule: &Schedule) -> Result<()> {
        let buffers = self.in_place(schedule.collective(), schedule.bytes());
        runner::run(&mut [self.local_rank(runner, buffers).with_rounds(schedule)])
    }

    pub fn run_rounds(&self, runner: &CollectiveRunner, rounds: &[Round]) -> Result<()> {
        let local = self.local_rank(runner, Buffers::bytes_at(self.buffer.address(), 0));
        runner::run(&mut [(local, rounds.iter().cloned())])
    }

    pub fn run_direct(
        &self,
        runner: &CollectiveRunner,
        collective: Collective,
        bytes: usize,
    ) -> Result<()> {
        let (buffers, gathers) =
            (self.in_place(collective, bytes), collective == Collective::Allgather);
        let bytes = match collective {
            Collective::ReduceScatter => buffers.count * size_of::<f32>() * self.ranks,
            _ => bytes,
        };
        let request =
            CollectiveRequest { collective, bytes, arithmetic: (!gathers).then_some(FLOAT_SUM) };
        runner.run_direct(request, buffers, self.destination())
    }

    pub fn run_nccls_own(&self, collective: Collective, bytes: usize) -> Result<()> {
        let func = match collective {
            Collective::Allgather => NcclFunc::AllGather,
            Collective::Allreduce => NcclFunc::AllReduce(RedOp::SUM),
            Collective::ReduceScatter => NcclFunc::ReduceScatter(RedOp::SUM),
        };
        self.issue(func, self.in_place(collective, bytes))
    }

    /// The seconds that `work` takes at the slowest rank. Every rank gets the same number.
    pub fn time(&self, runner: &CollectiveRunner, work: impl Fn() -> Result<()>) -> Result<f64> {
        let sample = |runs: u32| {
            self.barrier()?;
            self.start.record(self.handle)?;
            (0..runs).try_for_each(|_| work())?;
            self.end.record(self.handle)?;
            self.wait(Some(runner))?;
            self.greatest(self.end.seconds_since(self.start)? / f64::from(runs))
        };
        // The first run connects its ranks.
        work()?;
        let first = sample(1)?;
        let runs = (SAMPLE_TIME.as_secs_f64() / first).clamp(1.0, MOST_RUNS) as u32;
        // The fastest counts, since a disturbance only ever adds time.
        (1..SAMPLES).try_fold(first, |least, _| Ok(least.min(sample(runs)?)))
    }

    /// After a failure, a kernel may be stuck until the program aborts.
    pub fn is_stuck(&self) -> bool {
        self.context.while_current(|| self.handle.is_idle()) != Ok(Ok(true))
    }
}

impl Drop for SetupStream {
    fn drop(&mut self) {
        if !self.is_stuck() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.buffer) };
        }
        _ = self.context.while_current(|| {
            // NCCL's launches have made the stream known to the rest of the shim.
            lifetimes::destroy_stream(self.handle, || status_of(self.handle.destroy()));
            [self.start, self.end].map(Event::destroy)
        });
    }
}
