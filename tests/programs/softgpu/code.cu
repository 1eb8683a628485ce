// Contexts, images, compiling and the checks on a launch, through the driver API.
#include "modules.h"
#include "rules.h"

RULE(calls_need_the_driver_started_and_a_live_context) {
    CUdeviceptr memory;
    CUcontext created, current;
    RETURNS(CUDA_ERROR_NOT_INITIALIZED, cuMemAlloc(&memory, 1));
    OK(cuInit(0));
    RETURNS(CUDA_ERROR_INVALID_CONTEXT, cuMemAlloc(&memory, 1));
    const CUcontext primary = use_primary_context();
    OK(cuCtxCreate(&created, nullptr, CU_CTX_SCHED_BLOCKING_SYNC, 0));
    unsigned flags;
    OK(cuCtxGetFlags(&flags));
    CHECK((flags & CU_CTX_SCHED_MASK) == CU_CTX_SCHED_BLOCKING_SYNC);
    OK(cuCtxDestroy(created));
    OK(cuCtxGetCurrent(&current));
    CHECK(current == primary);

    unsigned long long before, after;
    OK(cuCtxGetId(primary, &before));
    OK(cuDevicePrimaryCtxReset(0));
    RETURNS(CUDA_ERROR_CONTEXT_IS_DESTROYED, cuMemAlloc(&memory, 1));
    CHECK(use_primary_context() == primary);
    OK(cuCtxGetId(primary, &after));
    CHECK(before != after);
}

static std::string replaced(std::string text, const std::string &old, const std::string &with) {
    return text.replace(text.find(old), old.size(), with);
}

static CUresult try_load(const std::string &image) {
    CUmodule module;
    return cuModuleLoadData(&module, image.c_str());
}

RULE(bad_images_get_their_documented_errors) {
    use_primary_context();
    CUmodule module;
    CUfunction function;
    RETURNS(CUDA_ERROR_FILE_NOT_FOUND, cuModuleLoad(&module, "/no such file"));
    RETURNS(CUDA_ERROR_INVALID_IMAGE, try_load("neither PTX nor a fatbin"));
    RETURNS(CUDA_ERROR_INVALID_IMAGE, try_load("\177ELF" + std::string(200, '\1')));
    RETURNS(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, try_load(replaced(scale_ptx(), "7.0", "99.0")));
    RETURNS(CUDA_ERROR_INVALID_PTX, try_load(replaced(scale_ptx(), "sm_75", "sm_990")));
    RETURNS(CUDA_ERROR_NOT_FOUND, cuModuleGetFunction(&function, load_module(scale_ptx()), "absent"));

    char log[200] = "";
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, reinterpret_cast<void *>(sizeof log)};
    const std::string wrong = replaced(scale_ptx(), "%tid.x", "%undeclared");
    RETURNS(CUDA_ERROR_INVALID_PTX, cuModuleLoadDataEx(&module, wrong.c_str(), 2, options, values));
    CHECK(strstr(log, "line 11"));
}

static std::string link(std::string ptx, size_t max_registers) {
    CUjit_option option = CU_JIT_MAX_REGISTERS;
    void *value = reinterpret_cast<void *>(max_registers), *cubin;
    CUlinkState state;
    size_t bytes;
    OK(cuLinkCreate(1, &option, &value, &state));
    OK(cuLinkAddData(state, CU_JIT_INPUT_PTX, ptx.data(), ptx.size() + 1, "linked", 0, nullptr, nullptr));
    OK(cuLinkComplete(state, &cubin, &bytes));
    const std::string copy(static_cast<char *>(cubin), bytes);
    OK(cuLinkDestroy(state));
    return copy;
}

static int attribute_of(CUfunction function, CUfunction_attribute attribute) {
    int value;
    OK(cuFuncGetAttribute(&value, attribute, function));
    return value;
}

// The kernel, holding a hundred more words in registers.
static std::string hungry_ptx() {
    std::string loads = ".reg .b32 %held<100>;\n", stores;
    for (int i = 0; i < 100; i++) {
        loads += "ld.volatile.global.u32 %held" + std::to_string(i) + ", [%address];\n";
        stores += "st.volatile.global.u32 [%address], %held" + std::to_string(i) + ";\n";
    }
    return replaced(scale_ptx(), "ld.global.u32", loads + stores + "ld.global.u32");
}

RULE(a_linked_cubin_runs_with_the_registers_that_it_was_allowed) {
    use_primary_context();
    const std::string cubin = link(hungry_ptx(), 32);
    CHECK(cubin.compare(0, 4, "\177ELF") == 0);
    const CUfunction capped = scale_in(load_module(cubin)), hungry = scale_in(load_module(hungry_ptx()));
    CHECK(attribute_of(capped, CU_FUNC_ATTRIBUTE_NUM_REGS) <= 32);
    CHECK(attribute_of(capped, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES) > 0);
    CHECK(attribute_of(capped, CU_FUNC_ATTRIBUTE_PTX_VERSION) == 75);
    CHECK(attribute_of(hungry, CU_FUNC_ATTRIBUTE_NUM_REGS) > 100);
    CHECK(attribute_of(hungry, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) == 512);
    Scaled scaled;
    RETURNS(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,
            cuLaunchKernel(hungry, 1, 1, 1, 1024, 1, 1, 0, nullptr, scaled.parameters, nullptr));
    scaled.launch(capped);
    scaled.verify();
}

RULE(a_link_compiles_relocatable_code_and_must_find_every_function) {
    use_primary_context();
    std::string ptx = replaced(scale_ptx(), ".visible", ".extern .func elsewhere();\n.visible");
    ptx = replaced(ptx, "ret;", "call elsewhere; ret;");
    char log[400] = "";
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, reinterpret_cast<void *>(sizeof log)}, *cubin;
    CUlinkState state;
    OK(cuLinkCreate(2, options, values, &state));
    CHECK(cuLinkAddData(state, CU_JIT_INPUT_PTX, ptx.data(), ptx.size() + 1, "", 0, nullptr, nullptr) ||
          cuLinkComplete(state, &cubin, nullptr));
    CHECK(strstr(log, "Undefined reference to 'elsewhere'"));
}

RULE(launches_are_checked_against_the_device_and_the_function) {
    use_primary_context();
    const CUfunction function = scale_in(load_module(replaced(scale_ptx(), "{", ".maxntid 64 {")));
    Scaled scaled;
    const auto launch = [&](unsigned grid_y, unsigned threads, unsigned shared) {
        return cuLaunchKernel(function, 1, grid_y, 1, threads, 1, 1, shared, nullptr, scaled.parameters, nullptr);
    };
    RETURNS(CUDA_ERROR_INVALID_VALUE, launch(0, 1, 0));
    RETURNS(CUDA_ERROR_INVALID_VALUE, launch(65536, 1, 0));
    RETURNS(CUDA_ERROR_INVALID_VALUE, launch(1, 65, 0));
    RETURNS(CUDA_ERROR_INVALID_VALUE, launch(1, 1, 49153));
    RETURNS(CUDA_ERROR_INVALID_VALUE, cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
    RETURNS(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
            cuLaunchCooperativeKernel(function, 1 << 20, 1, 1, 1, 1, 1, 0, nullptr, scaled.parameters));
    RETURNS(CUDA_ERROR_INVALID_VALUE,
            cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 1 << 20));
    OK(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 49153));
    scaled.advance();
    OK(launch(1, Scaled::COUNT, 49153));

    scaled.advance();
    struct {
        unsigned salt;
        CUdeviceptr words;
    } packed{scaled.salt, scaled.words};
    size_t bytes = sizeof packed;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes, CU_LAUNCH_PARAM_END};
    OK(cuLaunchKernel(function, 1, 1, 1, Scaled::COUNT, 1, 1, 0, nullptr, nullptr, extra));
    scaled.verify();
}

RULE(a_librarys_kernel_is_a_function_in_each_context) {
    use_primary_context();
    CUlibrary library;
    CUkernel kernel;
    CUfunction first, second;
    CUcontext other;
    OK(cuLibraryLoadData(&library, scale_fatbin().data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
    OK(cuLibraryGetKernel(&kernel, library, "scale"));
    OK(cuKernelGetFunction(&first, kernel));
    OK(cuCtxCreate(&other, nullptr, 0, 0));
    OK(cuKernelGetFunction(&second, kernel));

    constexpr auto SHARED = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    OK(cuFuncSetAttribute(second, SHARED, 1000));
    OK(cuKernelSetAttribute(SHARED, 2000, kernel, 0));
    CHECK(attribute_of(second, SHARED) == 1000);
    size_t offset, bytes;
    OK(cuKernelGetParamInfo(kernel, 1, &offset, &bytes));
    CHECK(offset == 8 && bytes == 8);

    Scaled scaled;
    RETURNS(CUDA_ERROR_INVALID_HANDLE, cuLaunchKernel(first, 1, 1, 1, 1, 1, 1, 0, nullptr, scaled.parameters, nullptr));
    scaled.launch(reinterpret_cast<CUfunction>(kernel));
    scaled.verify();
    OK(cuCtxDestroy(other));
    CHECK(attribute_of(first, SHARED) == 2000);
    OK(cuLibraryUnload(library));
}

RULE(properties_agree_with_attributes) {
    cudaDeviceProp properties;
    OK(cudaGetDeviceProperties(&properties, 0));
    const auto attribute = [](cudaDeviceAttr attribute) {
        int value;
        OK(cudaDeviceGetAttribute(&value, attribute, 0));
        return value;
    };
#define AGREES(field, name) CHECK(int(properties.field) == attribute(cudaDevAttr##name))
    AGREES(sharedMemPerBlock, MaxSharedMemoryPerBlock);
    AGREES(warpSize, WarpSize);
    AGREES(maxThreadsDim[2], MaxBlockDimZ);
    AGREES(major, ComputeCapabilityMajor);
    AGREES(multiProcessorCount, MultiProcessorCount);
    AGREES(pciBusID, PciBusId);
    AGREES(l2CacheSize, L2CacheSize);
    AGREES(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor);
    AGREES(regsPerMultiprocessor, MaxRegistersPerMultiprocessor);
    AGREES(concurrentManagedAccess, ConcurrentManagedAccess);
    AGREES(sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin);
    AGREES(reservedSharedMemPerBlock, ReservedSharedMemoryPerBlock);
    AGREES(memoryPoolsSupported, MemoryPoolsSupported);
    AGREES(deviceNumaId, NumaId);
}
