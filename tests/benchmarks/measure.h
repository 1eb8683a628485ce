// Checks, arguments and clocks for the benchmarks and the hardware check's programs.

#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

// For a call of either CUDA API: both give zero for success.
#define CHECK(call) require_zero((call), #call, __FILE__, __LINE__)
#define EXPECT(condition) require_zero(!(condition), "!(" #condition ")", __FILE__, __LINE__)

inline void require_zero(int value, const char *expression, const char *file, int line) {
    if (value == 0) return;
    fprintf(stderr, "%s:%d: %s gave %d\n", file, line, expression, value);
    exit(1);
}

inline void expect_arguments(int argc, int wanted, const char *usage) {
    if (argc == wanted + 1) return;
    fprintf(stderr, "usage: %s\n", usage);
    exit(2);
}

inline bool is(const char *word, const char *wanted) { return strcmp(word, wanted) == 0; }

inline double seconds_now() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

// Durations in seconds.
class Samples {
    static constexpr int CAPACITY = 4096;
    double seconds[CAPACITY];
    int count = 0;

public:
    void add(double duration) {
        EXPECT(count < CAPACITY);
        seconds[count++] = duration;
    }

    double nanoseconds(double quantile = 0.5) {
        EXPECT(count > 0);
        qsort(seconds, count, sizeof(double), [](const void *left, const void *right) {
            double a = *(const double *)left, b = *(const double *)right;
            return (a > b) - (a < b);
        });
        return seconds[int(count * quantile)] * 1e9;
    }
};
