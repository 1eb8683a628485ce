// Workloads on one short signal each.

#pragma once

#include "workload.h"

// One band of a filter bank over 2,048 samples: filter, keep every eighth, spread out, filter.
struct FilterBank : Gives<float, 2048> {
    static constexpr int TAPS = 32, FACTOR = 8, KEPT = COUNT / FACTOR;
    static constexpr double TOLERANCE = 1e-4;

    struct Input {
        float analysis[TAPS], synthesis[TAPS], samples[COUNT];
    };

    static void generate(Input &input) {
        fill_with_noise(input.analysis);
        fill_with_noise(input.synthesis);
        fill_with_noise(input.samples);
    }

    static __host__ __device__ float analyse(const Input &input, int at) {
        float sum = 0;
        for (int tap = 0; tap < TAPS && tap <= at; tap++)
            sum += input.analysis[tap] * input.samples[at - tap];
        return sum;
    }

    static __host__ __device__ float synthesise(const Input &input, const float *kept, int at) {
        float sum = 0;
        for (int tap = at % FACTOR; tap < TAPS && tap <= at; tap += FACTOR)
            sum += input.synthesis[tap] * kept[(at - tap) / FACTOR];
        return sum;
    }

    static __device__ void run(const Input &input, float *output) {
        __shared__ float kept[KEPT];
        for (int at = threadIdx.x; at < KEPT; at += THREADS) kept[at] = analyse(input, at * FACTOR);
        __syncthreads();
        for (int at = threadIdx.x; at < COUNT; at += THREADS)
            output[at] = synthesise(input, kept, at);
    }

    static void reference(const Input &input, float *output) {
        float kept[KEPT];
        for (int at = 0; at < KEPT; at++) kept[at] = analyse(input, at * FACTOR);
        for (int at = 0; at < COUNT; at++) output[at] = synthesise(input, kept, at);
    }
};

// The power in each of 8 beams, steered by complex weights over 8 channels of 256 samples.
struct Beamformer : Gives<float, 8 * 256>, ByElement<Beamformer> {
    static constexpr int BEAMS = 8, CHANNELS = 8, SAMPLES = 256;
    static constexpr double TOLERANCE = 1e-3;

    // Real and imaginary parts alternate.
    struct Input {
        float weights[BEAMS * CHANNELS * 2], samples[CHANNELS * SAMPLES * 2];
    };

    static void generate(Input &input) {
        fill_with_noise(input.weights);
        fill_with_noise(input.samples);
    }

    static __host__ __device__ float element(const Input &input, int index) {
        float real = 0, imaginary = 0;
        for (int channel = 0; channel < CHANNELS; channel++) {
            const float *weight = &input.weights[2 * (index / SAMPLES * CHANNELS + channel)];
            const float *sample = &input.samples[2 * (channel * SAMPLES + index % SAMPLES)];
            real += weight[0] * sample[0] - weight[1] * sample[1];
            imaginary += weight[0] * sample[1] + weight[1] * sample[0];
        }
        return real * real + imaginary * imaginary;
    }
};
