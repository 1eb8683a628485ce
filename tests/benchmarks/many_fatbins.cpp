// Launches one kernel from each copy of fatbin_unit.cu, once, and prints its peak resident memory.

#include <cuda_runtime_api.h>

#include "measure.h"

constexpr unsigned MOST_UNITS = 4096;
static void (*units[MOST_UNITS])(unsigned *total);
static unsigned unit_count;

void register_unit(void (*launch_one)(unsigned *total)) {
    EXPECT(unit_count < MOST_UNITS);
    units[unit_count++] = launch_one;
}

// getrusage would also count the process that this one was forked from.
static long peak_kibibytes() {
    FILE *status = fopen("/proc/self/status", "r");
    EXPECT(status);
    long peak = 0;
    for (char line[256]; fgets(line, sizeof line, status);) sscanf(line, "VmHWM: %ld", &peak);
    fclose(status);
    EXPECT(peak > 0);
    return peak;
}

int main() {
    unsigned *total, found;
    CHECK(cudaMalloc((void **)&total, sizeof found));
    CHECK(cudaMemset(total, 0, sizeof found));
    for (unsigned unit = 0; unit < unit_count; unit++) units[unit](total);
    CHECK(cudaMemcpy(&found, total, sizeof found, cudaMemcpyDeviceToHost));
    EXPECT(found == unit_count);
    printf("{\"peak_kibibytes\": %ld}\n", peak_kibibytes());
}
