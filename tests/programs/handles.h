// Streams and events that are destroyed with their scope.
#pragma once

#include <atomic>

#include "cases.h"

class Stream {
  public:
    explicit Stream(unsigned flags = cudaStreamNonBlocking, int priority = 0) {
        OK(cudaStreamCreateWithPriority(&stream_, flags, priority));
    }
    Stream(const Stream &) = delete;
    ~Stream() { OK(cudaStreamDestroy(stream_)); }
    operator cudaStream_t() const { return stream_; }

  private:
    cudaStream_t stream_;
};

class Event {
  public:
    Event() { OK(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming)); }
    Event(const Event &) = delete;
    ~Event() { OK(cudaEventDestroy(event_)); }
    operator cudaEvent_t() const { return event_; }

    void order(cudaStream_t first, cudaStream_t then) const {
        OK(cudaEventRecord(event_, first));
        OK(cudaStreamWaitEvent(then, event_));
    }

  private:
    cudaEvent_t event_;
};

// Holds a stream back until it is opened.
struct Gate {
    std::atomic<bool> open{false};

    explicit Gate(cudaStream_t stream) { OK(cudaLaunchHostFunc(stream, wait, this)); }

    static void wait(void *gate) {
        while (!static_cast<Gate *>(gate)->open) usleep(200);
    }
};

// The first answer of `query` other than "not ready".
template <class Handle, class Object> cudaError_t poll(cudaError_t (*query)(Handle), const Object &object) {
    cudaError_t status;
    while ((status = query(object)) == cudaErrorNotReady) usleep(20);
    return status;
}
