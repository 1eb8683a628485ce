// The kernel that the host-path benchmarks launch. It has three parameters, as a typical one might.

extern "C" __global__ void tally(unsigned *total, unsigned amount, unsigned thread) {
    if (blockIdx.x * blockDim.x + threadIdx.x == thread) *total += amount;
}
