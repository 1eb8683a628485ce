// Launches at random moments, so that tasks race with a master that closes the instant it is idle.
// The result shows a task that was lost, repeated or run out of order.

#include "../benchmarks/measure.h"

__host__ __device__ unsigned fold(unsigned digest, unsigned serial) {
    return digest * 1664525 + serial;
}

__global__ void record(unsigned *digest, unsigned serial) { *digest = fold(*digest, serial); }

int main(int argc, char **argv) {
    expect_arguments(argc, 2, "handshake LAUNCHES LONGEST_PAUSE_MICROSECONDS");
    unsigned launches = atoi(argv[1]), expected = 0, *digest, *digest_on_device;
    double longest_pause = atof(argv[2]) * 1e-6;
    cudaStream_t stream;
    CHECK(cudaStreamCreate(&stream));
    // Read in place, since a copy would seal the master.
    CHECK(cudaHostAlloc(&digest, sizeof *digest, cudaHostAllocMapped));
    CHECK(cudaHostGetDevicePointer(&digest_on_device, digest, 0));
    *digest = 0;

    for (unsigned serial = 1; serial <= launches; serial++) {
        record<<<1, 1, 0, stream>>>(digest_on_device, serial);
        expected = fold(expected, serial);
        // Waiting often keeps the master close behind the host, which is where the race is.
        if (serial % 5 == 0 || serial == launches) {
            CHECK(cudaStreamSynchronize(stream));
            if (*digest != expected) {
                fprintf(stderr, "wrong after launch %u\n", serial);
                return 1;
            }
        }
        double until = seconds_now() + drand48() * drand48() * longest_pause;
        while (seconds_now() < until) {
        }
    }
    CHECK(cudaGetLastError());
    printf("digest %08x\n", *digest);
}
