// The master: a resident kernel that runs the tasks of one lane, in order.
//
// The leader fetches tasks in batches. While each fits its own block, a barrier is all that lies
// between two of them. At the first task that asks for more, it stages the rest of the batch for
// the crew, and tasks are then ordered by counting arrivals.

#include "crew.cuh"
#include "intake.cuh"

// Defined by the rewriter; kernels/src/task.rs gives the contract.
extern "C" __device__ void warpshim_run_body(uint32_t body, uint32_t task, uint32_t block, uint32_t thread,
                                             uint32_t shared, uint32_t barrier);

// A sealed master may still be draining while the next one runs, so each lane has its own crew.
__device__ Crew warpshim_crews[LANES];

extern __shared__ __align__(SHARED_ALIGN) char warpshim_arena[];

// A block's state lives in shared memory, which leaves the registers to the bodies.
// Thread 0 writes it; the others read it after a barrier.
struct Block {
    uint4 batch[BATCH_BYTES / sizeof(uint4)];
    uint32_t batch_bytes;
    // This block's place in the crew; the leader's is 0.
    uint32_t rank;
    // Blocks that work on the batch.
    uint32_t members;
    Call call;
    Intake intake;
    uint64_t task_began;
};

__shared__ Block self;

namespace {

__device__ bool is_first_thread() { return threadIdx.x == 0; }

__device__ const TaskHeader& task_at(uint32_t offset) {
    return *reinterpret_cast<const TaskHeader*>(reinterpret_cast<const char*>(self.batch) + offset);
}

// The batch may end in the middle of a task, which the next batch fetches again.
__device__ bool has_task_at(uint32_t offset) {
    return offset < self.batch_bytes && offset + task_at(offset).bytes <= self.batch_bytes;
}

// Runs the task's blocks `rank`, `rank + width` and so on, several side by side.
__device__ void run_share(const TaskHeader& task, uint32_t rank, uint32_t width) {
    const uint32_t warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    // This is warp / warps_per_block, in a third of a division's time.
    const uint32_t slot = __popc(__ballot_sync(~0u, (lane + 1) * task.warps_per_block <= warp));

    for (uint32_t first = rank;;) {
        const uint32_t block = first + slot * width;
        if (slot < task.blocks_at_once && block < task.blocks) {
            __syncwarp();
            warpshim_run_body(task.body, __cvta_generic_to_shared(&task), block,
                              threadIdx.x - slot * task.warps_per_block * 32,
                              __cvta_generic_to_shared(warpshim_arena) + slot * task.shared_stride, slot + 1);
        }
        first += task.blocks_at_once * width;
        if (first >= task.blocks) break;
        // The next task block takes over this one's shared memory.
        if (task.shared_stride != 0) sync_block();
    }
    sync_block();
}

__device__ void report_time(const MasterArguments& arguments, const TaskHeader& task) {
    const uint64_t elapsed = min(nanoseconds() - self.task_began, uint64_t{UINT32_MAX});
    host::store_relaxed(&arguments.timings[task.body], uint64_t{task.timed} << 48 | uint64_t{task.width} << 32 | elapsed);
}

// Stages the batch from `offset` on, and calls every block that has checked in.
__device__ void call_crew(Crew& crew, uint32_t offset) {
    const uint32_t bytes = self.batch_bytes - offset;
    if (threadIdx.x < bytes / sizeof(uint4)) crew.staged[threadIdx.x] = self.batch[offset / sizeof(uint4) + threadIdx.x];
    // Every thread has read `members` by now, and the release below covers what they staged.
    sync_block();
    if (is_first_thread()) {
        self.members = gpu::load_relaxed(&crew.checked_in);
        self.call = self.call.next(self.members, bytes);
        gpu::store_relaxed(&crew.copied, 0);
        gpu::store_relaxed(&crew.arrivals, 0);
        gpu::store_release(&crew.call, self.call.word);
    }
    sync_block();
}

// Runs this block's part of the batch, and returns the bytes of whole tasks in it.
//
// Every member walks the same tasks and so expects the same arrivals. None arrives for a task
// before all earlier arrivals are in, which makes one running count enough.
__device__ uint32_t run_batch(const MasterArguments& arguments, Crew& crew) {
    uint32_t offset = 0, expected = 0;
    // The leader ran the last task alone, since the call, and has not told the others.
    bool leader_owes_arrival = false;

    for (; has_task_at(offset); offset += task_at(offset).bytes) {
        const TaskHeader& task = task_at(offset);
        if (task.width > 1 && self.members == 0) call_crew(crew, offset);
        const uint32_t rank = self.rank, width = max(min(uint32_t{task.width}, self.members), 1u);
        const bool keeps_time = rank == 0 && is_first_thread() && task.timed;

        if (width > 1 && leader_owes_arrival) {
            if (rank == 0 && is_first_thread()) gpu::increment_release(&crew.arrivals);
            ++expected;
        }
        if (rank < width) {
            // The leader waits after each task instead, so it is always up to date here.
            if (rank != 0) {
                if (is_first_thread()) await_count(&crew.arrivals, expected);
                sync_block();
            }
            if (keeps_time) self.task_began = nanoseconds();
            run_share(task, rank, width);
            if (width > 1 && is_first_thread()) gpu::increment_release(&crew.arrivals);
        }
        if (width > 1) {
            expected += width;
            if (rank == 0) {
                if (is_first_thread()) await_count(&crew.arrivals, expected);
                sync_block();
            }
        }
        leader_owes_arrival = width == 1 && self.members > 1;
        if (keeps_time) report_time(arguments, task);
    }
    return offset;
}

// The leader's next batch comes from the ring. Returns false when there will be no more.
__device__ bool fetch_batch(const MasterArguments& arguments) {
    if (is_first_thread()) {
        self.batch_bytes = min(self.intake.await_tasks(arguments), BATCH_BYTES);
        self.members = 0;
    }
    sync_block();
    const uint32_t position = self.intake.head + threadIdx.x * sizeof(uint4);
    if (threadIdx.x < self.batch_bytes / sizeof(uint4)) {
        self.batch[threadIdx.x] = __ldcv(&arguments.ring[position % RING_BYTES / sizeof(uint4)]);
    }
    sync_block();
    return self.batch_bytes != 0;
}

// A helper's next batch comes from the leader. Returns false when it is dismissed.
__device__ bool receive_batch(Crew& crew) {
    if (is_first_thread()) {
        do self.call = crew.await_call(self.call);
        while (self.call.word != Call::DISMISSED && self.call.members() <= self.rank);
        self.members = self.call.members();
        self.batch_bytes = self.call.word == Call::DISMISSED ? 0 : self.call.bytes();
    }
    sync_block();
    if (self.batch_bytes == 0) return false;
    if (threadIdx.x < self.batch_bytes / sizeof(uint4)) self.batch[threadIdx.x] = __ldcg(&crew.staged[threadIdx.x]);
    sync_block();
    if (is_first_thread()) gpu::increment_release(&crew.copied);
    return true;
}

}  // namespace

extern "C" __global__ void __launch_bounds__(MASTER_THREADS) warpshim_master(const MasterArguments arguments) {
    Crew& crew = warpshim_crews[arguments.lane];
    if (is_first_thread()) {
        self.rank = crew.check_in();
        self.call = {0};
        if (self.rank == 0) self.intake.open(arguments);
    }
    sync_block();

    while (self.rank == 0 ? fetch_batch(arguments) : receive_batch(crew)) {
        const uint32_t bytes = run_batch(arguments, crew);
        // No thread still reads the batch when thread 0 goes for the next.
        sync_block();
        if (self.rank == 0 && is_first_thread()) {
            self.intake.finish(arguments, bytes);
            if (self.members > 1) await_count(&crew.copied, self.members - 1);
        }
    }

    if (is_first_thread()) {
        if (self.rank == 0) gpu::store_relaxed(&crew.call, Call::DISMISSED);
        crew.check_out();
    }
}
