// Places a task's blocks on the warps of one block of the master.
//
// All 32 warps pass through here for every task, and an SM issues four instructions a cycle, so
// what an idle warp executes counts eight times over.
#pragma once

#include <stddef.h>

#include "layout.cuh"
#include "ordering.cuh"

// Defined by the rewriter; kernels/src/task.rs gives the contract.
extern "C" __device__ void warpshim_run_body(uint32_t body, uint32_t task, uint32_t block, uint32_t thread,
                                             uint32_t shared, uint32_t barrier);

extern __shared__ __align__(SHARED_ALIGN) char warpshim_arena[];

// A task in shared memory. The start of its header comes in one load.
struct Task {
    uint32_t address;
    uint4 words;

    __device__ static Task at(uint32_t address) {
        Task task{address};
        asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(task.words.x), "=r"(task.words.y), "=r"(task.words.z), "=r"(task.words.w)
                     : "r"(address)
                     : "memory");
        return task;
    }

    __device__ uint32_t bytes() const { return half<offsetof(TaskHeader, bytes)>(); }
    __device__ uint32_t width() const { return half<offsetof(TaskHeader, width)>(); }
    __device__ uint32_t body() const { return half<offsetof(TaskHeader, body)>(); }
    __device__ uint32_t timed() const { return half<offsetof(TaskHeader, timed)>(); }
    __device__ uint32_t warps_per_block() const { return half<offsetof(TaskHeader, warps_per_block)>(); }
    __device__ uint32_t blocks_at_once() const { return half<offsetof(TaskHeader, blocks_at_once)>(); }
    __device__ uint32_t shared_stride() const { return word<offsetof(TaskHeader, shared_stride)>(); }
    __device__ uint32_t blocks() const {
        return static_cast<const TaskHeader*>(__cvta_shared_to_generic(address))->blocks;
    }

    __device__ Task next() const { return at(address + bytes()); }

    // A batch may end in the middle of a task, which the next batch fetches again.
    __device__ bool is_within(uint32_t end) const { return address < end && address + bytes() <= end; }

  private:
    template <size_t OFFSET>
    __device__ uint32_t word() const {
        static_assert(OFFSET < sizeof(uint4), "the field is among the words");
        return OFFSET < 4 ? words.x : OFFSET < 8 ? words.y : OFFSET < 12 ? words.z : words.w;
    }

    template <size_t OFFSET>
    __device__ uint32_t half() const {
        return word<OFFSET>() >> OFFSET % 4 * 8 & 0xffff;
    }
};

// Runs the task's blocks `rank`, `rank + width` and so on, several side by side. The caller's next
// barrier ends the share.
__device__ inline void run_share(const Task& task, uint32_t rank, uint32_t width) {
    const uint32_t warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const uint32_t busy_warps = task.warps_per_block() * task.blocks_at_once();
    if (warp >= busy_warps) return;
    // This is warp / warps_per_block, in a third of a division's time.
    const uint32_t slot = __popc(__ballot_sync(~0u, (lane + 1) * task.warps_per_block() <= warp));

    for (uint32_t first = rank;;) {
        const uint32_t block = first + slot * width;
        if (block < task.blocks()) {
            warpshim_run_body(task.body(), task.address, block, threadIdx.x - slot * task.warps_per_block() * 32,
                              __cvta_generic_to_shared(warpshim_arena) + slot * task.shared_stride(), slot + 1);
        }
        first += task.blocks_at_once() * width;
        if (first >= task.blocks()) return;
        // The next task block takes over this one's shared memory.
        if (task.shared_stride() != 0) {
            asm volatile("barrier.sync %0, %1;" ::"n"(TASK_BARRIERS + 1), "r"(busy_warps * 32) : "memory");
        }
        __syncwarp();
    }
}
