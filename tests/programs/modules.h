// The driver API's side of a test: one small kernel, as PTX text and in the program's own fatbin.
#pragma once

#include <string>

#include <cuda.h>

#include "cases.h"

extern "C" __global__ void scale(unsigned salt, unsigned *words) { words[threadIdx.x] = words[threadIdx.x] * 3 + salt; }

// The same kernel with any factor.
inline std::string scale_ptx(unsigned factor = 3) {
    return R"(.version 7.0
.target sm_75
.address_size 64
.visible .entry scale(.param .u32 salt, .param .u64 words)
{
    .reg .b32 %thread, %word, %salt;
    .reg .b64 %address;
    ld.param.u32 %salt, [salt];
    ld.param.u64 %address, [words];
    cvta.to.global.u64 %address, %address;
    mov.u32 %thread, %tid.x;
    mad.wide.u32 %address, %thread, 4, %address;
    ld.global.u32 %word, [%address];
    mad.lo.u32 %word, %word, )" +
           std::to_string(factor) + R"(, %salt;
    st.global.u32 [%address], %word;
    ret;
}
)";
}

// nvcc's name for the fatbin that it embeds in this file's object.
extern "C" const unsigned long long fatbinData[];

// A 16-byte header, whose second word is the size of the rest.
inline std::string scale_fatbin() { return {reinterpret_cast<const char *>(fatbinData), 16 + size_t(fatbinData[1])}; }

inline CUcontext use_primary_context() {
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    return context;
}

inline CUfunction scale_in(CUmodule module) {
    CUfunction function;
    OK(cuModuleGetFunction(&function, module, "scale"));
    return function;
}

inline CUmodule load_module(const std::string &image) {
    CUmodule module;
    OK(cuModuleLoadData(&module, image.c_str()));
    return module;
}

// Words in the current context, with the CPU's result kept beside them.
struct Scaled {
    static constexpr unsigned COUNT = 40;
    Words expected = noise(COUNT);
    CUdeviceptr words;
    unsigned salt = 0;
    void *parameters[2] = {&salt, &words};

    Scaled() {
        OK(cuMemAlloc(&words, COUNT * 4));
        OK(cuMemcpyHtoD(words, expected.data(), COUNT * 4));
    }

    // Moves the CPU's result and the parameters on to the next launch.
    void advance(unsigned factor = 3) {
        salt++;
        for (unsigned &word : expected) word = word * factor + salt;
    }

    void launch(CUfunction function, int launches = 5, unsigned factor = 3) {
        for (int i = 0; i < launches; i++) {
            advance(factor);
            OK(cuLaunchKernel(function, 1, 1, 1, COUNT, 1, 1, 0, nullptr, parameters, nullptr));
        }
    }

    Words read() const {
        Words got(COUNT);
        OK(cuMemcpyDtoH(got.data(), words, COUNT * 4));
        return got;
    }

    void verify() const { ::verify("scaled", read(), expected); }
};
