// Launches a kernel that is named as NCCL's are, and loads no NCCL.
#include "cases.h"

__global__ void ncclDevKernel_Generic() {}

CASE(launch, by_default()) {
    ncclDevKernel_Generic<<<1, 1>>>();
    OK(cudaDeviceSynchronize());
}
