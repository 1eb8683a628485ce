// Reaches the driver and NCCL by direct linking.
#include "mock.h"

int ncclBcast(long buffer, size_t count, int type, int root, long communicator, long stream);
int ncclCommInitRank(long *communicator, int ranks, Large id, int rank);

static void driver(char **unused) {
    CHECK(cuInit(0) == 0);
    CHECK(cuLaunchKernel(1, 2, 3, 4, 5, 6, 7, 8, 9, (void **)10, (void **)11) == 0);
    CHECK(cuLaunchKernel_ptsz(1, 2, 3, 4, 5, 6, 7, 8, 9, NULL, NULL) == 0);
    CHECK(cuMemcpyAtoD_v2(1, 2, 3) == 0);
}

static void global_lookups(char **unused) {
    CHECK(cuInit(0) == 0);
    void *scopes[] = {RTLD_DEFAULT, RTLD_NEXT, open_library(NULL, RTLD_LOCAL)};
    for (size_t i = 0; i < COUNT(scopes); i++) {
        CHECK(need(scopes[i], "cuMemcpyAtoD_v2") == cuMemcpyAtoD_v2);
        CHECK(((Copy *)need(scopes[i], "cuMemcpyFuture"))(1, 2, 3) == 0);
        // Real drivers have this function, and the mock does not.
        CHECK(!dlsym(scopes[i], "cuGraphCreate") && strstr(dlerror(), "undefined symbol: cuGraphCreate"));
    }
}

static void collectives(char **unused) {
    CHECK(cuInit(0) == 0);
    long communicator;
    CHECK(ncclCommInitRank(&communicator, 1, (Large){{[0] = 20, [15] = 300}}, 4000) == 0);
    CHECK(communicator == 4321);
    CHECK(ncclAllReduce(1, 2, 3, 4, 5, communicator, 7) == 0);
    CHECK(ncclBcast(1, 2, 3, 4, communicator, 6) == 0);
}

int main(int argc, char **argv) {
    const Case cases[] = {CASE(driver), CASE(global_lookups), CASE(collectives)};
    return run_case(cases, COUNT(cases), argv);
}
