//! Every tunable number, with its unit and its source. None has been tuned on a GPU yet.
//!
//! No safety argument rests on one: a wait that runs out makes the library decline. A number that
//! CUDA or a format fixes stands where it is used.

use std::time::Duration;

const fn micros(count: u64) -> Duration {
    Duration::from_micros(count)
}

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub mod backoff {
    use super::*;

    /// A wait spins for about as long as a trip through Linux's scheduler takes.
    pub const YIELD_AFTER: Duration = micros(50);
    /// From here on it sleeps, since a late wake-up is 1% of the wait at most.
    pub const SLEEP_AFTER: Duration = millis(10);
    pub const NAP: Duration = micros(100);
    /// Later a nap is one part in so many of the wait, since a suspended process may wait for hours.
    pub const NAPS: u32 = 10_000;
    pub const LONGEST_NAP: Duration = millis(10);
    /// The rests after waits in vain, in multiples of the wait. They end up costing 0.2% of the time.
    pub const FIRST_REST: u32 = 8;
    pub const LONGEST_REST: u32 = 512;
}

pub mod state {
    use super::*;

    /// Lines in each of a thread's caches: far more than it has streams or hot kernels.
    pub const CACHE_LINES: usize = 256;
    /// Shards of a handle table. Hot paths read a thread's cache instead, so few will do.
    pub const TABLE_SHARDS: usize = 8;
    /// From this many streams with waiting work, those of threads that may have ended are merged.
    pub const MANY_WAITING_STREAMS: usize = 256;
    /// How long a context's end waits for our use of it: above the compile time of any master.
    pub const TEARDOWN_TIMEOUT: Duration = seconds(120);
    /// How long exit waits for another thread's stop: above the time to move a GPU's memory.
    pub const EXIT_TIMEOUT: Duration = seconds(30);
    /// How long it waits for a master's launch, which a signal's handler may have interrupted.
    pub const EXIT_OPENING_TIMEOUT: Duration = seconds(2);
    /// Allocations, and ranges of pageable memory, that a thread remembers the driver's word on.
    pub const KNOWN_ALLOCATIONS: usize = 1024;
    pub const KNOWN_PAGEABLE_RANGES: usize = 256;
    /// Rows in the summary's list of native kernels, so that it cannot grow for ever.
    pub const NATIVE_KERNEL_ROWS: usize = 10_000;
    /// Bytes of compiled code, and open links, kept until a load. A program loads what it has just made.
    pub const KEPT_COMPILATION_BYTES: usize = 4 << 20;
    pub const KEPT_LINKS: usize = 64;
    /// Bytes of input kept for one link. A kernel of Numba's has some tens of KiB.
    pub const KEPT_LINK_BYTES: usize = 16 << 20;
    /// How long their lock is waited for: a forked child may have inherited it held.
    pub const COMPILATIONS_TIMEOUT: Duration = millis(500);
}

pub mod trace {
    use super::*;

    /// Streams with a row of their own. Later ones share one.
    pub const STREAMS: usize = 1 << 16;
    /// Streams that hold markers, before all are read to find those that have ended.
    pub const UNREAD_STREAMS: usize = 1024;
    /// Between a stream's spans, since Perfetto drops one that rounding makes overlap another.
    pub const GAP: Duration = Duration::from_nanos(4);
    /// At a context's end, for work whose end is marked. It covers a master's backlog.
    pub const LAST_WAIT: Duration = millis(100);
}

pub mod cache {
    use super::*;

    /// What the directory may hold: some hundreds of masters, and the verdicts of many more programs.
    pub const MOST_BYTES: u64 = 256 << 20;
    pub const MOST_ENTRIES: usize = 4096;
    /// Far above a master with all its bodies.
    pub const LARGEST_ENTRY: u64 = 32 << 20;
    /// An entry this small is bounded by the count alone, so storing it need not ask for every size.
    pub const SMALL_ENTRY: u64 = 4096;
    /// A full cache gives up one part in so many, so that the next stores find room.
    pub const EVICTED_PART: usize = 8;
    /// An entry's time of use is rewritten only once it is this old, which spares most hits a write.
    pub const USE_RESOLUTION: Duration = seconds(60);
}

/// Times are in nanoseconds. These bound what measuring costs, and none says whether the master pays.
pub mod auto {
    pub use warpshim_common::LEAST_GAIN;

    /// Of the run's time. Savings pay for trials too.
    pub const SHARE_FOR_TRIALS: f64 = 0.005;

    /// A thread's calls are sampled this far apart in the driver's time, and the first so many all are.
    pub const SAMPLE_TIME: f64 = 1e6;
    pub const FIRST_CALLS: u64 = 256;
    /// Until the next sample, if this one could not be taken.
    pub const CALLS_WHILE_BUSY: u32 = 64;
    /// Fewer launches may all have loaded code.
    pub const FEWEST_TIMED_LAUNCHES: u32 = 4;
    /// The queue's thread times its launches until so many have been.
    pub const TIMED_REPLAYS: u32 = 64;
    /// Below any driver's. It bounds the counts that are worked out from a launch's cost.
    pub const LEAST_LAUNCH_COST: f64 = 1e3;

    /// About what getting ready takes: ptxas for a master of a few kernels, or a load and a self-test.
    pub const COMPILE_TIME: f64 = 250e6;
    pub const RESTORE_TIME: f64 = 10e6;
    /// Launches must have cost about as much as the queue's first pair of windows lasts.
    pub const QUEUE_TRIAL_TIME: f64 = 10e6;
    /// The first wait for an idle GPU, in launches and in time. Each wait in vain doubles the next.
    pub const LAUNCHES_PER_TIMEOUT: f64 = 128.0;
    pub const SHORTEST_TIMEOUT: f64 = 5e6;
    pub const LONGEST_TIMEOUT: f64 = 1e9;
    /// Of an earlier run's savings, for the wait before its master is loaded.
    pub const SHARE_FOR_RESTORING: f64 = 0.25;

    /// Threads. The narrowest is one block of the master, and the widest fills a large GPU.
    pub const NARROWEST_CHOICE: u32 = 1 << 10;
    pub const WIDEST_CHOICE: u32 = 1 << 18;

    /// A window has so many calls, or as many as take the driver this long, to dwarf a master's start.
    pub const SHORTEST_WINDOW: u32 = 32;
    pub const WINDOW_TIME: f64 = 0.5e6;
    /// It grows by up to so many calls to end at a wait.
    pub const WINDOW_SLACK: u32 = 128;
    pub const MOST_DOUBLINGS: u32 = 5;
    /// A loop must come round several times in a window before graphs are made of it.
    pub const QUEUE_DOUBLINGS: u32 = 3;
    /// In one trial. A program may never stop calling for new graphs.
    pub const MOST_RETAKES: u32 = 8;
    pub const MOST_WINDOW_CALLS: u32 = 1 << 20;
    pub const MOST_PAIRS: usize = 10;
    /// A window that takes more than so many times its rival's is taken to hold a pause of the program's.
    pub const LONGEST_WINDOW_RATIO: f64 = 64.0;
    /// Tasks. A loss with fewer in a residency is reported as `short-run`.
    pub const SHORT_RESIDENCY: f64 = 8.0;

    /// Of the time, however much has been saved.
    pub const MOST_FOR_TRIALS: f64 = 0.02;
    pub const SHORTEST_REST: f64 = 100e6;
    /// How often the speed of a master in use is looked at, which reads every thread's counters.
    pub const WATCH_TIME: f64 = 1e6;

    /// Each is a file to write, and each is for one launch cost.
    pub const KERNELS_PER_VERDICT: usize = 4;
    pub const VERDICTS_PER_KERNEL: usize = 4;
}

pub mod queue {
    use super::*;

    /// 256 KiB: some 1,600 launches, as the driver's own queue holds about 1,000.
    pub const RING_WORDS: u64 = 1 << 15;
    /// Beyond a record's end: the cache lines of a typical launch, some launches on.
    pub const PREFETCH_WORDS: [u64; 3] = [64, 72, 80];
    /// How long its thread polls before it sleeps. Between launches that are further apart, the queue saves
    /// less than it costs to wake the thread.
    pub const IDLE_SPIN: Duration = micros(50);
    pub const START_TIMEOUT: Duration = seconds(1);
    /// Kernels, streams or events that a queue remembers, and a kernel's blocks and attributes.
    pub const KNOWN_HANDLES: usize = 4096;
    pub const CONFIGURATIONS_PER_KERNEL: usize = 32;

    /// Launches in a graph. A shorter one saves less than its updates may cost, and in a longer one the
    /// first launch waits too long for them.
    pub const SHORTEST_GRAPH: usize = 4;
    pub const LONGEST_GRAPH: usize = 64;
    /// In all of a context's graphs, and the longest record that can be one: 8 MiB in all.
    pub const MOST_NODES: usize = 8192;
    pub const MOST_NODE_WORDS: u64 = 128;
    /// Making a node costs about two launches, so a sequence must have come more often than that. It takes
    /// so many times as many if its first launch keeps changing, since a better graph may be about to come.
    pub const SIGHTINGS: u32 = 3;
    pub const SIGHTINGS_WITH_CHANGES: u32 = 4;
    pub const SIGHTING_SLOTS: usize = 1 << 14;
    /// Once the cache has been filled, making graphs takes about 3% of the time of the launches at most.
    pub const LAUNCHES_PER_BUILT_NODE: u64 = 64;
}

pub mod master {
    use super::*;

    /// Most threads in a narrow launch where neither the user nor a measurement has said.
    pub const NARROW_THREADS: u32 = 4096;
    /// Kernels of a context that are compiled together. Refused ones make room for more.
    pub const REPEATED_KERNELS: usize = 1024;
    /// Runs in a row that may rebuild a cached master around a body that none of them has used. More would
    /// suit a program with many modes, and carry the kernels of its old versions for longer.
    pub const SPARE_RUNS: u8 = 2;
    /// Kernels with one name and size of image that the cache tells apart. Their list stays a small entry.
    pub const NAMESAKES: usize = 60;
    /// A sweep of unloaded kernels costs as much as there are kernels, so it waits for one unload in so many.
    pub const KERNELS_PER_SWEPT_UNLOAD: usize = 16;
    /// How long a load waits for an idle context. A program that is bound by its launches idles far sooner.
    pub const LOAD_TIMEOUT: Duration = millis(1);
    pub const EAGER_LOAD_TIMEOUT: Duration = seconds(2);
    /// How long other threads are held back at a time, in case the GPU is waiting for one of them.
    pub const LONGEST_STOP: Duration = millis(100);
    /// Several of the naps that those threads take as they wait.
    pub const BETWEEN_STOPS: Duration = micros(500);
    /// The self-test takes microseconds, once other processes let it have the GPU.
    pub const SELF_TEST_TIMEOUT: Duration = seconds(30);
    /// How long a failed allocation waits for the program's queued work, so that the master can unload.
    pub const RECLAIM_TIMEOUT: Duration = seconds(10);
    /// Far more than the driver adds to a module, or to a request, by rounding.
    pub const RECLAIM_ROUNDING_BYTES: u64 = 64 << 20;

    /// What a context pins at first, which stays under 1 MiB: rings for carried masters, rings for one stream
    /// beside the default one, and staging for those two.
    pub const FIRST_CARRIED_LANES: usize = 5;
    pub const FIRST_GUEST_LANES: usize = 4;
    pub const FIRST_STAGED_LANES: usize = 2;
    /// How long pinning more waits for an idle context: what a lane's full backlog takes to drain.
    pub const GROWTH_TIMEOUT: Duration = millis(20);
    /// Bytes in the longest copy or fill that is a task. A longer one takes more time than its launch.
    pub const MAX_COPY_BYTES: usize = 64 << 10;
    /// Rows in a copy or fill that is a task, and the warps that work on them at once. Each round waits for
    /// memory, so more rounds would take longer than a launch.
    pub const MAX_COPY_ROWS: u32 = 256;
    pub const ROW_WARPS: u16 = 16;
    /// Layouts of such copies that a thread remembers the driver to accept.
    pub const KNOWN_PITCHES: usize = 64;
    /// In a shared master, a task's blocks run side by side only up to this many warps, which leaves
    /// room for the other lanes.
    pub const FAIR_WARPS: u16 = 8;
    /// Each thread of a copy moves about this much, in one round over the bus.
    pub const COPY_BYTES_PER_THREAD: usize = 64;
    /// The weight of tasks that a lane may hold, and the measured time that counts as one unit. A full
    /// backlog takes about as long as a carried master lives.
    pub const BACKLOG_CAPACITY: u8 = 64;
    pub const NANOSECONDS_PER_WEIGHT: u32 = 300_000;
    /// The weight of a task that loops or sleeps, until its kernel is timed: a guess of about 1 ms.
    pub const UNTIMED_WEIGHT: u8 = 4;
    /// A shared master is sized for at least this many streams, so that a few more need no new one.
    pub const FEWEST_GUESTS: usize = 4;
    /// Lanes for each stream that it expects. Opening and sealing touch every lane, so they are few.
    pub const LANES_PER_GUEST: usize = 4;
    /// Lanes for each block, where lanes are short. One block may be all that starts, and must serve two.
    pub const FEWEST_LANES_PER_BLOCK: usize = 2;

    /// Records of events that may be unfinished in a context's carried lanes: about what a ring holds.
    pub const STAMP_SLOTS: usize = 1024;
    /// Freed blocks that a master keeps for its stream. Each allocation searches them.
    pub const MOST_FREED_BLOCKS: usize = 64;
    /// An anchor costs an opening one driver call, so only this many get one after a timed event's use.
    pub const ANCHORED_OPENINGS: u32 = 64;
    /// Up to this long after a reference, the driver's float gives the time since to a microsecond.
    pub const REFERENCE_LIFETIME: Duration = Duration::from_secs(8);
    /// The quickest of so many masters is the reference.
    pub const REFERENCE_TRIES: u32 = 3;
    /// A spread task that takes no longer spends a third of its time on being ordered, unless in a cluster.
    pub const CLUSTERED_NANOSECONDS: u32 = 4_000;

    /// A master that is never sealed still ends, in case the driver waits for it where we cannot see.
    pub const CARRIED_AGE: Duration = millis(20);
    /// Longer, since every guest must drain before the next one opens.
    pub const SHARED_AGE: Duration = millis(100);
    /// Long enough for another thread to open a master, which going native would seal.
    pub const LOCK_TIMEOUT: Duration = micros(200);
    /// How long a task waits for room in a ring.
    pub const BACKPRESSURE: Duration = millis(100);
    pub const EAGER_BACKPRESSURE: Duration = seconds(10);
    /// For joining a shared master: what any wait may take, which is about a master's start; the longest
    /// wait; and the time that must pass for each unit of waiting.
    pub const JOIN_BUDGET: (Duration, Duration, u32) = (micros(100), millis(4), 200);
    pub const EAGER_JOIN_BUDGET: (Duration, Duration, u32) = (millis(2), seconds(2), 4);
    /// Lanes that stand still for this part of the backpressure are taken to hold slow tasks.
    pub const STALLED_PART: u32 = 50;
    /// A carried master that ended with fewer tasks was probably cut short by another stream.
    pub const FEW_TASKS: u64 = 16;
    /// Shared masters that one task may see open and close before it takes a carried one.
    pub const SHARING_ATTEMPTS: u32 = 3;
    /// A thread counts as feeding several streams for this many launches after it changed streams.
    pub const INTERLEAVING: u32 = 16;
    /// Lines in a thread's cache of lanes: far more than there are lanes, so that few collide.
    pub const LANE_HINTS: usize = 4096;

    /// How often a wait asks the driver whether the master has met a fault.
    pub const FAULT_POLL: Duration = micros(100);
    /// How long a wait watches a lane. After that, sealing and asking the driver costs nothing measurable.
    pub const CARRIED_SPIN: Duration = millis(10);
    /// Sealing a shared master would hold up the other guests too.
    pub const GUEST_SPIN: Duration = seconds(1);
    /// In a context whose waits must sleep: about the cost of a wake-up.
    pub const BLOCKING_SPIN: Duration = micros(20);

    /// How many blocks a task gets, or whether its kernel goes back to the driver.
    pub mod spread {
        /// Beside a task as long as so many launches, handing it to the driver adds only an eighth: its own
        /// launch, and the next master's.
        pub const LONG_LAUNCHES: u32 = 16;
        /// The driver would run in one round what takes the master two or more, and so save those two.
        pub const LONG_IN_ROUNDS_LAUNCHES: u32 = 4;
        /// The same for a task among many streams, whose blocks would share one SM.
        pub const BRIEF_LAUNCHES: u32 = 4;

        /// One task in so many is timed.
        pub const ASK_EVERY: u32 = 16;
        /// Tasks that may be queued before the first timing is back.
        pub const MOST_UNTIMED: u32 = 16;
        /// Launches before a verdict against the kernel is tried again. It doubles with each trial.
        pub const FIRST_RETRY: u32 = 4096;
        pub const MOST_DOUBLINGS: u32 = 8;
    }
}

pub mod sliced {
    use warpshim_ledger::policy::Window;

    use super::*;

    /// In nanoseconds, like the next.
    pub const LONGEST_SLICE: u64 = Window::SLICE;
    /// Work is cut only if it takes longer than this, so that there is a gain to pay for compiling.
    pub const LONG_WORK: u64 = 2 * LONGEST_SLICE;
    /// What the driver's time slices may add to short work. A run that takes longer was long itself.
    pub const LONGEST_DISTURBANCE: u64 = 10 * LONG_WORK;
    /// A slice of less than a wave may take this part of the time of one twice its size.
    pub const MOST_TIME_OF_HALF: f64 = 0.6;
    /// Of one graph whose nodes are even. Twice as many fit the driver's queue, in case they must go at once.
    pub const MOST_SEGMENTS: u64 = 200;
    /// Each narrows down where a graph's time goes, and takes about as long as instantiating it.
    pub const MOST_CUTTINGS: u32 = 8;
    /// How long a kernel's launches wait for its slice to be compiled: above the time for all but huge kernels.
    pub const COMPILE_TIMEOUT: Duration = seconds(5);
    /// How long a launch waits for the context to go idle. Turns leave little in flight but one long launch.
    pub const IDLE_TIMEOUT: Duration = millis(250);
    /// How long it waits for other threads' calls to end. Those that queue work take microseconds.
    pub const CALLS_TIMEOUT: Duration = millis(2);
    /// The time that keeping copies up with updates may take at once, and then one part in so many of all time.
    pub const COPYING_BUDGET: (Duration, Duration, u32) = (Duration::ZERO, millis(50), 500);
    /// The same for cutting graphs, which only an outranked job does, and for splitting them anew.
    pub const CUTTING_BUDGET: (Duration, Duration, u32) = (Duration::ZERO, seconds(5), 20);
}

pub mod split {
    use super::*;

    /// How long a launch waits for other threads' calls to end. New ones are held back meanwhile.
    pub const STOP_TIMEOUT: Duration = millis(100);
    /// How long it waits for the process to go idle while no split launch finishes. It is long, because
    /// every launch behind this one would run whole too.
    pub const IDLE_TIMEOUT: Duration = seconds(5);
    /// Queued operations from which a launch first waits for the process to go idle. It lies below the
    /// depth at which a launch is declined, so that other threads' calls seldom close the gap.
    pub const DRAIN_FROM: u64 = 448;
    /// Fewer threads would not even fill one GPU, so more GPUs cannot make up for the fork.
    pub const LEAST_THREADS: u64 = 1 << 14;
    /// Even over a slow link, this much takes about as long as a fork and a join.
    pub const LEAST_SWEPT_BYTES: u64 = 1 << 20;
    /// Streams of a context with split launches in flight: as many as a GPU has hardware queues.
    pub const MOST_FORKS: usize = 8;
}

pub mod memory {
    use super::*;

    /// A GPU keeps one part in so many free for the driver, up to the largest headroom.
    pub const HEADROOM_PART: u64 = 32;
    pub const LARGEST_HEADROOM_BYTES: u64 = 1 << 30;
    /// A GPU above the first size keeps at least the second: what a job needs to create a context.
    pub const LARGE_GPU_BYTES: u64 = 4 << 30;
    pub const CONTEXT_BYTES: u64 = 512 << 20;
    /// How often an allocation is planned again because another process of the job was quicker.
    pub const MOST_LOST_RACES: u32 = 64;
    /// How often a process with spilled memory looks for room at home, and how long it then holds calls back.
    pub const HOMING_POLL: Duration = millis(200);
    pub const HOMING_DRAIN_TIMEOUT: Duration = millis(250);
    /// Fewer and larger chunks cost fewer calls, and smaller ones let a swap move less.
    pub const CHUNKS_PER_GPU: u64 = 64;
    pub const LARGEST_CHUNK_BYTES: u64 = 64 << 20;
    /// An allocation is striped from one part in so many of the GPU. Rounding wastes too much of a smaller one.
    pub const STRIPED_PART: u64 = 1024;
    /// A process pins at most one part in so many of the host's memory, and leaves another available.
    pub const PINNED_PART: u64 = 2;
    pub const AVAILABLE_PART: u64 = 10;
    /// Copies of a move that are queued ahead, so that the link stays busy while memory is mapped.
    pub const COPIES_IN_FLIGHT: usize = 3;
    /// Tries of a call that must not fail, and does only if the driver is short of memory for a moment.
    pub const DRIVER_RETRIES: usize = 16;
    /// The pauses between tries of an allocation on a GPU that may be full only for a moment. Each try
    /// takes room that other jobs are trying for, so there are few.
    pub const RETRY_PAUSES: [Duration; 4] = [millis(5), millis(20), millis(75), millis(200)];
    /// How long an allocation waits for placed memory that was freed in a stream: above most kernels' time.
    pub const PENDING_FREE_TIMEOUT: Duration = seconds(10);
    /// How long exit waits for the heap's lock, which a signal's handler may have interrupted.
    pub const EXIT_TIMEOUT: Duration = seconds(10);
    /// How long an importer and an exporter wait for each other: above the time that a move takes.
    pub const IPC_TIMEOUT: Duration = seconds(60);
    /// The pause after an importer could not be accepted, as when descriptors have run out for a moment.
    pub const IPC_ACCEPT_PAUSE: Duration = millis(100);
}

pub mod suspension {
    use warpshim_ledger::{MILLISECOND, SECOND};

    use super::*;

    /// How often the keeper looks by itself, in nanoseconds like the next three. Commands and calls wake it.
    pub const KEEPER_POLL: u64 = 200 * MILLISECOND;
    /// How often a process in the line for memory looks. Nothing tells it that an outsider has freed some.
    pub const LINE_POLL: u64 = 20 * MILLISECOND;
    pub const VOTE_POLL: u64 = MILLISECOND;
    /// How long a process that could not give way is not asked again.
    pub const YIELD_REST: u64 = 10 * SECOND;
    /// An exit that has lasted this long, in nanoseconds, is taken to be waiting for the GPU after all.
    pub const EXIT_PATIENCE: u64 = 2 * SECOND;
    /// The driver's own lock finds the process at rest, and waits only for a compiler or a query.
    pub const LOCK_TIMEOUT: Duration = seconds(5);
    /// An idle process has no work left, but for a master that has yet to close.
    pub const IDLE_DRAIN_TIMEOUT: Duration = millis(10);
    /// How long a higher priority waits for a lower one to leave: twice what 141 GB take at 5 GB/s.
    pub const YIELD_TIMEOUT: Duration = seconds(60);
    /// NVML may take seconds to start, and then answers in microseconds.
    pub const FIRST_NVML_TIMEOUT: Duration = seconds(20);
    pub const NVML_TIMEOUT: Duration = seconds(2);
    /// A suspended process says whom it waits for only after this, since a neighbour may be just leaving.
    pub const SILENT_WAIT: Duration = seconds(1);
    pub const MOST_NAMED: usize = 8;
}

pub mod swap {
    use super::*;

    /// The least time between the swap thread's looks at the ledger. Turns wake it far more often.
    pub const THREAD_PAUSE: Duration = millis(2);
    /// How long calls are held back while work drains for another job. It doubles up to the last, so that
    /// a call which the work needs is soon let through and a long kernel is still outlasted.
    pub const FIRST_DRAIN_TIMEOUT: Duration = millis(100);
    pub const LAST_DRAIN_TIMEOUT: Duration = millis(6400);
    /// The same for the process's own swap-in, which a launch is waiting for.
    pub const OWN_DRAIN_TIMEOUT: Duration = seconds(1);
    /// How often the first in the queue reads the ledger: about the time to move a chunk.
    pub const QUEUE_POLL: Duration = millis(2);
    /// The same while another process's place in the queue, or its quantum, is waited out.
    pub const SLOW_QUEUE_POLL: Duration = millis(20);
    /// Polls that must find no job to ask, since a row that is read while it changes seems absent.
    pub const EMPTY_POLLS: u32 = 3;
    /// When a launch next tries to swap in, after no job could give way or its own work did not drain.
    /// Each is several times what the failed try cost.
    pub const RETRY_AFTER_NO_VICTIM: Duration = millis(250);
    pub const RETRY_AFTER_BUSY: Duration = seconds(5);
}

/// A time that is no `Duration` is in nanoseconds, as in the ledger.
pub mod share {
    use warpshim_ledger::{MICROSECOND, MILLISECOND, SECOND};

    use super::*;

    /// How long exit waits for a thread of ours to leave the driver, or NVML, which takes a second to start.
    pub const EXIT_TIMEOUT: Duration = seconds(2);
    /// How long an allocation waits for memory that was freed in a stream: above any step of a program.
    pub const QUEUED_FREE_TIMEOUT: Duration = seconds(10);
    /// For our threads. Linux's default would add 50 µs to each handover.
    pub const TIMER_SLACK: u64 = MICROSECOND;
    /// How often a ledger is checked to be in place: at each wake-up of an idle thread.
    pub const ENTRY_CHECK_INTERVAL: u64 = 100 * MILLISECOND;
    /// A change to the node's policy counts once it has lasted this long, which is more than saving it takes.
    pub const POLICY_SETTLING: u64 = 50 * MILLISECOND;
    /// Each check starts NVML, and can only lead to a warning.
    pub const OUTSIDER_CHECK_INTERVAL: u64 = 30 * SECOND;
    /// A process that is ending may be on the GPU a moment longer than in the ledger.
    pub const OUTSIDER_RECHECK_DELAY: u64 = 100 * MILLISECOND;

    pub mod turn {
        use super::*;

        /// A turn outlives an empty queue by this long, since more work usually follows a wait at once.
        pub const GRACE: u64 = 200 * MICROSECOND;
        /// After so many pauses in a row that were longer, the turn ends with the work.
        pub const LONG_PAUSES: u32 = 3;
        /// Work that has not moved for this long stops holding the turn: longer than most kernels.
        pub const STALL: u64 = 100 * MILLISECOND;
        /// Work that is this late may be waiting for the job's work on another GPU.
        pub const LATE: u64 = 500 * MICROSECOND;
        /// The shortest sleep between polls: a few times what a poll costs.
        pub const LEAST_POLL: u64 = 25 * MICROSECOND;
        /// The same while nobody waits for the work in flight to end.
        pub const LEISURELY_POLL: u64 = MILLISECOND;
        /// The same for a call that waits for room behind a collective.
        pub const COLLECTIVE_POLL: u64 = 100 * MICROSECOND;
        /// How often the job is looked for on other GPUs, which opens every ledger.
        pub const GANG_SEARCH_INTERVAL: u64 = SECOND / 2;
    }

    pub mod window {
        use super::*;

        /// What a call counts for against a window's launches. A task counts for less, since the master
        /// gives long kernels back to the driver.
        pub const LAUNCH_LOAD: u64 = 16;
        pub const TASK_LOAD: u64 = 1;
        /// A stream stays fed while one of this many batches in its window is replaced.
        pub const BATCHES_IN_WINDOW: u64 = 4;
        /// Markers in a stream. Only one that stalls, or has a long run of collectives, can have so many.
        pub const MOST_MARKERS: usize = 1024;
        /// Under a compute limit, a stream may have this many launches in flight after a wait or a pause,
        /// and one more for each that ends. A new phase may run the same kernels for far longer.
        pub const FIRST_LAUNCHES: u64 = 4;
        /// A first launch whose call takes this long is loading its kernel. Others take microseconds.
        pub const SLOW_CALL: u64 = 2 * MILLISECOND;
        /// How long a collective, or work that was never measured, may take before it seems stuck.
        pub const UNKNOWN_TIME: u64 = 50 * MILLISECOND;
        /// The same for whatever the job had queued while it took no turns.
        pub const BACKLOG_TIME: u64 = 200 * MILLISECOND;
        /// A stream that was fed this recently is not queried, since that would seal its master.
        pub const QUIET: u64 = 50 * MICROSECOND;
        /// How long a default stream may seem busy on account of other streams: two usual windows.
        pub const AMBIGUITY: u64 = 8 * MILLISECOND;
    }

    pub mod overdue {
        use super::*;

        /// How long overdue work holds back its job's calls: at first, and once it has often needed one.
        pub const LONGEST_TIMEOUT: u64 = 100 * MILLISECOND;
        pub const SHORTEST_TIMEOUT: u64 = 2 * MILLISECOND;
        /// Work that moves this soon after a call was let through was waiting for it.
        pub const PROMPTLY: u64 = 10 * MILLISECOND;
        /// Without such a sign, the timeout doubles in this time.
        pub const RECOVERY: u64 = SECOND;
    }

    pub mod costs {
        use super::*;

        /// Past this, all is measured again. Only a program that keeps making kernels or graphs gets there.
        pub const MOST_KEYS: usize = 1 << 15;
        /// The bounds of an estimate. Anything longer fills every window alike.
        pub const LEAST_COST: u64 = 100;
        pub const MOST_COST: u64 = SECOND;
        /// Work that takes this many times as long as before has changed, and is believed at once.
        pub const SURPRISE: u64 = 4;
        /// Enough for new work to get a marker of its own, and to keep only one or two such in flight.
        pub const UNKNOWN_COST: u64 = 2 * MILLISECOND;
        /// A smaller overrun may be the host's delay in polling.
        pub const LEAST_OVERRUN: u64 = MILLISECOND;
        /// Work that seems to wait is given so many runs before it may hold calls back again.
        pub const WAITING_RUNS: u8 = 32;
        /// Of so many runs in a row, one is likely to have had the GPU to itself.
        pub const RECENT_RUNS: usize = 3;
    }

    pub mod sampler {
        use super::*;

        /// Between samples: 200 a second give a job's GPU time to about a percent.
        pub const LEAST_INTERVAL: u64 = 5 * MILLISECOND;
        /// A query takes the driver's lock for about a hundredth of this.
        pub const INTERVAL_FOR_EACH_STREAM: u64 = 200 * MICROSECOND;
        /// Once all streams have been idle for this long, sampling stops until the next call.
        pub const REST_AFTER: u64 = SECOND;
        /// A job that is alone is sampled less often once it has had so many samples, down to this interval.
        pub const LONE_SAMPLES: u64 = 50;
        pub const LONE_INTERVAL: u64 = 50 * MILLISECOND;
    }

    pub mod usage {
        use super::*;

        /// A peak that has grown by this factor is saved at once, and a smaller one with the next check.
        pub const PEAK_GROWTH: f64 = 1.125;
        /// How often an entry is written though nothing has changed, which tells when its job was last seen.
        pub const RENEWAL: u64 = 10 * SECOND;
        /// How long a save waits for another thread's, which takes microseconds.
        pub const SAVE_TIMEOUT: Duration = millis(100);
    }
}

pub mod collective {
    use super::*;

    /// How long a communicator's end waits for other threads to leave it. NCCL releases them in
    /// milliseconds, so one that stays is blocked on another rank.
    pub const USERS_TIMEOUT: Duration = seconds(5);
    /// When to warn of a missing rank. Each has just left the program's own call, so none is far behind.
    pub const LATE_RANK_WARNING: Duration = seconds(30);
    /// How long a context's first communicator waits for the GPU to be idle: above a step of training.
    pub const LOAD_TIMEOUT: Duration = seconds(10);
    /// A context's communicators that can have `direct`. Their signals fill one page.
    pub const MOST_COMMUNICATORS: usize = 512;
    /// For each GPU. It covers data, tensor and expert parallelism twice, and NCCL has about a hundred multicast slots.
    pub const MOST_DUPLICATES: usize = 8;
    /// Above what NCCL takes to make a communicator of thousands of ranks.
    pub const DUPLICATE_TIMEOUT: Duration = seconds(300);
    /// The ranks begin the test of their links together, and it takes microseconds, or a few time slices.
    pub const SELF_TEST_TIMEOUT: Duration = seconds(10);
    /// Once a peer has gone, how often to look whether a kernel has missed it. It only delays a message.
    pub const LOST_PEER_LOOK: Duration = millis(100);
    /// What each gives in the test of the links: a full step of one block.
    pub const SELF_TEST_WORDS: usize = 256;
    /// An Allreduce crosses the links once while its bytes, times the ranks beyond two, are at most this: 64 KiB
    /// on 8 GPUs. A second crossing saves about three times those bytes, which NVLink carries in 3 µs.
    pub const ONE_CROSSING_BYTES: u64 = 384 << 10;
    /// The part with which the bandwidth of `direct` is timed. It takes several times as long as a small one.
    pub const DIRECT_PROBE_BYTES: usize = 256 << 10;
    /// What `auto` has measured is used for up to this long, so that a disturbance is not kept for ever.
    pub const TABLE_LIFETIME: Duration = seconds(7 * 24 * 3600);
    /// Samples for each timing. It is unlikely that all are disturbed.
    pub const SAMPLES: usize = 3;
    /// A sample's runs add up to about this long, which is a thousand times an event's resolution.
    pub const SAMPLE_TIME: Duration = micros(500);
    /// Runs in a sample at most, which bounds the calls that small sizes queue.
    pub const MOST_RUNS: f64 = 8.0;
    /// Free bytes for each byte of the trials' buffer. The rest is left to the program and other jobs.
    pub const FREE_MEMORY_PER_TRIAL_BYTE: usize = 8;
}
