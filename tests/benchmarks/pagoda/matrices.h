// Workloads on one small matrix each.

#pragma once

#include "workload.h"

// A 64x64 product, with the right-hand matrix staged in shared memory.
struct MatrixProduct : Gives<float, 64 * 64> {
    static constexpr int SIDE = 64;
    static constexpr double TOLERANCE = 1e-4;

    struct Input {
        float left[COUNT], right[COUNT];
    };

    static void generate(Input &input) {
        fill_with_noise(input.left);
        fill_with_noise(input.right);
    }

    static __host__ __device__ float entry(const float *left, const float *right, int index) {
        int row = index / SIDE, column = index % SIDE;
        float sum = 0;
        for (int k = 0; k < SIDE; k++) sum += left[row * SIDE + k] * right[k * SIDE + column];
        return sum;
    }

    static __device__ void run(const Input &input, float *output) {
        __shared__ float right[COUNT];
        for (int index = threadIdx.x; index < COUNT; index += THREADS)
            right[index] = input.right[index];
        __syncthreads();
        for (int index = threadIdx.x; index < COUNT; index += THREADS)
            output[index] = entry(input.left, right, index);
    }

    static void reference(const Input &input, float *output) {
        for (int index = 0; index < COUNT; index++)
            output[index] = entry(input.left, input.right, index);
    }
};

// Factors one sparse 32x32 block, such as a front of a multifrontal solver, skipping its zeros.
struct SparseLu : Gives<float, 32 * 32> {
    static constexpr int SIDE = 32;
    static constexpr double TOLERANCE = 1e-4;

    struct Input {
        float entries[COUNT];
    };

    // The diagonal dominates, so there is no need to pivot.
    static void generate(Input &input) {
        fill_with_noise(input.entries);
        double density = 0.05 + 0.25 * drand48();
        for (int index = 0; index < COUNT; index++) {
            if (drand48() > density) input.entries[index] = 0;
            if (index / SIDE == index % SIDE) input.entries[index] += SIDE;
        }
    }

    static __device__ void run(const Input &input, float *output) {
        __shared__ float a[SIDE][SIDE];
        int column = threadIdx.x % SIDE, first_row = threadIdx.x / SIDE, rows = THREADS / SIDE;
        for (int row = first_row; row < SIDE; row += rows)
            a[row][column] = input.entries[row * SIDE + column];
        for (int pivot = 0; pivot < SIDE - 1; pivot++) {
            __syncthreads();
            if (first_row == 0 && column > pivot) a[column][pivot] /= a[pivot][pivot];
            __syncthreads();
            for (int row = pivot + 1 + first_row; row < SIDE; row += rows)
                if (column > pivot && a[row][pivot] != 0)
                    a[row][column] -= a[row][pivot] * a[pivot][column];
        }
        __syncthreads();
        for (int row = first_row; row < SIDE; row += rows)
            output[row * SIDE + column] = a[row][column];
    }

    static void reference(const Input &input, float *output) {
        memcpy(output, input.entries, sizeof input.entries);
        auto a = (float (*)[SIDE])output;
        for (int pivot = 0; pivot < SIDE; pivot++) {
            for (int row = pivot + 1; row < SIDE; row++) {
                a[row][pivot] /= a[pivot][pivot];
                for (int column = pivot + 1; column < SIDE; column++)
                    a[row][column] -= a[row][pivot] * a[pivot][column];
            }
        }
    }
};
