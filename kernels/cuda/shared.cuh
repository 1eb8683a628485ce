// A shared master runs the tasks of many lanes side by side, after Pagoda.
//
// Its blocks are independent. In each, a few warps are captains. A captain claims a lane that has
// tasks, fetches a batch, borrows the warps and shared memory that the batch needs, runs it with that
// team, and gives everything back. So a slow task holds up its own lane and no other.
#pragma once

#include "lookout.cuh"
#include "pool.cuh"
#include "run_task.cuh"

namespace shared {

// A captain writes this before it summons its team.
struct Post {
    // A task is read before it is known to lie within the batch, so there is one spare piece.
    uint4 batch[GUEST_TASK_BYTES / sizeof(uint4) + 1];
    uint32_t batch_bytes;
    Loan loan;
    uint32_t slot;
    Stopwatch stopwatch;
};

struct Block {
    Post posts[CAPTAINS];
    Lookout lookout;
    Pool pool;
    // For each warp: zero, or one more than the captain that wants it.
    uint32_t summons[WARPS];
};

__device__ inline Block& self();

// What the tasks that can run now need, at the most.
struct Needs {
    uint32_t task_bytes = 0, warps = 1, shared_bytes = 0;
};

// A batch stops short of a wait whose lane has not got there. Waiting with the claim and a captain
// could leave none for that lane.
__device__ inline Needs survey(const Post& post, uint32_t bytes) {
    const uint32_t start = __cvta_generic_to_shared(post.batch);
    Needs needs;
    for (Task task = Task::at(start); task.is_within(start + bytes); task = task.next()) {
        if (task.body() == WAIT_BODY) {
            const auto* done = reinterpret_cast<const uint64_t*>(task.payload()[0]);
            if (!__all_sync(~0u, host::load_relaxed(done) >= task.payload()[1])) break;
            // Pairs with the other lane's release. A blocked wait must not keep emptying the L1 cache.
            host::load_acquire(done);
        }
        needs.task_bytes += task.bytes();
        needs.warps = max(needs.warps, task.busy_warps());
        needs.shared_bytes = max(needs.shared_bytes, task.shared_stride() * task.blocks_at_once());
    }
    return needs;
}

// Fetches a batch, and summons a team for as much of it as can run.
__device__ inline void prepare(const MasterArguments& arguments, uint32_t captain, Claim claim) {
    Post& post = self().posts[captain];
    const uint32_t lane = threadIdx.x % 32, bytes = min(claim.bytes, GUEST_TASK_BYTES);
    const uint4* ring = arguments.ring + self().lookout.lane_of(claim.slot) * (RING_STRIDE / sizeof(uint4));
    const uint64_t head = self().lookout.intakes[claim.slot].head;

    // Both loads cross the bus together.
    static_assert(GUEST_TASK_BYTES == 2 * 32 * sizeof(uint4), "each thread fetches two pieces");
    uint4 pieces[2] = {};
    for (uint32_t half = 0; half < 2; ++half) {
        const uint32_t offset = (half * 32 + lane) * sizeof(uint4);
        if (offset < bytes) pieces[half] = read_ring(ring, head, offset);
    }
    post.batch[lane] = pieces[0];
    post.batch[32 + lane] = pieces[1];
    __syncwarp();

    const Needs needs = survey(post, bytes);
    const Loan loan = self().pool.borrow(needs.warps - 1, needs.shared_bytes);
    if (lane == 0) {
        post.batch_bytes = needs.task_bytes;
        post.loan = loan;
        post.slot = claim.slot;
    }
    __syncwarp();
    // Pairs with `await_summons`.
    if (loan.warps >> lane & 1) block::store_release(&self().summons[lane], captain + 1);
}

// Returns the captain that wants this warp, or CAPTAINS when the residency is over.
__device__ inline uint32_t await_summons(uint32_t warp) {
    // The lowest free warps are always borrowed first, so only the others may sleep long.
    const uint32_t longest_nap = warp < CAPTAINS + 7 ? 250 : 2000;
    for (uint32_t nap = 64;; nap = min(nap + nap / 4, longest_nap)) {
        uint32_t summons = 0;
        if (threadIdx.x % 32 == 0) {
            summons = block::load_acquire(&self().summons[warp]);
            if (summons != 0) self().summons[warp] = 0;
            // That is set only when no lane is claimed, so no summons is missed.
            if (block::load_acquire(&self().lookout.is_over)) summons = CAPTAINS + 1;
        }
        summons = __shfl_sync(~0u, summons, 0);
        if (summons != 0) {
            __syncwarp();
            return summons - 1;
        }
        __nanosleep(nap);
    }
}

__device__ inline void run_batch(const MasterArguments& arguments, uint32_t captain) {
    Post& post = self().posts[captain];
    const uint32_t warp = threadIdx.x / 32, members = post.loan.warps | 1u << captain;
    const uint32_t place = __popc(members & ((1u << warp) - 1));
    const uint32_t arena = arena_start() + __clz(__brev(post.loan.chunks)) % 32 * CHUNK_BYTES;
    // The host lets a task with barriers run one block at a time, so one barrier serves.
    const Team team{place * 32 + threadIdx.x % 32, arena, captain + 1, captain + 1, threadIdx.x == captain * 32};
    const uint32_t start = __cvta_generic_to_shared(post.batch), warps = __popc(members);
    run_alone(arguments, team, start, start + post.batch_bytes, post.stopwatch,
              [&] { sync_warps(team.first_barrier + CAPTAINS, warps); });
}

__device__ inline void run(const MasterArguments& arguments, Crew& crew, uint32_t rank) {
    const uint32_t warp = threadIdx.x / 32;
    if (warp == 0) {
        self().lookout.open(arguments, rank);
        self().summons[threadIdx.x] = 0;
        if (is_first_thread()) self().pool.fill();
    }
    sync_block();

    for (;;) {
        uint32_t captain = warp;
        if (warp < CAPTAINS) {
            const Claim claim = self().lookout.await_claim(arguments, crew);
            if (claim.bytes == 0) break;
            prepare(arguments, captain, claim);
        } else if ((captain = await_summons(warp)) == CAPTAINS) {
            break;
        }

        run_batch(arguments, captain);

        // Every task ended with the team's barrier, so the captain's first thread speaks for it.
        if (warp < CAPTAINS) {
            const Post& post = self().posts[warp];
            self().pool.give_back(post.loan);
            if (threadIdx.x % 32 == 0) self().lookout.release(crew, post.slot, post.batch_bytes);
            if (post.batch_bytes == 0) __nanosleep(500);
            __syncwarp();
        }
    }
    sync_block();
}

}  // namespace shared
