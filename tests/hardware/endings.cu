// Programs that must end: with every stream in one hardware queue, and after a task faults.

#include "../benchmarks/measure.h"

constexpr int STREAMS = 12, RUN = 8;

__global__ void increment(unsigned *counter) { ++*counter; }

__global__ void await(const volatile unsigned *flag) {
    while (!*flag) {
    }
}

static unsigned *counters;

void launch_a_run(unsigned *counter, cudaStream_t stream) {
    for (int launch = 0; launch < RUN; launch++) increment<<<1, 1, 0, stream>>>(counter);
    CHECK(cudaGetLastError());
}

void expect_count(unsigned *counter, unsigned wanted) {
    unsigned count;
    CHECK(cudaMemcpy(&count, counter, sizeof count, cudaMemcpyDeviceToHost));
    EXPECT(count == wanted);
    printf("counted %u\n", count);
}

// One counter passes from stream to stream by events, with calls that drain the GPU in between.
void relay() {
    cudaStream_t streams[STREAMS];
    cudaEvent_t baton;
    CHECK(cudaEventCreateWithFlags(&baton, cudaEventDisableTiming));
    for (auto &stream : streams) CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    for (int leg = 0; leg < 3 * STREAMS; leg++) {
        cudaStream_t stream = streams[leg % STREAMS];
        CHECK(cudaStreamWaitEvent(stream, baton));
        launch_a_run(counters, stream);
        if (leg % 5 == 0) {
            void *spare;
            CHECK(cudaMalloc(&spare, 1 << 20));
            CHECK(cudaFree(spare));
        }
        CHECK(cudaEventRecord(baton, stream));
    }
    CHECK(cudaEventSynchronize(baton));
    expect_count(counters, 3 * STREAMS * RUN);
}

// A kernel waits for a flag that the host sets only after many launches in another stream.
void host_flag() {
    cudaStream_t waiting, working;
    unsigned *flag;
    CHECK(cudaStreamCreateWithFlags(&waiting, cudaStreamNonBlocking));
    CHECK(cudaStreamCreateWithFlags(&working, cudaStreamNonBlocking));
    CHECK(cudaMallocHost(&flag, sizeof *flag));
    // A lazy load would wait for the waiting kernel, with or without warpshim.
    launch_a_run(counters, working);
    CHECK(cudaDeviceSynchronize());

    *flag = 0;
    await<<<1, 1, 0, waiting>>>(flag);
    for (int run = 0; run < 16; run++) launch_a_run(counters, working);
    *(volatile unsigned *)flag = 1;
    CHECK(cudaDeviceSynchronize());
    expect_count(counters, 17 * RUN);
}

// Prints each error that follows a good run and one launch on `bad`.
void fault(unsigned *bad, bool poll) {
    launch_a_run(counters, 0);
    increment<<<1, 1>>>(bad);
    cudaError_t status;
    do status = poll ? cudaStreamQuery(0) : cudaStreamSynchronize(0);
    while (status == cudaErrorNotReady);
    EXPECT(status != cudaSuccess);
    printf("waiting: %s\n", cudaGetErrorName(status));
    increment<<<1, 1>>>(counters);
    printf("launching: %s\n", cudaGetErrorName(cudaGetLastError()));
    printf("synchronising: %s\n", cudaGetErrorName(cudaDeviceSynchronize()));
}

int main(int argc, char **argv) {
    expect_arguments(argc, 1, "endings relay|host-flag|bad-address|bad-address-polled|misaligned");
    CHECK(cudaMalloc(&counters, 2 * sizeof *counters));
    CHECK(cudaMemset(counters, 0, 2 * sizeof *counters));
    CHECK(cudaDeviceSynchronize());
    if (is(argv[1], "relay")) relay();
    else if (is(argv[1], "host-flag")) host_flag();
    else if (is(argv[1], "bad-address")) fault(nullptr, false);
    else if (is(argv[1], "bad-address-polled")) fault(nullptr, true);
    else if (is(argv[1], "misaligned")) fault((unsigned *)((char *)counters + 1), false);
    else EXPECT(!"a known case");
}
