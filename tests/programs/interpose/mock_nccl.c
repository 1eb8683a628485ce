// An NCCL that, like the real one, calls its own exports and looks the driver up for itself.
#include "mock.h"

int ncclAllReduce(long from, long to, size_t count, int type, int operation, long communicator, long stream) {
    printf(COPY_NAME " ncclAllReduce %ld %ld %zu %d %d %ld %ld\n", from, to, count, type, operation, communicator, stream);
    return ((Copy *)resolve(open_library("libcuda.so.1", RTLD_LOCAL), "cuMemcpyAtoD", 12000, 0))(to, from, count);
}

int ncclBroadcast(long from, long to, size_t count, int type, int root, long communicator, long stream) {
    printf(COPY_NAME " ncclBroadcast %ld %ld %zu %d %d %ld %ld\n", from, to, count, type, root, communicator, stream);
    return 0;
}

int ncclBcast(long buffer, size_t count, int type, int root, long communicator, long stream) {
    return ncclBroadcast(buffer, buffer, count, type, root, communicator, stream);
}

int ncclCommInitRank(long *communicator, int ranks, Large id, int rank) {
    *communicator = ranks + rank + id.words[0] + id.words[15];
    return 0;
}
