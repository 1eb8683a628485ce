// Long work whose result shows a block or a node that is lost, repeated or out of order.
#pragma once

#include "../cases.h"
#include "../linger.h"

// The first round of each is timed whole. A busy host can spoil a timing, which then counts for three more.
constexpr unsigned ROUNDS = 12;

// These cases run beside an idle job of higher priority.
inline Expectation outranked() { return by_default(); }

inline Expectation whole(const char *reason) {
    return outranked()
        .at_least(std::string("unsliced_reasons.") + reason, 1)
        .at_most("launches.sliced", 0)
        .at_most("graphs.segmented", 0);
}

inline cudaStream_t new_stream() {
    cudaStream_t stream;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

inline unsigned sm_count() {
    int count;
    OK(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, 0));
    return count;
}
