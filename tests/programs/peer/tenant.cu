// A process that does what each line of its input says, and answers with a line. It exits at the
// first byte that is wrong. Allocations have names, and places in them are counted in words.

#include <atomic>
#include <iostream>
#include <map>
#include <sstream>

#include <cuda.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/wait.h>

#include "../threads.h"
#include "segment.h"

using Line = std::istringstream;
using std::string;
using std::to_string;

static std::map<string, Shadowed> allocations;
static std::map<string, Segment> segments;
// Another mapping of a segment's first page, which can only be read.
static CUdeviceptr view;
static cudaStream_t stream;
static cudaGraphExec_t graph;
static unsigned serial;

template <class T = size_t> static T next(Line &line) {
    T value;
    CHECK(line >> value);
    return value;
}

static string status(int code) { return code == 0 ? "ok" : (cudaGetLastError(), "error " + to_string(code)); }

template <class Function, class... Arguments> static int as_caching_allocator(Function *function, Arguments... arguments) {
    const auto through = (int (*)(Function *, ...))dlsym(dlopen(getenv("TEST_ALLOCATOR"), RTLD_NOW), "call_through");
    return through(function, arguments...);
}

// As PyTorch creates a page, and as an allocator does that is plugged into it.
template <auto create> static CUresult create_from_cache(CUmemGenericAllocationHandle *page, size_t bytes,
                                                         const CUmemAllocationProp *properties, unsigned long long flags) {
    return CUresult(as_caching_allocator(create, page, bytes, properties, flags));
}

static CUresult create_in_plugin(CUmemGenericAllocationHandle *page, size_t bytes, const CUmemAllocationProp *properties,
                                 unsigned long long flags) {
    const volatile CUresult result = cuMemCreate(page, bytes, properties, flags);
    return result;
}

static cudaMemPool_t new_pool(size_t most_bytes) {
    cudaMemPoolProps properties = {cudaMemAllocationTypePinned, cudaMemHandleTypeNone, {cudaMemLocationTypeDevice}};
    properties.maxSize = most_bytes;
    cudaMemPool_t pool;
    OK(cudaMemPoolCreate(&pool, &properties));
    return pool;
}

static int allocate_in_own_pool(void **memory, size_t bytes, size_t most_bytes) {
    static cudaMemPool_t plain = new_pool(0);
    return cudaMallocFromPoolAsync(memory, bytes, most_bytes ? new_pool(most_bytes) : plain, stream);
}

static int map_segment(const string &name, void **memory, size_t bytes, const string &allocator) {
    Segment segment;
    if (allocator == "cached-mapped") segment.create = create_from_cache<cuMemCreate>;
    if (allocator == "plugged-mapped") segment.create = create_from_cache<create_in_plugin>;
    if (const int code = segment.grow_to(bytes)) return code;
    if (allocator == "mapped-and-released") segment.release_handles();
    *memory = (segments[name] = segment).pointer();
    return 0;
}

static string map_view(CUmemGenericAllocationHandle page) {
    const CUmemAccessDesc access = {on_current_gpu().location, CU_MEM_ACCESS_FLAGS_PROT_READ};
    OK(cuMemAddressReserve(&view, Segment::PAGE, 0, 0, 0));
    OK(cuMemMap(view, Segment::PAGE, 0, page, 0));
    return status(cuMemSetAccess(view, Segment::PAGE, &access, 1));
}

static string describe_view() {
    const CUmemLocation location = on_current_gpu().location;
    cudaPointerAttributes attributes;
    unsigned long long access, id;
    OK(cudaPointerGetAttributes(&attributes, reinterpret_cast<void *>(view)));
    OK(cuMemGetAccess(&access, &location, view));
    OK(cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, view));
    return to_string(attributes.type) + " " + to_string(attributes.device) + " " + to_string(access) + " " + to_string(id);
}

static string allocate_by(const string &allocator, const string &name, size_t bytes) {
    void *memory;
    size_t pitch = 0;
    int code;
    auto allocate = [&] {
        const auto has = [&](const char *word) { return allocator.find(word) != string::npos; };
        code = has("mapped")            ? map_segment(name, &memory, bytes, allocator)
               : has("pooled")          ? allocate_in_own_pool(&memory, bytes, has("32") ? 32 * MiB : 0)
               : allocator == "cached"  ? as_caching_allocator<cudaError_t(void **, size_t)>(cudaMalloc, &memory, bytes)
               : allocator == "async"   ? cudaMallocAsync(&memory, bytes, stream)
               : allocator == "managed" ? cudaMallocManaged(&memory, bytes)
               : allocator == "pitched" ? cudaMallocPitch(&memory, &pitch, 1000, bytes / 1024)
                                        : cudaMalloc(&memory, bytes);
    };
    allocator == "cancelled" ? with_cancellation_pending(allocate) : allocate();
    if (code != 0) return status(code);
    allocations[name].stream = stream;
    allocations[name].adopt(memory, pitch ? pitch * (bytes / 1024) : bytes, ++serial);
    return "ok";
}

// Launches and waits on two threads, each with half of the memory, until the next line of input. Gives
// the number of rounds.
static string work(Shadowed &whole) {
    std::atomic<bool> is_over{false};
    std::thread listener([&] {
        string line;
        std::getline(std::cin, line);
        is_over = true;
    });
    const size_t half = whole.shadow.size() / 2;
    OK(cudaStreamSynchronize(stream));
    unsigned rounds[2] = {};
    on_threads(2, [&](unsigned thread) {
        Shadowed part{whole.device + thread * half, Words(&whole.shadow[thread * half], &whole.shadow[thread * half] + half)};
        OK(cudaStreamCreateWithFlags(&part.stream, cudaStreamNonBlocking));
        do {
            part.launch(++rounds[thread]);
            OK(cudaStreamSynchronize(part.stream));
            usleep(2000);
        } while (!is_over);
        OK(cudaStreamDestroy(part.stream));
        std::copy(part.shadow.begin(), part.shadow.end(), &whole.shadow[thread * half]);
    });
    listener.join();
    return to_string(rounds[0] + rounds[1]);
}

static string export_handle(Shadowed &memory) {
    cudaIpcMemHandle_t handle;
    OK(cudaStreamSynchronize(stream));
    if (const int code = cudaIpcGetMemHandle(&handle, memory.device)) return status(code);
    string text = to_string(memory.bytes());
    for (const unsigned char byte : handle.reserved) text += " " + to_string(byte);
    return text;
}

static string open_handle(const string &name, Line &line) {
    const size_t bytes = next(line);
    cudaIpcMemHandle_t handle;
    for (char &byte : handle.reserved) byte = next(line);
    void *memory;
    if (const int code = cudaIpcOpenMemHandle(&memory, handle, cudaIpcMemLazyEnablePeerAccess)) return status(code);
    Shadowed &opened = allocations[name] = {static_cast<unsigned *>(memory), Words(bytes / sizeof(unsigned)), stream};
    OK(cudaMemcpy(opened.shadow.data(), memory, bytes, cudaMemcpyDeviceToHost));
    return "ok";
}

static string digest(const Shadowed &memory) {
    unsigned state = 0;
    for (const unsigned word : memory.shadow) state = mix(state, word);
    return to_string(state);
}

static string obey(const string &verb, const string &name, Line &line) {
    for (const char *allocator : {"plain", "pitched", "async", "managed", "cancelled", "cached", "mapped",
                                  "mapped-and-released", "cached-mapped", "plugged-mapped", "pooled", "pooled-within-32"}) {
        if (verb == allocator) return allocate_by(verb, name, next(line));
    }
    if (verb == "open") return open_handle(name, line);
    Shadowed &memory = allocations.at(name);

    if (verb == "write" || verb == "fill") {
        const size_t first = next(line), count = next(line);
        verb == "write" ? memory.write(first, count, ++serial) : memory.fill(first, count, ++serial);
    } else if (verb == "copy") {
        const size_t to = next(line), from = next(line);
        memory.copy(to, from, next(line));
    } else if (verb == "copy-from") {
        const Shadowed &source = allocations.at(next<string>(line));
        OK(cudaStreamSynchronize(source.stream));
        OK(cudaMemcpyAsync(memory.device, source.device, source.bytes(), cudaMemcpyDeviceToDevice, memory.stream));
        std::copy(source.shadow.begin(), source.shadow.end(), memory.shadow.begin());
    } else if (verb == "launch") {
        memory.launch(++serial);
    } else if (verb == "launch-cancelled") {
        with_cancellation_pending([&] {
            cudaPointerAttributes attributes;
            OK(cudaPointerGetAttributes(&attributes, memory.device));
            memory.launch(++serial);
        });
    } else if (verb == "launch-slowly") {
        memory.launch_slowly(++serial, next(line));
    } else if (verb == "expect-launch") {
        memory.expect_launch(next(line));
    } else if (verb == "launch-with") {
        memory.launch(next(line));
    } else if (verb == "work") {
        return work(memory);
    } else if (verb == "begin-capture") {
        OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        memory.launch_only(0);
    } else if (verb == "begin-registering") {
        const unsigned yes = 1;
        OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
        cuPointerSetAttribute(&yes, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, CUdeviceptr(memory.device));
    } else if (verb == "end-capture") {
        cudaGraph_t captured;
        OK(cudaStreamEndCapture(stream, &captured));
        OK(cudaGraphInstantiate(&graph, captured));
    } else if (verb == "replay") {
        OK(cudaGraphLaunch(graph, stream));
        memory.expect_launch(0);
    } else if (verb == "check") {
        memory.check();
    } else if (verb == "digest") {
        return digest(memory);
    } else if (verb == "export") {
        return export_handle(memory);
    } else if (verb == "view") {
        return map_view(segments.at(name).pages[0]);
    } else if (verb == "import-view") {
        int descriptor;
        CUmemGenericAllocationHandle page;
        OK(cuMemExportToShareableHandle(&descriptor, segments.at(name).pages[0], CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
        OK(cuMemImportFromShareableHandle(&page, reinterpret_cast<void *>(intptr_t(descriptor)), CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
        return map_view(page);
    } else if (verb == "check-view") {
        Shadowed{reinterpret_cast<unsigned *>(view), Words(&memory.shadow[0], &memory.shadow[1000]), stream}.check();
    } else if (verb == "describe") {
        return describe_view();
    } else if (verb == "free" && segments.count(name)) {
        OK(cudaStreamSynchronize(stream));
        segments[name].free(segments[name].bytes);
        segments.erase(name), allocations.erase(name);
    } else if (verb == "register") {
        const unsigned yes = 1;
        return status(cuPointerSetAttribute(&yes, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, CUdeviceptr(memory.device)));
    } else {
        // A plain free of stream-ordered memory does not wait for its users.
        if (verb == "free") OK(cudaStreamSynchronize(stream));
        CHECK(verb == "free" || verb == "free-async" || verb == "close");
        OK(verb == "free" ? cudaFree(memory.device)
           : verb == "close" ? cudaIpcCloseMemHandle(memory.device)
                             : cudaFreeAsync(memory.device, stream));
        allocations.erase(name);
    }
    return "ok";
}

static string obey(Line &line) {
    const string verb = next<string>(line);
    if (verb == "wait") return status(cudaDeviceSynchronize());
    if (verb == "query") return status(cudaStreamQuery(stream));
    if (verb == "exit") exit(0);
    if (verb == "join-at-exit") {
        static std::atomic<bool> is_over;
        static std::thread &caller = *new std::thread([] {
            while (!is_over) cudaStreamQuery(stream), usleep(1000);
        });
        return status(atexit([] { is_over = true, caller.join(); }));
    }
    if (verb == "open-file") return status(open(next<string>(line).c_str(), O_CREAT, 0600) < 0);
    if (char id[128]; verb == "nccl") return status(((int (*)(void *))dlsym(dlopen("libnccl.so.2", RTLD_NOW), "ncclGetUniqueId"))(id));
    if (verb == "prepare-context") return status(cuCtxSetFlags(CU_CTX_SYNC_MEMOPS));
    if (CUdevice device; verb == "which-device") return status(cuCtxGetDevice(&device));
    if (verb == "device") {
        OK(cudaSetDevice(next(line)));
        return status(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    }
    if (verb == "room") {
        size_t free, total;
        OK(cudaMemGetInfo(&free, &total));
        return to_string(free) + " " + to_string(total);
    }
    if (verb == "block" || verb == "unblock") {
        // The stream waits for a write that a later call makes, in another stream.
        static const Mapped &flag = *new Mapped(1);
        const CUdeviceptr word = CUdeviceptr(static_cast<unsigned *>(flag));
        return status(verb == "block" ? cuStreamWaitValue32(stream, word, 1, CU_STREAM_WAIT_VALUE_EQ)
                                      : cuStreamWriteValue32(CU_STREAM_PER_THREAD, word, 1, 0));
    }
    if (verb == "borrow-context") {
        CUcontext context;
        CUdeviceptr memory;
        OK(cuCtxCreate(&context, nullptr, 0, 0));
        OK(cuMemAlloc(&memory, 4096));
        return status(cuCtxDestroy(context));
    }
    if (verb == "fork") {
        if (fork() == 0) exit(0);
        return status(wait(nullptr) < 0);
    }
    return obey(verb, next<string>(line), line);
}

CASE(obey, by_default()) {
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    for (string text; std::getline(std::cin, text);) {
        Line line(text);
        std::cout << obey(line) << std::endl;
    }
    for (const auto &[name, memory] : allocations) memory.check();
}
