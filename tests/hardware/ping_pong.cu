// Times a word's round trip between the host and a spinning kernel, through pinned memory. No
// launch and synchronise on the master can be faster than this.

#include "../benchmarks/measure.h"

// Far enough apart to share no cache line.
struct Table {
    alignas(256) volatile int ping;
    alignas(256) volatile int pong;
};

__global__ void answer(Table *table, int rallies) {
    for (int rally = 1; rally <= rallies; rally++) {
        do __threadfence_system();
        while (table->ping != rally);
        table->pong = rally;
    }
}

int main(int argc, char **argv) {
    expect_arguments(argc, 1, "ping_pong RALLIES");
    int rallies = atoi(argv[1]);
    Table *table;
    CHECK(cudaMallocHost(&table, sizeof *table));
    table->ping = table->pong = 0;
    answer<<<1, 1>>>(table, rallies);
    CHECK(cudaGetLastError());

    Samples samples;
    for (int rally = 1; rally <= rallies; rally++) {
        double start = seconds_now();
        table->ping = rally;
        while (table->pong != rally) {
        }
        samples.add(seconds_now() - start);
    }
    CHECK(cudaDeviceSynchronize());
    printf("{\"nanoseconds\": %.1f}\n", samples.nanoseconds());
}
