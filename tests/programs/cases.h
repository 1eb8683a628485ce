// The frame of a test program: named cases that check themselves and print digests of their results.
//
//   PROGRAM --list   prints each case and its expectation, as a line of JSON
//   PROGRAM CASE     runs one, and exits 0 if it holds
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include <cuda_runtime.h>
#include <unistd.h>

#include "expectation.h"

struct Case {
    const char *name;
    Expectation expectation;
    void (*run)();
};

inline std::vector<Case> &all_cases() {
    static std::vector<Case> cases;
    return cases;
}

#define CASE(name, expectation)                                                                         \
    static void case_##name();                                                                          \
    static const bool listed_##name = (all_cases().push_back({#name, expectation, case_##name}), true); \
    static void case_##name()

// Skips the exit handlers, which might wait for the very work that went wrong.
#define FAIL(format, ...) \
    (fprintf(stderr, "%s:%d: " format "\n", __FILE__, __LINE__, __VA_ARGS__), fflush(nullptr), _exit(1))

#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))

// For calls of the runtime and of the driver alike.
#define RETURNS(wanted, call)                                                              \
    do {                                                                                   \
        const int returned = (call);                                                       \
        if (returned != int(wanted)) FAIL("%s gave %d, not %s", #call, returned, #wanted); \
    } while (0)

#define OK(call) RETURNS(0, call)

using Words = std::vector<unsigned>;

// One step of a hash. Order matters to it, so a task that is lost, repeated or reordered shows.
__host__ __device__ inline unsigned mix(unsigned state, unsigned value) {
    state = (state ^ value) * 0x9e3779b1u;
    return state ^ (state >> 15);
}

// Work that takes as long as it is told to.
__host__ __device__ inline unsigned ground(unsigned word, unsigned turns) {
    for (unsigned turn = 0; turn < turns; turn++) word = mix(word, turn);
    return word;
}

// `count` words that depend only on `seed`.
inline Words noise(size_t count, unsigned seed = 1) {
    Words words(count);
    for (size_t i = 0; i < count; i++) words[i] = mix(mix(seed, 0x5bd1e995u), i) * 0x85ebca6bu + 1;
    return words;
}

// Device memory that is freed with its scope.
template <class T = unsigned> class Buffer {
  public:
    explicit Buffer(const std::vector<T> &values) : size_(values.size()) {
        OK(cudaMalloc(&device_, size_ * sizeof(T)));
        write(values);
    }
    explicit Buffer(size_t size) : Buffer(std::vector<T>(size)) {}
    Buffer(const Buffer &) = delete;
    ~Buffer() { OK(cudaFree(device_)); }

    operator T *() const { return device_; }

    void write(const std::vector<T> &values) {
        OK(cudaMemcpy(device_, values.data(), size_ * sizeof(T), cudaMemcpyHostToDevice));
        // A copy from pageable memory may return early, and non-blocking streams would not wait.
        OK(cudaStreamSynchronize(nullptr));
    }

    std::vector<T> read() const {
        OK(cudaGetLastError());
        std::vector<T> values(size_);
        OK(cudaMemcpy(values.data(), device_, size_ * sizeof(T), cudaMemcpyDeviceToHost));
        return values;
    }

  private:
    T *device_;
    size_t size_;
};

// Host memory that kernels use at the same address, so reading it takes no call that would seal.
class Mapped {
  public:
    explicit Mapped(const Words &values) : size_(values.size()) {
        OK(cudaHostAlloc(&host_, size_ * sizeof(unsigned), cudaHostAllocMapped | cudaHostAllocPortable));
        write(values);
    }
    explicit Mapped(size_t size) : Mapped(Words(size)) {}
    Mapped(const Mapped &) = delete;
    ~Mapped() { OK(cudaFreeHost(host_)); }

    operator unsigned *() const { return host_; }
    void write(const Words &values) { memcpy(host_, values.data(), size_ * sizeof(unsigned)); }
    Words read() const { return Words(host_, host_ + size_); }

  private:
    unsigned *host_;
    size_t size_;
};

template <class T> void print_digest(const char *label, const std::vector<T> &values) {
    uint64_t digest = 0xcbf29ce484222325;
    const auto *bytes = reinterpret_cast<const unsigned char *>(values.data());
    for (size_t i = 0; i < values.size() * sizeof(T); i++) digest = (digest ^ bytes[i]) * 0x100000001b3;
    printf("%s %016llx\n", label, static_cast<unsigned long long>(digest));
}

inline void require_equal(const char *label, const Words &got, const Words &wanted) {
    CHECK(got.size() == wanted.size() && !got.empty());
    for (size_t i = 0; i < got.size(); i++) {
        if (got[i] != wanted[i]) FAIL("%s[%zu] is %#x, not %#x", label, i, got[i], wanted[i]);
    }
}

// Checks a result against the CPU's, and prints its digest.
inline void verify(const char *label, const Words &got, const Words &wanted) {
    require_equal(label, got, wanted);
    print_digest(label, got);
}

// Some codes differ between CUDA's versions, so a refusal is printed for comparison.
inline void print_refusal(const char *label, int status) {
    if (status == 0) FAIL("%s succeeded", label);
    printf("%s %d\n", label, status);
}

int main(int count, char **arguments) {
    const char *wanted = count == 2 ? arguments[1] : "";
    if (strcmp(wanted, "--list") == 0) {
        for (const Case &each : all_cases()) each.expectation.print_json(each.name);
        return 0;
    }
    for (const Case &each : all_cases()) {
        if (strcmp(wanted, each.name) == 0) {
            each.run();
            return 0;
        }
    }
    fprintf(stderr, "usage: %s --list | CASE\n", arguments[0]);
    return 2;
}
