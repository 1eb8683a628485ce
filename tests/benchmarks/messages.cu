// Rates of one-sided transfers, by direction, thread count and size. Each thread has a stream and
// buffers of its own, posts a window of copies, and flushes them with a stream synchronise.

#include <pthread.h>

#include "measure.h"

constexpr int MOST_THREADS = 8;
constexpr size_t BUFFER_BYTES = 4 << 20;
constexpr size_t SIZES[] = {8, 64, 512, 4 << 10, 64 << 10, 1 << 20};

struct Direction {
    const char *name;
    cudaMemcpyKind kind;
};
constexpr Direction DIRECTIONS[] = {
    {"put", cudaMemcpyHostToDevice},
    {"get", cudaMemcpyDeviceToHost},
    {"local", cudaMemcpyDeviceToDevice},
};

struct Point {
    cudaMemcpyKind kind;
    size_t bytes, window;
    double seconds;
    pthread_barrier_t start_line;
};

struct Sender {
    cudaStream_t stream;
    // `pattern` and its twin on the device never change.
    unsigned char *pattern, *pattern_on_device, *landing, *landing_on_device;
    Point *point;
    long messages;
    double started, ended;

    void prepare() {
        CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        for (auto pinned : {&pattern, &landing}) CHECK(cudaMallocHost(pinned, BUFFER_BYTES));
        for (auto own : {&pattern_on_device, &landing_on_device})
            CHECK(cudaMalloc(own, BUFFER_BYTES));
        for (size_t at = 0; at < BUFFER_BYTES; at++) pattern[at] = 1 + lrand48() % 255;
        CHECK(cudaMemcpy(pattern_on_device, pattern, BUFFER_BYTES, cudaMemcpyHostToDevice));
    }

    void send() {
        size_t bytes = point->bytes, span = point->window * bytes;
        auto *from = point->kind == cudaMemcpyHostToDevice ? pattern : pattern_on_device;
        auto *to = point->kind == cudaMemcpyDeviceToHost ? landing : landing_on_device;
        memset(landing, 0, span);
        CHECK(cudaMemsetAsync(landing_on_device, 0, span, stream));
        CHECK(cudaStreamSynchronize(stream));

        pthread_barrier_wait(&point->start_line);
        long sent = 0;
        started = seconds_now();
        do {
            for (size_t at = 0; at < span; at += bytes)
                CHECK(cudaMemcpyAsync(to + at, from + at, bytes, point->kind, stream));
            CHECK(cudaStreamSynchronize(stream));
            sent += point->window;
        } while (seconds_now() - started < point->seconds);
        ended = seconds_now();
        messages = sent;
        pthread_barrier_wait(&point->start_line);

        if (to != landing)
            CHECK(cudaMemcpyAsync(landing, to, span, cudaMemcpyDeviceToHost, stream));
        CHECK(cudaStreamSynchronize(stream));
        EXPECT(memcmp(landing, pattern, span) == 0);
    }
};

static Sender senders[MOST_THREADS];

double messages_a_second(Point point, int threads) {
    if (point.window * point.bytes > BUFFER_BYTES) point.window = BUFFER_BYTES / point.bytes;
    pthread_t workers[MOST_THREADS];
    CHECK(pthread_barrier_init(&point.start_line, nullptr, threads));
    for (int index = 0; index < threads; index++) {
        senders[index].point = &point;
        auto send = [](void *sender) { return ((Sender *)sender)->send(), sender; };
        CHECK(pthread_create(&workers[index], nullptr, send, &senders[index]));
    }
    double messages = 0, first = INFINITY, last = 0;
    for (int index = 0; index < threads; index++) {
        CHECK(pthread_join(workers[index], nullptr));
        messages += senders[index].messages;
        first = fmin(first, senders[index].started);
        last = fmax(last, senders[index].ended);
    }
    CHECK(pthread_barrier_destroy(&point.start_line));
    return messages / (last - first);
}

int main(int argc, char **argv) {
    expect_arguments(argc, 4, "messages MOST_THREADS WINDOW SECONDS_A_POINT WARM_UP_SECONDS");
    int most_threads = atoi(argv[1]);
    size_t window = atoi(argv[2]);
    EXPECT(most_threads > 0 && most_threads <= MOST_THREADS && window > 0);
    for (int index = 0; index < most_threads; index++) senders[index].prepare();
    CHECK(cudaDeviceSynchronize());

    // In slices, so that the context is idle now and then.
    for (double end = seconds_now() + atof(argv[4]); seconds_now() < end;) {
        messages_a_second({cudaMemcpyHostToDevice, SIZES[0], window, 0.05}, most_threads);
        CHECK(cudaDeviceSynchronize());
    }

    const char *separator = "{\"points\": [";
    for (Direction direction : DIRECTIONS) {
        for (int threads = 1; threads <= most_threads; threads *= 2) {
            for (size_t bytes : SIZES) {
                double rate =
                    messages_a_second({direction.kind, bytes, window, atof(argv[3])}, threads);
                printf("%s[\"%s\", %d, %zu, %.0f]", separator, direction.name, threads, bytes,
                       rate);
                separator = ", ";
            }
        }
    }
    printf("]}\n");
}
