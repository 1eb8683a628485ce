// A split launch keeps its place among the program's other work, and ends as the kernel would.
#pragma once

#include <atomic>

#include "kernels.h"
#include "threads.h"

CASE(pieces_follow_and_precede_the_streams_other_work, split(12)) {
    const cudaStream_t stream = new_stream();
    const Mapped start(noise(COUNT)), end(COUNT);
    const Buffer<> one(COUNT), other(COUNT);
    const size_t bytes = COUNT * sizeof(unsigned);
    Words wanted = start.read();
    OK(cudaMemcpyAsync(one, start, bytes, cudaMemcpyHostToDevice, stream));
    for (unsigned round = 0; round < 4; round++) {
        reflect<<<BLOCKS, THREADS, 0, stream>>>(other, one, round);
        reflect<<<BLOCKS, THREADS, 0, stream>>>(one, other, 7);
        reflect<<<1, COUNT, 0, stream>>>(other, one, 8);
        reflect<<<BLOCKS, THREADS, 0, stream>>>(end, other, 9);
        OK(cudaMemcpyAsync(one, end, bytes, cudaMemcpyHostToDevice, stream));
        for (const unsigned salt : {round, 7u, 8u, 9u}) wanted = reflected(wanted, salt);
    }
    OK(cudaStreamSynchronize(stream));
    verify("chain", end.read(), wanted);
}

// Holds a stream up until it goes out of scope.
class Dam {
  public:
    explicit Dam(cudaStream_t stream) : stream_(stream) { OK(cudaLaunchHostFunc(stream, hold, &is_open_)); }
    ~Dam() {
        is_open_ = true;
        OK(cudaStreamSynchronize(stream_));
    }

  private:
    static void hold(void *is_open) {
        while (!*static_cast<std::atomic<bool> *>(is_open)) usleep(1000);
    }

    cudaStream_t stream_;
    std::atomic<bool> is_open_{false};
};

CASE(a_held_up_stream_holds_up_no_other, split(3)) {
    const cudaStream_t held = new_stream(), free = new_stream();
    const Buffer<> from(noise(COUNT)), late(COUNT);
    const Mapped early(COUNT);
    reflect<<<BLOCKS, THREADS, 0, held>>>(late, from, 1);
    {
        const Dam dam(held);
        reflect<<<BLOCKS, THREADS, 0, held>>>(late, from, 2);
        reflect<<<BLOCKS, THREADS, 0, free>>>(early, from, 3);
        OK(cudaStreamSynchronize(free));
        verify("early", early.read(), reflected(noise(COUNT), 3));
        RETURNS(cudaErrorNotReady, cudaStreamQuery(held));
    }
    verify("late", late.read(), reflected(noise(COUNT), 2));
}

// A fork that found the queue full would block while it holds back every other thread's calls.
CASE(no_fork_is_queued_behind_a_long_backlog,
     in_pieces().at_least("launches.split", 3).at_most("launches.split", 40).at_least("whole_reasons.busy", 60)) {
    const cudaStream_t stream = new_stream();
    const Buffer<> one(noise(COUNT)), other(COUNT);
    Words wanted = noise(COUNT);
    const auto there_and_back = [&](unsigned salt) {
        reflect<<<BLOCKS, THREADS, 0, stream>>>(other, one, salt);
        reflect<<<BLOCKS, THREADS, 0, stream>>>(one, other, salt);
        wanted = reflected(reflected(wanted, salt), salt);
    };
    // The program's own kernel is loaded by this.
    reflect<<<1, COUNT, 0, stream>>>(other, one, 0);
    there_and_back(0);
    {
        const Dam dam(stream);
        for (unsigned round = 1; round < 50; round++) there_and_back(round);
    }
    verify("chain", one.read(), wanted);
}

CASE(a_backlog_that_drains_is_waited_for, split(100)) {
    const Buffer<> one(noise(COUNT)), other(COUNT);
    Words wanted = noise(COUNT);
    for (unsigned round = 0; round < 50; round++) {
        reflect<<<BLOCKS, THREADS>>>(other, one, round);
        reflect<<<BLOCKS, THREADS>>>(one, other, round);
        wanted = reflected(reflected(wanted, round), round);
    }
    verify("chain", one.read(), wanted);
}

CASE(a_pending_cancellation_outlasts_a_split_launch, split(1)) {
    const Buffer<> one(noise(COUNT)), other(COUNT);
    // The program's own kernel is loaded by this, since the driver's loading may act on a cancellation.
    reflect<<<1, COUNT>>>(other, one, 1);
    with_cancellation_pending([&] { reflect<<<BLOCKS, THREADS>>>(one, other, 2); });
    verify("chain", one.read(), reflected(reflected(noise(COUNT), 1), 2));
}

CASE(no_piece_is_loaded_while_the_gpu_may_be_waiting_for_the_program, split(1).at_least("whole_reasons.loading", 2)) {
    const cudaStream_t stream = new_stream();
    const Buffer<> one(noise(COUNT)), other(COUNT);
    // The program's own kernel is loaded by this.
    reflect<<<1, COUNT, 0, stream>>>(other, one, 1);
    {
        const Dam dam(stream);
        reflect<<<BLOCKS, THREADS, 0, stream>>>(one, other, 2);
        reflect<<<BLOCKS, THREADS, 0, stream>>>(other, one, 3);
    }
    reflect<<<BLOCKS, THREADS>>>(one, other, 4);
    verify("chain", one.read(), reflected(reflected(reflected(reflected(noise(COUNT), 1), 2), 3), 4));
}

// Takes long between its load and its store, so a launch that ran beside another would lose a count.
__global__ void count_slowly(unsigned *counts, unsigned turns) {
    const unsigned before = counts[global_index()];
    counts[global_index()] = before + 1 + (ground(before, turns) == 0);
}

CASE(launches_of_several_threads_in_one_stream_never_overlap, in_pieces().at_least("launches.split", 2)) {
    constexpr unsigned ROUNDS = 600, TURNS = 100;
    const Buffer<> counts(COUNT);
    count_slowly<<<BLOCKS, THREADS>>>(counts, TURNS);
    on_threads(3, [&](unsigned thread) {
        // A single block is never split. A thread that wakes may do so in the middle of a fork.
        for (unsigned round = 0; round < ROUNDS; round++) {
            if (thread != 2) count_slowly<<<BLOCKS, THREADS>>>(counts, TURNS);
            else count_slowly<<<1, COUNT>>>(counts, TURNS);
            if (thread != 0 || round % 4 == 0) usleep(1);
        }
    });
    verify("counts", counts.read(), Words(COUNT, 1 + 3 * ROUNDS));
}

CASE(one_stream_at_a_time_fills_a_kernels_mirrors, split(3).at_least("whole_reasons.busy", 1)) {
    const cudaStream_t held = new_stream(), free = new_stream();
    const Buffer<> late(noise(COUNT)), early(noise(COUNT));
    salt_words<<<BLOCKS, THREADS, 0, held>>>(late, 0);
    {
        const Dam dam(held);
        salt_words<<<BLOCKS, THREADS, 0, held>>>(late, 0);
        salt_words<<<BLOCKS, THREADS, 0, free>>>(early, 0);
    }
    salt_words<<<BLOCKS, THREADS, 0, free>>>(early, 0);
    OK(cudaDeviceSynchronize());
    verify("salted", early.read(), late.read());
}

__global__ void stray_in_last_block(unsigned *words) {
    words[blockIdx.x == gridDim.x - 1 ? size_t(1) << 36 : global_index()] = 1;
}

CASE(a_fault_in_a_peers_piece_is_the_programs_error, split(1)) {
    unsigned *words;
    OK(cudaMalloc(&words, COUNT * sizeof(unsigned)));
    stray_in_last_block<<<BLOCKS, THREADS>>>(words);
    RETURNS(cudaErrorIllegalAddress, cudaStreamSynchronize(nullptr));
    RETURNS(cudaErrorIllegalAddress, cudaMemset(words, 0, 4));
    puts("faulted");
}

__global__ void overrun_in_last_block(unsigned *words, int far) {
    extern __shared__ unsigned tile[];
    tile[threadIdx.x + (blockIdx.x == gridDim.x - 1 ? far : 0)] = 1;
    __syncthreads();
    words[global_index()] = tile[threadIdx.x];
}

CASE(a_shared_memory_overrun_in_a_peers_piece_is_the_programs_error, split(1)) {
    unsigned *words;
    OK(cudaMalloc(&words, COUNT * sizeof(unsigned)));
    overrun_in_last_block<<<BLOCKS, THREADS, THREADS * sizeof(unsigned)>>>(words, 4000);
    RETURNS(cudaErrorIllegalAddress, cudaStreamSynchronize(nullptr));
    puts("faulted");
}

CASE(the_program_may_reset_and_connect_its_gpus, split(3)) {
    for (unsigned life = 0; life < 3; life++) {
        {
            const Buffer<> from(noise(COUNT)), to(COUNT);
            reflect<<<BLOCKS, THREADS>>>(to, from, life);
            int current, is_peer = 0;
            OK(cudaGetDevice(&current));
            CHECK(current == 0);
            if (GPUS > 1) OK(cudaDeviceCanAccessPeer(&is_peer, 1, 0));
            if (is_peer) {
                OK(cudaSetDevice(1));
                OK(cudaDeviceEnablePeerAccess(0, 0));
                OK(cudaDeviceReset());
                OK(cudaSetDevice(0));
            }
            verify("reflected", to.read(), reflected(noise(COUNT), life));
        }
        OK(cudaDeviceReset());
    }
}
