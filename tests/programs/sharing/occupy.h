// Work of a known length, and the ways in which a job can keep a GPU busy with it.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

#include <cuda_runtime.h>
#include <unistd.h>

#include "../linger.h"

// Skips the exit handlers, which might wait for the very work that went wrong.
#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), _exit(1)))
#define OK(call) CHECK(int(call) == 0)

using Counter = unsigned long long;

inline long microseconds() {
    using namespace std::chrono;
    return duration_cast<std::chrono::microseconds>(steady_clock::now().time_since_epoch()).count();
}

// Has the GPU for `length` microseconds, and adds them to `done`.
__global__ void occupy(unsigned length, Counter *done) {
    linger(length);
    atomicAdd_system(done, length);
}

// The same for each wave of its blocks.
__global__ void occupy_in_waves(unsigned length, unsigned wave, Counter *done) {
    linger(length);
    if (blockIdx.x % wave == 0) atomicAdd_system(done, length);
}

// The master can run this one.
__global__ void count_one(Counter *done) { *done += 1; }

// Zeroed host memory that kernels use at the same address.
template <class T> T *mapped(size_t count = 1) {
    T *memory;
    OK(cudaHostAlloc(&memory, count * sizeof(T), cudaHostAllocMapped | cudaHostAllocPortable));
    std::fill_n(memory, count, 0);
    return memory;
}

inline cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
    cudaStream_t stream;
    OK(cudaStreamCreateWithFlags(&stream, flags));
    return stream;
}

inline cudaGraphExec_t end_capture(cudaStream_t stream) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&executable, graph));
    OK(cudaGraphDestroy(graph));
    return executable;
}

// A thread that repeats a step of `launches` launches, each `length` microseconds long, and a wait. One that
// `keeps_busy` waits for the step before, so its job has work even while the host is slow to wake it.
class Load {
  public:
    // The microseconds of work that all loads have launched.
    static inline std::atomic<Counter> launched{0};

    Load(std::string kind, unsigned length, unsigned launches, bool keeps_busy, Counter *done)
        : kind_(kind), length_(length), launches_(launches), keeps_busy_(keeps_busy), done_(done) {
        int device;
        OK(cudaGetDevice(&device));
        thread_ = std::thread([this, device] { OK(cudaSetDevice(device)), run(); });
    }

    ~Load() {
        is_over_ = true;
        thread_.join();
    }

  private:
    static constexpr int STREAMS = 4;
    // In microseconds: a node of the load `nodes`, and a wave of the load `waves`.
    static constexpr unsigned PART = 200;
    // So much that an SM holds only a few blocks, which spares the software GPU's host.
    static constexpr unsigned SHARED_BYTES = 48 << 10;

    bool has_graph() const { return kind_ == "graph" || kind_ == "nodes"; }

    static unsigned blocks_in_wave() {
        int sms, blocks;
        OK(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0));
        OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, occupy_in_waves, 1, SHARED_BYTES));
        return sms * blocks;
    }

    void run() {
        for (int stream = 0; stream < STREAMS; stream++) streams_[stream] = new_stream();
        wave_ = kind_ == "waves" ? blocks_in_wave() : 0;
        if (has_graph()) {
            const unsigned nodes = kind_ == "graph" ? 5 : length_ / PART;
            OK(cudaStreamBeginCapture(streams_[0], cudaStreamCaptureModeThreadLocal));
            for (unsigned node = 0; node < nodes; node++) occupy<<<1, 1, 0, streams_[0]>>>(length_ / nodes, done_);
            graph_ = end_capture(streams_[0]);
        }
        cudaEvent_t ends[2];
        for (cudaEvent_t &end : ends) OK(cudaEventCreateWithFlags(&end, cudaEventDisableTiming));
        for (unsigned step = 0; !is_over_; step++) {
            for (unsigned index = 0; index < launches_; index++) launch(index), launched += length_;
            if (keeps_busy_) {
                OK(cudaEventRecord(ends[step % 2], stream_of(launches_ - 1)));
                OK(cudaEventSynchronize(ends[1 - step % 2]));
            } else {
                end_step();
            }
        }
        if (keeps_busy_) end_step();
    }

    void end_step() {
        if (kind_ == "overlap") usleep(length_ * launches_ * 4 / 5);
        if (kind_ == "per-thread") OK(cudaStreamSynchronize(cudaStreamPerThread));
        else OK(kind_ == "eager" ? cudaStreamSynchronize(nullptr) : cudaDeviceSynchronize());
        if (kind_ == "phases") usleep(length_ * launches_);
    }

    cudaStream_t stream_of(unsigned launch) const {
        if (kind_ == "eager" || kind_ == "phases" || kind_ == "overlap") return nullptr;
        if (kind_ == "per-thread") return cudaStreamPerThread;
        if (kind_ == "streams") return streams_[launch % STREAMS];
        CHECK(has_graph() || kind_ == "tasks" || kind_ == "waves");
        return streams_[0];
    }

    void launch(unsigned index) {
        if (has_graph()) OK(cudaGraphLaunch(graph_, stream_of(index)));
        else if (wave_) occupy_in_waves<<<length_ / PART * wave_, 1, SHARED_BYTES, stream_of(index)>>>(PART, wave_, done_);
        else if (kind_ == "tasks") count_one<<<1, 1, 0, stream_of(index)>>>(done_);
        else occupy<<<1, 1, 0, stream_of(index)>>>(length_, done_);
        OK(cudaGetLastError());
    }

    const std::string kind_;
    const unsigned length_, launches_;
    const bool keeps_busy_;
    Counter *const done_;
    cudaStream_t streams_[STREAMS];
    unsigned wave_;
    cudaGraphExec_t graph_;
    std::atomic<bool> is_over_{false};
    std::thread thread_;
};
