// Built with no PTX in any form.
#include "cases.h"

__global__ void count_launch(unsigned *count) { ++*count; }

// The software GPU cannot run machine code and says so. That answer too must come through unchanged.
CASE(launches_get_the_drivers_answer, native("no-ptx")) {
    Mapped count(1);
    unsigned accepted = 0;
    for (int launch = 0; launch < 5; launch++) {
        count_launch<<<1, 1>>>(count);
        const cudaError_t status = cudaGetLastError();
        CHECK(status == cudaSuccess || status == cudaErrorNotSupported);
        accepted += status == cudaSuccess;
    }
    OK(cudaDeviceSynchronize());
    verify("count", count.read(), {accepted});
}
