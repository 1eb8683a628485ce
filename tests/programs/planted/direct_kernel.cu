// Drives the kernel of kernels/cuda/direct.cuh by itself, on two GPUs. Each case fails if one safeguard is missing.
#include "cases.h"
#include "direct.cuh"

constexpr uint32_t RANKS = 2, STEP = 2 * COLLECTIVE_THREADS, WORDS = 2 * STEP, EPOCHS = DIRECT_PEERS * DIRECT_SLOT_BYTES;

__global__ void exchange(const DirectArguments job) { direct::run(job); }
__global__ void dawdle() { __nanosleep(900000); }

template <class Work> void at_each_rank(Work work) {
    for (uint32_t rank = 0; rank < RANKS; rank++) {
        OK(cudaSetDevice(rank));
        work(rank);
    }
}

struct Pair {
    char *inboxes[RANKS];
    DirectSignals *signals;
    // For each call, both ranks' words at each rank.
    unsigned *buffers[RANKS];

    Pair() {
        OK(cudaHostAlloc(&signals, sizeof *signals, cudaHostAllocPortable));
        *signals = {};
        at_each_rank([&](uint32_t rank) {
            OK(cudaDeviceEnablePeerAccess(1 - rank, 0));
            OK(cudaMalloc(&inboxes[rank], EPOCHS + sizeof(DirectCounts)));
            OK(cudaMemset(inboxes[rank] + EPOCHS, 0, sizeof(DirectCounts)));
            OK(cudaMemset(inboxes[rank], 0, DIRECT_SLOT_BYTES));
            const Words start = noise(64 * RANKS * WORDS, rank + 1);
            OK(cudaMalloc(&buffers[rank], start.size() * sizeof(unsigned)));
            OK(cudaMemcpy(buffers[rank], start.data(), start.size() * sizeof(unsigned), cudaMemcpyHostToDevice));
            // A kernel's first launch waits for the GPU.
            DirectArguments nothing = {};
            nothing.inbox = uint64_t(inboxes[rank]);
            dawdle<<<1, 1>>>(), exchange<<<1, 1>>>(nothing);
        });
        set_epoch(2);
    }

    void set_epoch(uint32_t epoch) {
        synchronize();
        const uint32_t epochs[] = {epoch, epoch};
        at_each_rank([&](uint32_t rank) { OK(cudaMemcpy(inboxes[rank] + EPOCHS, epochs, sizeof epochs, cudaMemcpyHostToDevice)); });
        synchronize();
    }

    static void synchronize() {
        at_each_rank([](uint32_t) { OK(cudaDeviceSynchronize()); });
    }

    // Each rank gives so many of its words to the other.
    void launch(uint32_t rank, uint32_t call, const std::vector<uint32_t> &words) const {
        const auto part = [&](uint32_t of) { return DirectPart{of * WORDS * sizeof(unsigned), words[of] * sizeof(unsigned)}; };
        DirectArguments job = {{{uint64_t(inboxes[1 - rank]), part(1 - rank)}}, part(rank), uint64_t(inboxes[rank]), uint64_t(signals)};
        job.source = job.target = uint64_t(buffers[rank] + call * RANKS * WORDS);
        job.longest = std::max(part(0).bytes, part(1).bytes);
        job.peer_count = job.gathers = 1, job.position = rank;
        exchange<<<(std::max(words[0], words[1]) + STEP - 1) / STEP, COLLECTIVE_THREADS>>>(job);
    }

    std::vector<std::vector<uint32_t>> sizes;

    void gather(const std::vector<uint32_t> &words, int slow_rank = -1) {
        at_each_rank([&](uint32_t rank) {
            for (int times = 0; int(rank) == slow_rank && times < 3; times++) dawdle<<<1, 1>>>();
            launch(rank, sizes.size(), words);
        });
        sizes.push_back(words);
    }

    ~Pair() {
        synchronize();
        at_each_rank([&](uint32_t rank) {
            const Words theirs = noise(64 * RANKS * WORDS, 2 - rank);
            Words got(theirs.size());
            OK(cudaMemcpy(got.data(), buffers[rank], got.size() * sizeof(unsigned), cudaMemcpyDeviceToHost));
            for (uint32_t call = 0; call < sizes.size(); call++) {
                const uint32_t first = (call * RANKS + 1 - rank) * WORDS;
                CHECK(std::equal(&got[first], &got[first] + sizes[call][1 - rank], &theirs[first]));
            }
        });
    }
};

CASE(torn_stores, by_default()) {
    Pair pair;
    for (int call = 0; call < 60; call++) pair.gather({STEP, STEP});
}

// The quick rank finds the slow one's data waiting, and goes on to its next call.
CASE(a_slow_rank, by_default()) {
    Pair pair;
    for (int call = 0; call < 60; call++) pair.gather({STEP, STEP}, call % 3 ? -1 : call % 2);
}

CASE(blocks_that_start_in_any_order, by_default()) {
    Pair pair;
    for (int call = 0; call < 60; call++) pair.gather({WORDS, WORDS});
}

CASE(a_rank_that_gets_nothing, by_default()) {
    Pair pair;
    for (int call = 0; call < 6; call++) pair.gather({STEP, 0}, 1);
}

// The epoch comes round to that of a large call, and only small ones have been made since.
CASE(a_wrapped_epoch, by_default()) {
    Pair pair;
    pair.set_epoch(DIRECT_REFRESH_PERIOD - 2);
    pair.gather({STEP, STEP});
    for (int call = 0; call < 5; call++) pair.gather({1, 1});
    pair.set_epoch(DIRECT_REFRESH_PERIOD - 2);
    pair.gather({STEP, STEP}, 1);
}

CASE(a_killed_rank, by_default()) {
    Pair pair;
    OK(cudaSetDevice(0));
    pair.launch(0, 0, {1, 1});
    pair.signals->gone = 1;
    OK(cudaDeviceSynchronize());
    CHECK(pair.signals->has_failed);
}
