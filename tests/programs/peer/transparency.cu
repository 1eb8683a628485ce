// What a program can learn of its memory. Each case prints the same on one large GPU as it does where
// the memory lies in chunks, in several places.

#include <algorithm>

#include <cuda.h>
#include <sys/wait.h>

#include "../threads.h"
#include "segment.h"

// More than a small GPU has, and no multiple of anything.
constexpr size_t LARGE = 41 * MiB + 1236;
constexpr size_t BORDER_WORDS = 2 * MiB / sizeof(unsigned);

#define SHOW(call) (printf("%s: %d\n", #call, int(call)), cudaGetLastError())

static CUdeviceptr address(const void *pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

// Addresses are printed from `start`, and handles as whether they are the expected ones.
static void describe(const void *start, size_t offset) {
    const CUdeviceptr at = address(start) + offset;
    CUdeviceptr base = 0, on_device = 0, range_start = 0;
    size_t bytes = 0, range_bytes = 0;
    CUcontext current, owner = nullptr;
    CUmemoryPool pool = nullptr;
    unsigned type = 0, is_managed = 0, can_export = 0, access = 0;
    int ordinal = -1;
    OK(cuCtxGetCurrent(&current));
    OK(cuMemGetAddressRange(&base, &bytes, at));
    OK(cuMemGetAddressRange(nullptr, nullptr, at));
    CUpointer_attribute names[] = {
        CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,     CU_POINTER_ATTRIBUTE_CONTEXT,
        CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        CU_POINTER_ATTRIBUTE_IS_MANAGED,     CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
        CU_POINTER_ATTRIBUTE_ACCESS_FLAGS,   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    void *values[] = {&on_device, &range_start, &range_bytes, &owner,  &pool,
                      &type,      &is_managed,  &can_export,  &access, &ordinal};
    OK(cuPointerGetAttributes(std::size(names), names, values, at));
    printf("%zu: range %llu+%zu and %llu+%zu, pointer %llu, ours %d, pooled %d, type %u, managed %u, "
           "exportable %u, access %u, GPU %d\n",
           offset, base - address(start), bytes, range_start - address(start), range_bytes,
           on_device - address(start), owner == current, pool != nullptr, type, is_managed, can_export, access, ordinal);

    cudaPointerAttributes attributes;
    OK(cudaPointerGetAttributes(&attributes, reinterpret_cast<void *>(at)));
    CHECK(attributes.type == cudaMemoryTypeDevice && address(attributes.devicePointer) == at && !attributes.hostPointer);
    void *on_host;
    SHOW(cuPointerGetAttribute(&on_host, CU_POINTER_ATTRIBUTE_HOST_POINTER, at));
}

static unsigned long long buffer_id(const void *pointer) {
    unsigned long long id;
    OK(cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, address(pointer)));
    return id;
}

CASE(ranges_and_attributes, by_default()) {
    const Shadowed large = allocate(LARGE), small = allocate(4000), beside = allocate(4000);
    char *ordered;
    OK(cudaMallocAsync(&ordered, 9 * MiB, nullptr));
    for (size_t offset = 0; offset < LARGE; offset += LARGE / 7) describe(large.device, offset);
    describe(large.device, LARGE - 1);
    describe(small.device, 3999);
    describe(beside.device, 0);
    describe(ordered, 5 * MiB);
    CHECK(buffer_id(large.device) == buffer_id(large.device + large.shadow.size() - 1));
    CHECK(buffer_id(small.device) != buffer_id(beside.device));
    CUmemGenericAllocationHandle handle;
    SHOW(cuMemRetainAllocationHandle(&handle, large.device));
}

CASE(copies_and_fills_cross_every_border, by_default()) {
    Shadowed memory = allocate(LARGE);
    OK(cudaStreamCreate(&memory.stream));
    // Small ones run on the master, where that is on.
    for (const size_t count : {size_t(8), size_t(6000), BORDER_WORDS / 2}) {
        for (size_t border = BORDER_WORDS; border + BORDER_WORDS < memory.shadow.size(); border += BORDER_WORDS) {
            memory.write(border - count / 2, count, border);
            memory.launch(border);
            memory.copy(border + BORDER_WORDS - count / 4, border - count / 2, count);
            memory.fill(border - count / 8, count / 4, count);
        }
        memory.check();
    }
    memory.copy(0, memory.shadow.size() / 2 + 1, memory.shadow.size() / 2 - 1);
    memory.check();
    memory.fill(1, memory.shadow.size() - 2, 0x5a);
    memory.check();
}

CASE(pitched_rows_cross_every_border, by_default()) {
    constexpr size_t WIDTH = 3000, HEIGHT = 14000, ROW_WORDS = WIDTH / sizeof(unsigned);
    char *rows;
    size_t pitch;
    OK(cudaMallocPitch(&rows, &pitch, WIDTH, HEIGHT));
    Words wanted = noise(ROW_WORDS * HEIGHT), found(wanted.size());
    OK(cudaMemcpy2D(rows, pitch, wanted.data(), WIDTH, WIDTH, HEIGHT, cudaMemcpyHostToDevice));
    OK(cudaMemset2D(rows + 8, pitch, 0, sizeof(unsigned), HEIGHT));
    for (size_t row = 0; row < HEIGHT; row++) wanted[row * ROW_WORDS + 2] = 0;
    OK(cudaMemcpy2D(found.data(), WIDTH, rows, pitch, WIDTH, HEIGHT, cudaMemcpyDeviceToHost));
    require_equal("rows", found, wanted);
    cudaMemcpy3DParms slices{};
    slices.srcPtr = make_cudaPitchedPtr(rows, pitch, WIDTH, HEIGHT / 2);
    slices.dstPtr = make_cudaPitchedPtr(found.data(), WIDTH, WIDTH, HEIGHT / 2);
    slices.extent = make_cudaExtent(WIDTH, HEIGHT / 2, 2);
    slices.kind = cudaMemcpyDeviceToHost;
    std::fill(found.begin(), found.end(), 0);
    OK(cudaMemcpy3D(&slices));
    require_equal("slices", found, wanted);
    printf("pitch %zu\n", pitch);
    describe(rows, pitch * HEIGHT - 1);
}

CASE(memory_that_the_program_maps_itself, by_default()) {
    Segment segment;
    OK(cudaFree(nullptr));
    OK(segment.grow_to(LARGE));
    Shadowed memory;
    memory.adopt(segment.pointer(), segment.bytes, 1);
    for (size_t offset = 12; offset < segment.bytes; offset += Segment::PAGE) describe(memory.device, offset);
    OK(cudaMemcpy(memory.device, memory.device + memory.shadow.size() / 2, segment.bytes / 2, cudaMemcpyDeviceToDevice));
    std::copy(memory.shadow.begin() + memory.shadow.size() / 2, memory.shadow.end(), memory.shadow.begin());
    memory.launch(2);
    Words rows(segment.bytes / MiB);
    OK(cudaMemcpy2D(rows.data(), 4, memory.device, MiB, 4, rows.size(), cudaMemcpyDeviceToHost));
    for (size_t row = 0; row < rows.size(); row++) CHECK(rows[row] == memory.shadow[row * MiB / 4]);

    const CUdeviceptr last = segment.start + segment.bytes - Segment::PAGE;
    CUmemGenericAllocationHandle page, odd;
    CUmemAllocationProp properties, asked = on_current_gpu();
    cudaIpcMemHandle_t handle;
    OK(cuMemRetainAllocationHandle(&page, reinterpret_cast<void *>(last + 8)));
    OK(cuMemGetAllocationPropertiesFromHandle(&properties, page));
    CHECK(page == segment.pages.back() && memcmp(&properties, &asked, sizeof asked) == 0);
    SHOW(cuMemCreate(&odd, Segment::PAGE + 1, &asked, 0));
    SHOW(cuMemMap(last, Segment::PAGE, 0, page, 0));
    SHOW(cuMemUnmap(last, Segment::PAGE / 2));
    SHOW(cudaIpcGetMemHandle(&handle, reinterpret_cast<void *>(last)));
    SHOW(cuMemcpyDtoH(memory.shadow.data(), last + 4, Segment::PAGE));

    // A page keeps its contents while it is mapped nowhere, and while it has no handle.
    const CUmemAccessDesc access = {asked.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    segment.release_handles();
    OK(cuMemUnmap(last, Segment::PAGE));
    SHOW(cuMemMap(last, Segment::PAGE, Segment::PAGE / 2, page, 0));
    OK(cuMemMap(last, Segment::PAGE, 0, page, 0));
    OK(cuMemSetAccess(last, Segment::PAGE, &access, 1));
    OK(cuMemRelease(page));
    SHOW(cuMemRelease(page));
    memory.check();

    int descriptor;
    asked.requestedHandleTypes = CU_MEM_HANDLE_TYPE_NONE;
    OK(cuMemCreate(&page, Segment::PAGE, &asked, 0));
    SHOW(cuMemExportToShareableHandle(&descriptor, page, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    segment.free(segment.bytes);
}

// The copy's source spans the first two pages, which fit, and its target is the last two.
CASE(a_copy_between_the_programs_mappings_waits_for_nothing, by_default()) {
    Segment segment;
    OK(cudaFree(nullptr));
    OK(segment.grow_to(LARGE));
    Shadowed memory;
    memory.adopt(segment.pointer(), segment.bytes, 1);
    static volatile bool is_released;
    OK(cudaLaunchHostFunc(nullptr, [](void *) { while (!is_released) usleep(100); }, nullptr));
    const size_t words = 2 * Segment::PAGE / sizeof(unsigned);
    OK(cuMemcpyDtoD(segment.start + segment.bytes - 2 * Segment::PAGE, segment.start, 2 * Segment::PAGE));
    is_released = true;
    std::copy_n(memory.shadow.begin(), words, memory.shadow.end() - words);
    memory.check();
}

CASE(misuse_gets_the_drivers_errors, by_default()) {
    Shadowed large = allocate(LARGE), small = allocate(1024), beside = allocate(1024);
    char *end = reinterpret_cast<char *>(large.device) + LARGE, bytes[2048] = {};
    void *memory;
    SHOW(cudaMemcpy(end - 8, bytes, 16, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(bytes, small.device, 2048, cudaMemcpyDeviceToHost));
    SHOW(cudaMemset(small.device, 0, 1025));
    SHOW(cudaMemcpy(end - 16, bytes, 16, cudaMemcpyDeviceToDevice));
    SHOW(cudaMemcpy2D(end - 16, 16, bytes, 16, 16, 1, cudaMemcpyDeviceToDevice));
    SHOW(cudaFree(large.device + 1));
    SHOW(cudaIpcCloseMemHandle(large.device));
    SHOW(cudaMalloc(&memory, size_t(1) << 60));
    SHOW(cudaMalloc(&memory, ~size_t(0)));
    cudaIpcMemHandle_t handle;
    OK(cudaIpcGetMemHandle(&handle, large.device));
    SHOW(cudaIpcOpenMemHandle(&memory, handle, cudaIpcMemLazyEnablePeerAccess));
    for (const Shadowed *each : {&large, &small, &beside}) each->check();
    OK(cudaFree(large.device));
    SHOW(cudaFree(large.device));
}

CASE(a_capture_refuses_to_allocate_or_free, by_default()) {
    const Shadowed large = allocate(LARGE);
    cudaStream_t stream;
    OK(cudaStreamCreate(&stream));
    OK(cudaStreamSynchronize(nullptr));
    for (int attempt = 0; attempt < 3; attempt++) {
        void *memory;
        cudaGraph_t graph;
        OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        if (attempt == 0) SHOW(cudaMalloc(&memory, 9 * MiB));
        if (attempt == 1) SHOW(cudaFree(large.device));
        if (attempt == 2) SHOW(cudaFreeAsync(large.device, stream));
        SHOW(cudaStreamEndCapture(stream, &graph));
    }
    large.check();
}

CASE(a_free_waits_for_all_streams, by_default()) {
    Shadowed memory = allocate(LARGE);
    OK(cudaDeviceSynchronize());
    OK(cudaStreamCreateWithFlags(&memory.stream, cudaStreamNonBlocking));
    memory.launch_slowly(1, 100);
    OK(cudaFree(memory.device));
    SHOW(cudaStreamQuery(memory.stream));
}

CASE(a_free_beside_a_relaxed_capture_waits_and_spares_it, by_default()) {
    Shadowed memory = allocate(LARGE);
    cudaStream_t captured;
    cudaGraph_t graph;
    OK(cudaDeviceSynchronize());
    for (cudaStream_t *stream : {&memory.stream, &captured}) OK(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking));
    memory.launch_slowly(1, 100);
    OK(cudaStreamBeginCapture(captured, cudaStreamCaptureModeRelaxed));
    SHOW(cudaFree(memory.device));
    SHOW(cudaStreamEndCapture(captured, &graph));
    SHOW(cudaStreamQuery(memory.stream));
}

CASE(a_free_in_a_stream_waits_its_turn, by_default()) {
    const size_t before = free_bytes();
    cudaStream_t stream;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    const Mapped results(12);
    Words wanted;
    for (unsigned round = 0; round < 12; round++) {
        void *pointer;
        // Together they are many times what there is. Some have the size of the one before.
        const size_t bytes = (9 + round / 2 % 3 * 2) * MiB;
        OK(cudaMallocAsync(&pointer, bytes, stream));
        Shadowed memory{nullptr, {}, stream};
        memory.adopt(pointer, bytes, round);
        memory.launch_slowly(round, 5);
        OK(cudaMemcpyAsync(results + round, memory.device + bytes / 4 - 1, 4, cudaMemcpyDeviceToHost, stream));
        OK(cudaFreeAsync(pointer, stream));
        wanted.push_back(memory.shadow.back());
    }
    OK(cudaStreamSynchronize(stream));
    verify("last words", results.read(), wanted);
    CHECK(free_bytes() + 2 * MiB >= before);
}

CASE(a_reset_frees_all_but_stream_ordered_memory, by_default()) {
    const size_t before = free_bytes();
    for (unsigned round = 0; round < 4; round++) {
        Shadowed memory = allocate(LARGE, round);
        memory.launch(round);
        memory.check();
        OK(cudaDeviceReset());
        CHECK(free_bytes() + 2 * MiB >= before);
        SHOW(cuMemGetAddressRange(nullptr, nullptr, address(memory.device)));
    }
    void *pointer;
    OK(cudaMallocAsync(&pointer, 9 * MiB, nullptr));
    Shadowed survivor;
    survivor.adopt(pointer, 9 * MiB, 5);
    OK(cudaDeviceSynchronize());
    OK(cudaDeviceReset());
    survivor.launch(1);
    survivor.check();
    OK(cudaFree(pointer));
}

CASE(a_context_takes_only_its_own_memory_with_it, by_default()) {
    Shadowed kept = allocate(9 * MiB);
    const size_t before = free_bytes();
    CUcontext context;
    CUdeviceptr memory;
    OK(cuCtxCreate(&context, nullptr, 0, 0));
    OK(cuMemAlloc(&memory, LARGE));
    OK(cuCtxDestroy(context));
    CHECK(free_bytes() + 2 * MiB >= before);
    kept.launch(1);
    kept.check();
    int is_active;
    unsigned flags;
    OK(cuDevicePrimaryCtxGetState(1, &flags, &is_active));
    printf("the second GPU's primary context is active: %d\n", is_active);
}

CASE(a_free_in_another_contexts_stream_ends_with_its_memory, by_default()) {
    cudaStream_t stream;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CUcontext context;
    CUdeviceptr memory;
    OK(cuCtxCreate(&context, nullptr, 0, 0));
    OK(cuMemAlloc(&memory, LARGE));
    OK(cuCtxPopCurrent(&context));
    OK(cuMemFreeAsync(memory, stream));
    OK(cuCtxDestroy(context));
    Shadowed successor = allocate(LARGE);
    OK(cudaDeviceSynchronize());
    successor.check();
}

CASE(a_graph_holds_the_addresses, by_default()) {
    Shadowed memory = allocate(LARGE);
    OK(cudaStreamCreate(&memory.stream));
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamBeginCapture(memory.stream, cudaStreamCaptureModeGlobal));
    memory.copy(BORDER_WORDS - 100, 12 * BORDER_WORDS - 7, 7 * BORDER_WORDS);
    memory.fill(3 * BORDER_WORDS - 5, 10, 1);
    memory.launch(3);
    OK(cudaStreamEndCapture(memory.stream, &graph));
    OK(cudaGraphInstantiate(&executable, graph));
    OK(cudaGraphLaunch(executable, memory.stream));
    memory.check();
}

CASE(another_gpu_copies_and_then_computes_with_it, by_default()) {
    Shadowed memory = allocate(LARGE);
    OK(cudaDeviceSynchronize());
    OK(cudaSetDevice(1));
    Shadowed other = allocate(4 * MiB, 2);
    const size_t last = memory.shadow.size() - other.shadow.size();
    OK(cudaMemcpyPeer(memory.device + last, 0, other.device, 1, other.bytes()));
    std::copy(other.shadow.begin(), other.shadow.end(), memory.shadow.begin() + last);
    unsigned access;
    OK(cuPointerGetAttribute(&access, CU_POINTER_ATTRIBUTE_ACCESS_FLAGS, address(memory.device + last)));
    printf("access before it is enabled: %u\n", access);
    OK(cudaDeviceEnablePeerAccess(0, 0));
    memory.launch(1);
    memory.check();
    describe(memory.device, LARGE - 1);
}

CASE(threads_allocate_small_and_large_side_by_side, by_default()) {
    const Shadowed filler = allocate(LARGE);
    on_threads(4, [](unsigned thread) {
        std::vector<Shadowed> held;
        for (unsigned round = 0; round < 40; round++) {
            held.push_back(allocate(round % 10 ? 4 * (130 + mix(thread, round) % 9000) : 1100000, round));
            if (round % 3 == 2) {
                held[round / 5].check();
                OK(cudaFree(held[round / 5].device));
                held.erase(held.begin() + round / 5);
            }
        }
        for (const Shadowed &each : held) {
            each.check();
            OK(cudaFree(each.device));
        }
    });
    filler.check();
}

// The child is forked first, as CUDA requires.
CASE(a_child_opens_an_export, by_default()) {
    int to_child[2];
    CHECK(pipe(to_child) == 0);
    cudaIpcMemHandle_t handles[2];
    const size_t sizes[2] = {LARGE, 4000};
    if (fork() == 0) {
        CHECK(read(to_child[0], handles, sizeof handles) == sizeof handles);
        for (int which = 0; which < 2; which++) {
            void *first, *second;
            OK(cudaIpcOpenMemHandle(&first, handles[which], cudaIpcMemLazyEnablePeerAccess));
            OK(cudaIpcOpenMemHandle(&second, handles[which], cudaIpcMemLazyEnablePeerAccess));
            CHECK(first == second);
            OK(cudaIpcCloseMemHandle(first));
            describe(second, sizes[which] - 1);
            SHOW(cudaFree(second));
            Shadowed opened{static_cast<unsigned *>(second), noise(sizes[which] / sizeof(unsigned), which)};
            opened.launch(7);
            opened.check();
            OK(cudaIpcCloseMemHandle(second));
            SHOW(cudaIpcCloseMemHandle(second));
        }
        exit(0);
    }
    Shadowed large = allocate(LARGE, 0), before = allocate(4000), small = allocate(4000, 1);
    OK(cudaDeviceSynchronize());
    OK(cudaIpcGetMemHandle(&handles[0], large.device));
    OK(cudaIpcGetMemHandle(&handles[1], large.device + 1000));
    CHECK(memcmp(&handles[0], &handles[1], sizeof handles[0]) == 0);
    OK(cudaIpcGetMemHandle(&handles[1], small.device));
    CHECK(write(to_child[1], handles, sizeof handles) == sizeof handles);
    int ending;
    CHECK(wait(&ending) > 0 && ending == 0);
    for (Shadowed *each : {&large, &small}) {
        each->expect_launch(7);
        each->check();
    }
    before.check();
}
