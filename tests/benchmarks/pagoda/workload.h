// What a workload is: a type with an Input, an Output of COUNT elements, and three functions.
//
//   static void generate(Input &)                       makes one task's input from drand48
//   static __device__ void run(const Input &, Element *)   one task, by one block of THREADS
//   static void reference(const Input &, Element *)     the same on the CPU

#pragma once

#include <math.h>

#include "../measure.h"

constexpr int THREADS = 128;

template <typename Value, int VALUES>
struct Gives {
    using Element = Value;
    static constexpr int COUNT = VALUES;
    // How far an element may be from the CPU's, and how many may be further.
    static constexpr double TOLERANCE = 0;
    static constexpr int MOST_WRONG = 0;
};

template <typename Workload>
__global__ void run_task(const typename Workload::Input *input,
                         typename Workload::Element *output) {
    Workload::run(*input, output);
}

// For a workload whose elements are independent, and each given by `Workload::element`.
template <typename Workload>
struct ByElement {
    template <typename Input, typename Element>
    static __device__ void run(const Input &input, Element *output) {
        for (int index = threadIdx.x; index < Workload::COUNT; index += THREADS)
            output[index] = Workload::element(input, index);
    }

    template <typename Input, typename Element>
    static void reference(const Input &input, Element *output) {
        for (int index = 0; index < Workload::COUNT; index++)
            output[index] = Workload::element(input, index);
    }
};

// A workload with its types erased, so that one pass can mix several.
struct Kind {
    const char *name;
    size_t input_bytes, output_bytes;
    void (*generate)(void *input);
    void (*launch)(const void *input, void *output, cudaStream_t);
    bool (*is_right)(const void *input, const void *output);
};

template <typename Workload>
Kind kind_of(const char *name) {
    using Input = typename Workload::Input;
    using Element = typename Workload::Element;
    return {
        name,
        sizeof(Input),
        Workload::COUNT * sizeof(Element),
        [](void *input) { Workload::generate(*(Input *)input); },
        [](const void *input, void *output, cudaStream_t stream) {
            run_task<Workload><<<1, THREADS, 0, stream>>>((const Input *)input, (Element *)output);
        },
        [](const void *input, const void *output) {
            Element expected[Workload::COUNT];
            Workload::reference(*(const Input *)input, expected);
            int wrong = 0;
            for (int index = 0; index < Workload::COUNT; index++) {
                double found = ((const Element *)output)[index];
                wrong += !(fabs(found - expected[index]) <= Workload::TOLERANCE);
            }
            return wrong <= Workload::MOST_WRONG;
        },
    };
}

// Uniform between -1 and 1.
template <int COUNT>
void fill_with_noise(float (&values)[COUNT]) {
    for (float &value : values) value = 2 * drand48() - 1;
}
