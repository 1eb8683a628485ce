// How fast one thread, and two at once, post launches or 8-byte puts into streams of their own.
// Bursts are timed, and the rings drain between them.

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "tally_client.h"

// The lead-in makes each stream a guest of an open master.
constexpr int LEAD_IN = 6, BURST = 256;

// Opens once both threads are running at the same moment, which on a busy machine is rare: they
// could not meet so many times in a row otherwise.
class Gate {
    std::atomic<unsigned> arrivals{0};

public:
    void pass() {
        for (int meeting = 0; meeting < 8; meeting++) {
            unsigned opens_at = (arrivals++ | 1) + 1;
            while (arrivals < opens_at) {
            }
        }
    }
};

// Binds the calling thread to the first or the last core that it may use.
void take_core(bool last) {
    cpu_set_t allowed, only;
    CHECK(sched_getaffinity(0, sizeof allowed, &allowed));
    int core = last ? CPU_SETSIZE - 1 : 0;
    while (!CPU_ISSET(core, &allowed)) core += last ? -1 : 1;
    CPU_ZERO(&only);
    CPU_SET(core, &only);
    CHECK(sched_setaffinity(0, sizeof only, &only));
}

struct alignas(128) Poster {
    Tally tally;
    bool puts = false;
    CUdeviceptr target = 0;
    unsigned long long *source = nullptr;
    double started = 0, ended = 0;

    void post(int count) {
        if (!puts) return tally.launch(count);
        for (int done = 0; done < count; done++)
            CHECK(cuMemcpyHtoDAsync(target, source, sizeof *source, tally.stream));
    }

    void play(Gate &gate, bool bursts) {
        ++*source;
        for (int post_number = 0; post_number < LEAD_IN; post_number++) {
            post(1);
            gate.pass();
        }
        started = seconds_now();
        if (bursts) post(BURST);
        ended = seconds_now();
        gate.pass();
        CHECK(cuStreamSynchronize(tally.stream));
    }

    void check() const {
        unsigned long long found = 0;
        CHECK(puts ? cuMemcpyDtoH(&found, target, sizeof found)
                   : cuMemcpyDtoH(&found, tally.total, sizeof(unsigned)));
        EXPECT(found == (puts ? *source : tally.launches));
    }
};

int main(int argc, char **argv) {
    expect_arguments(argc, 3, "posting launches|puts FATBIN BURSTS");
    int bursts = atoi(argv[3]);
    Poster posters[2], &first = posters[0], &second = posters[1];
    for (Poster &poster : posters) {
        poster.puts = is(argv[1], "puts");
        poster.tally.load_module(read_file(argv[2]));
        CHECK(cuMemAlloc(&poster.target, sizeof *poster.source));
        CHECK(cuMemAllocHost((void **)&poster.source, sizeof *poster.source));
        *poster.source = 0;
        CHECK(cuCtxSynchronize());
        poster.post(1);
        CHECK(cuCtxSynchronize());
    }

    // The second thread sits out every other burst, so the two measures are interleaved.
    Gate gate;
    CUcontext context;
    CHECK(cuCtxGetCurrent(&context));
    std::thread other([&] {
        take_core(true);
        CHECK(cuCtxSetCurrent(context));
        for (int round = 0; round < 2 * bursts; round++) second.play(gate, round % 2);
    });
    take_core(false);
    Samples alone, together;
    for (int round = 0; round < 2 * bursts; round++) {
        first.play(gate, true);
        double start = std::min(first.started, second.started);
        if (round % 2) together.add((std::max(first.ended, second.ended) - start) / (2 * BURST));
        else alone.add((first.ended - first.started) / BURST);
    }
    other.join();

    for (const Poster &poster : posters) poster.check();
    // Lower quartiles: many bursts lose a core, or pay for opening a master that closed itself.
    printf("{\"alone_nanoseconds\": %.1f, \"together_nanoseconds\": %.1f}\n",
           alone.nanoseconds(0.25), together.nanoseconds(0.25));
}
