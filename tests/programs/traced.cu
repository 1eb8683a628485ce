// What the trace's markers could change. With an argument, launches are taken to block.
#include "sharing/occupy.h"

__global__ void nothing() {}

__global__ void await(const volatile unsigned *flag) {
    while (!*flag) __nanosleep(20000);
}

__global__ void release(volatile unsigned *flag) { *flag = 1; }

static void a_refused_launch_orders_no_streams() {
    unsigned *const flag = mapped<unsigned>();
    const cudaStream_t waiting = new_stream(cudaStreamDefault), releasing = new_stream(cudaStreamDefault);
    // A kernel's first launch loads it, which waits for the context.
    release<<<1, 1>>>(flag), await<<<1, 1>>>(flag), nothing<<<1, 1>>>();
    OK(cudaDeviceSynchronize());
    *flag = 0;
    await<<<1, 1, 0, waiting>>>(flag);
    nothing<<<1, 2048>>>();
    CHECK(cudaGetLastError() != cudaSuccess);
    release<<<1, 1, 0, releasing>>>(flag);
    OK(cudaDeviceSynchronize());
}

int main(int count, char **) {
    unsigned *word, copy;
    OK(cudaMalloc(&word, sizeof copy));
    for (int round = 0; round < 20; round++) {
        if (count > 1) nothing<<<1, 1>>>();
        else OK(cudaMemcpy(&copy, word, sizeof copy, cudaMemcpyDeviceToHost));
        OK(cudaStreamQuery(nullptr));
    }
    if (count > 1) return 0;

    a_refused_launch_orders_no_streams();
    for (int thread = 0; thread < 300; thread++) {
        std::thread([] {
            nothing<<<1, 1, 0, cudaStreamPerThread>>>();
            OK(cudaStreamSynchronize(cudaStreamPerThread));
        }).join();
    }
}
