// The device's half of a lane's handshake. shim/src/master/handshake.rs has the host's half, and a
// model of this one that must change with it.
#pragma once

#include "layout.cuh"
#include "ordering.cuh"

struct Intake {
    uint64_t head;
    uint64_t tail;
    uint64_t born;
    // The tail will not move again.
    bool is_last;

    __device__ void open(const MasterArguments& arguments) {
        head = tail = arguments.start;
        born = nanoseconds();
        is_last = false;
        host::store_relaxed(&arguments.control->phase, RUNNING);
    }

    // Returns the bytes of tasks that wait in the ring, or zero when the residency is over.
    __device__ uint32_t await_tasks(const MasterArguments& arguments) {
        const uint64_t idle_since = nanoseconds();
        for (uint32_t polls = 0; !is_last; ++polls) {
            read_tail(arguments);
            if (is_last) break;
            const uint64_t now = nanoseconds();
            const bool is_idle = tail == head && now - idle_since >= arguments.idle_nanoseconds;
            if (is_idle || now - born >= arguments.age_nanoseconds) close(arguments);
            if (tail != head) break;
            pause_after(polls);
        }
        return tail - head;
    }

    __device__ void finish(const MasterArguments& arguments, uint32_t bytes) {
        head += bytes;
        // Pairs with the host's acquire of `done`, which then sees all that these tasks wrote.
        host::store_release(&arguments.control->done, head);
    }

  private:
    // Pairs with the host's release of the tail. One acquire serves every task below that tail:
    // what CUDA orders before a launch either happened before the host queued it, or is a call
    // that sealed the lane first.
    __device__ void read_tail(const MasterArguments& arguments) {
        const uint64_t word = host::load_acquire(&arguments.control->tail);
        tail = word & ~SEALED;
        is_last = word & SEALED;
    }

    __device__ void close(const MasterArguments& arguments) {
        host::store_relaxed(&arguments.control->phase, CLOSING);
        // Pairs with the host's fence: it sees CLOSING, or the read below sees its task.
        host::fence();
        read_tail(arguments);
        is_last = true;
        host::store_relaxed(&arguments.control->phase, tail | FINAL);
    }
};
