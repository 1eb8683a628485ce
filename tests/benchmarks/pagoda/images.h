// Workloads that each make one small image.

#pragma once

#include "workload.h"

// A 64x64 tile of the Mandelbrot set. Tiles differ widely in how long they take.
struct Mandelbrot : Gives<unsigned char, 64 * 64>, ByElement<Mandelbrot> {
    static constexpr int SIDE = 64, MOST_ITERATIONS = 64;
    // Near the set's edge, a last bit decides when a point escapes.
    static constexpr int MOST_WRONG = COUNT / 100;

    struct Input {
        float left, top, pixel;
    };

    static void generate(Input &tile) {
        tile = {float(drand48() * 2.25 - 2), float(drand48() * 2 - 1.25), 0.5f / SIDE};
    }

    static __host__ __device__ Element element(const Input &tile, int index) {
        float real = tile.left + index % SIDE * tile.pixel;
        float imaginary = tile.top + index / SIDE * tile.pixel;
        float x = 0, y = 0;
        int iterations = 0;
        for (; iterations < MOST_ITERATIONS && x * x + y * y <= 4; iterations++) {
            float next_x = x * x - y * y + real;
            y = 2 * x * y + imaginary;
            x = next_x;
        }
        return iterations;
    }
};

// A 5x5 filter over a 64x64 image that comes with its border.
struct Convolution : Gives<float, 64 * 64>, ByElement<Convolution> {
    static constexpr int SIDE = 64, TAPS = 5, STRIDE = SIDE + TAPS - 1;
    static constexpr double TOLERANCE = 1e-4;

    struct Input {
        float filter[TAPS * TAPS], pixels[STRIDE * STRIDE];
    };

    static void generate(Input &input) {
        fill_with_noise(input.filter);
        fill_with_noise(input.pixels);
    }

    static __host__ __device__ float element(const Input &input, int index) {
        const float *corner = &input.pixels[index / SIDE * STRIDE + index % SIDE];
        float sum = 0;
        for (int y = 0; y < TAPS; y++)
            for (int x = 0; x < TAPS; x++)
                sum += input.filter[y * TAPS + x] * corner[y * STRIDE + x];
        return sum;
    }
};

// The cosine transform of each 8x8 block of a 64x64 image: rows into shared memory, then columns.
struct Dct8x8 : Gives<float, 64 * 64> {
    static constexpr int SIDE = 64;
    static constexpr double TOLERANCE = 1e-4;

    struct Input {
        float basis[8][8], pixels[COUNT];
    };

    static void generate(Input &input) {
        for (int frequency = 0; frequency < 8; frequency++)
            for (int at = 0; at < 8; at++)
                input.basis[frequency][at] =
                    sqrt(frequency ? 0.25 : 0.125) * cos((2 * at + 1) * frequency * M_PI / 16);
        fill_with_noise(input.pixels);
    }

    // The transform at `index`, along the direction in which neighbours are `step` apart.
    static __host__ __device__ float along(const Input &input, const float *from, int index,
                                           int step) {
        int frequency = index / step % 8;
        float sum = 0;
        for (int at = 0; at < 8; at++)
            sum += input.basis[frequency][at] * from[index + (at - frequency) * step];
        return sum;
    }

    static __device__ void run(const Input &input, float *output) {
        __shared__ float rows[COUNT];
        for (int index = threadIdx.x; index < COUNT; index += THREADS)
            rows[index] = along(input, input.pixels, index, 1);
        __syncthreads();
        for (int index = threadIdx.x; index < COUNT; index += THREADS)
            output[index] = along(input, rows, index, SIDE);
    }

    static void reference(const Input &input, float *output) {
        float columns[COUNT];
        for (int index = 0; index < COUNT; index++)
            columns[index] = along(input, input.pixels, index, SIDE);
        for (int index = 0; index < COUNT; index++) output[index] = along(input, columns, index, 1);
    }
};
