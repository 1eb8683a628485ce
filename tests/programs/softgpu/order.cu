// Streams, events, host functions, and the calls that wait.
#include "rules.h"

// Checks that work in `later` waits for earlier work in `earlier`.
static void follows(cudaStream_t earlier, cudaStream_t later) {
    KernelGate gate;
    Word number;
    gate.block(earlier);
    append<<<1, 1, 0, earlier>>>(number, 1);
    append<<<1, 1, 0, later>>>(number, 2);
    pause_briefly();
    RETURNS(cudaErrorNotReady, cudaStreamQuery(later));
    gate.open();
    OK(cudaStreamSynchronize(later));
    CHECK(number.read() == 12);
}

// Checks that it does not, with no two kernels having to run at once.
static void overtakes(cudaStream_t earlier, cudaStream_t later) {
    Word open, number;
    load(append);
    OK(cuStreamWaitValue32(earlier, open.on_device(), 1, CU_STREAM_WAIT_VALUE_EQ));
    append<<<1, 1, 0, earlier>>>(number, 1);
    append<<<1, 1, 0, later>>>(number, 2);
    OK(cudaStreamSynchronize(later));
    open.write(1);
    OK(cudaStreamSynchronize(earlier));
    CHECK(number.read() == 21);
}

RULE(the_legacy_stream_and_blocking_streams_wait_for_each_other) {
    Stream blocking(cudaStreamDefault);
    follows(blocking, blocking);
    follows(blocking, cudaStreamLegacy);
    follows(cudaStreamLegacy, blocking);
    follows(cudaStreamPerThread, cudaStreamLegacy);
    follows(cudaStreamLegacy, cudaStreamPerThread);
}

RULE(a_wait_in_the_legacy_stream_holds_blocking_streams) {
    Stream free_running, blocking(cudaStreamDefault);
    Event event;
    KernelGate gate;
    Word number;
    gate.block(free_running);
    append<<<1, 1, 0, free_running>>>(number, 1);
    event.order(free_running, cudaStreamLegacy);
    append<<<1, 1, 0, blocking>>>(number, 2);
    gate.must_delay([&] { OK(cudaStreamSynchronize(blocking)); });
    CHECK(number.read() == 12);
}

RULE(priorities_are_clamped_to_their_range) {
    int least, greatest, priority;
    cudaStream_t stream;
    OK(cudaDeviceGetStreamPriorityRange(&least, &greatest));
    OK(cudaStreamCreateWithPriority(&stream, cudaStreamDefault, -1000));
    OK(cudaStreamGetPriority(stream, &priority));
    CHECK(greatest < least && priority == greatest);
}

RULE(other_streams_do_not) {
    Stream free_running, first(cudaStreamDefault), second(cudaStreamDefault);
    overtakes(free_running, cudaStreamLegacy);
    overtakes(cudaStreamLegacy, free_running);
    overtakes(first, second);
    overtakes(cudaStreamPerThread, first);
}

RULE(each_thread_has_its_own_per_thread_stream) {
    KernelGate gate;
    gate.block(cudaStreamPerThread);
    std::thread([] { OK(cudaStreamQuery(cudaStreamPerThread)); }).join();
    RETURNS(cudaErrorNotReady, cudaStreamQuery(cudaStreamPerThread));
    gate.open();
}

RULE(a_wait_is_for_the_events_record_at_the_time) {
    Stream first, second, idle;
    Event event;
    KernelGate gate;
    Word number;
    OK(cudaEventQuery(event));
    gate.block(first);
    append<<<1, 1, 0, first>>>(number, 1);
    event.order(first, second);
    RETURNS(cudaErrorNotReady, cudaEventQuery(event));
    OK(cudaGetLastError());
    OK(cudaEventRecord(event, idle));
    OK(cudaEventSynchronize(event));
    append<<<1, 1, 0, second>>>(number, 2);
    gate.must_delay([&] { OK(cudaStreamSynchronize(second)); });
    CHECK(number.read() == 12);
}

RULE(events_measure_the_time_between_them) {
    cudaEvent_t start, end;
    Event untimed;
    KernelGate gate;
    float milliseconds;
    OK(cudaEventCreate(&start));
    OK(cudaEventCreate(&end));
    RETURNS(cudaErrorInvalidResourceHandle, cudaEventElapsedTime(&milliseconds, start, end));
    OK(cudaEventRecord(start));
    OK(cudaEventSynchronize(start));
    pause_briefly();
    gate.block(nullptr);
    OK(cudaEventRecord(end));
    OK(cudaEventRecord(untimed));
    RETURNS(cudaErrorNotReady, cudaEventElapsedTime(&milliseconds, start, end));
    gate.must_delay([&] { OK(cudaEventSynchronize(untimed)); });
    OK(cudaEventElapsedTime(&milliseconds, start, end));
    CHECK(milliseconds >= 19);
    RETURNS(cudaErrorInvalidResourceHandle, cudaEventElapsedTime(&milliseconds, start, untimed));
}

RULE(a_destroyed_stream_finishes_its_work) {
    KernelGate gate;
    Word number;
    {
        Stream stream(cudaStreamDefault);
        gate.block(stream);
        append<<<1, 1, 0, stream>>>(number, 1);
    }
    append<<<1, 1>>>(number, 2);
    gate.must_delay([] { OK(cudaDeviceSynchronize()); });
    CHECK(number.read() == 12);
}

RULE(host_functions_take_their_turn_and_may_not_call_cuda) {
    Stream stream;
    Word number;
    const auto slow_append = [](void *data) {
        void *refused;
        RETURNS(cudaErrorNotPermitted, cudaMalloc(&refused, 1));
        pause_briefly();
        *static_cast<unsigned *>(data) = *static_cast<unsigned *>(data) * 10 + 2;
    };
    append<<<1, 1, 0, stream>>>(number, 1);
    OK(cudaLaunchHostFunc(stream, slow_append, number));
    append<<<1, 1, 0, stream>>>(number, 3);
    OK(cudaStreamSynchronize(stream));
    CHECK(number.read() == 123);
}

RULE(a_stream_waits_for_a_value_that_another_writes) {
    Stream waiting, writing;
    Word counter, number;
    load(append);
    counter.write(0xfffffff0);
    OK(cuStreamWaitValue32(waiting, counter.on_device(), 2, CU_STREAM_WAIT_VALUE_GEQ));
    append<<<1, 1, 0, waiting>>>(number, 2);
    pause_briefly();
    append<<<1, 1, 0, writing>>>(number, 1);
    OK(cuStreamWriteValue32(writing, counter.on_device(), 3, 0));
    OK(cudaStreamSynchronize(waiting));
    CHECK(number.read() == 12);
}

RULE(frees_wait_for_the_whole_device) {
    Stream stream;
    void *device, *pinned, *managed;
    OK(cudaMalloc(&device, 1 << 22));
    OK(cudaMallocHost(&pinned, 1 << 22));
    OK(cudaMallocManaged(&managed, 1 << 22));
    for (void *memory : {device, pinned, managed}) {
        KernelGate gate;
        gate.block(stream);
        gate.must_delay([&] { OK(memory == pinned ? cudaFreeHost(memory) : cudaFree(memory)); });
    }
}

RULE(copies_wait_only_where_they_must) {
    Stream stream(cudaStreamDefault);
    Buffer<> first(4), second(4);
    Mapped pinned(4);
    Words source = noise(4), got(4);
    const Words wanted = source;
    KernelGate gate;
    gate.block(stream);
    OK(cudaMemset(second, 0xff, 16));
    OK(cudaMemcpyAsync(first, source.data(), 16, cudaMemcpyHostToDevice, stream));
    source.assign(4, 0);
    OK(cudaMemcpy(second, first, 16, cudaMemcpyDeviceToDevice));
    OK(cudaMemcpyAsync(pinned, second, 16, cudaMemcpyDeviceToHost, stream));
    gate.must_delay([&] { OK(cudaMemcpyAsync(got.data(), second, 16, cudaMemcpyDeviceToHost, stream)); });
    require_equal("pageable", got, wanted);
    require_equal("pinned", pinned.read(), wanted);
}

RULE(a_fault_is_sticky_until_the_device_is_reset) {
    static std::atomic<int> told;
    void *memory;
    KernelGate *gate = new KernelGate;
    gate->block(nullptr);
    append<<<1, 1>>>(nullptr, 1);
    OK(cudaStreamAddCallback(nullptr, [](cudaStream_t, cudaError_t status, void *) { told = status; }, nullptr, 0));
    gate->open();
    RETURNS(cudaErrorIllegalAddress, cudaDeviceSynchronize());
    while (!told) usleep(100);
    CHECK(told == cudaErrorIllegalAddress);
    RETURNS(cudaErrorIllegalAddress, cudaMalloc(&memory, 1));
    RETURNS(cudaErrorIllegalAddress, cudaStreamQuery(nullptr));
    OK(cudaDeviceReset());
    cudaGetLastError();
    Word number;
    append<<<1, 1>>>(number, 7);
    OK(cudaDeviceSynchronize());
    CHECK(number.read() == 7);
}

RULE(a_refused_launch_is_the_last_error_once) {
    Word number;
    append<<<1, 2048>>>(number, 1);
    const cudaError_t refusal = cudaPeekAtLastError();
    CHECK(refusal == cudaErrorInvalidConfiguration || refusal == cudaErrorInvalidValue);
    OK(cudaDeviceSynchronize());
    std::thread([] { OK(cudaGetLastError()); }).join();
    RETURNS(refusal, cudaGetLastError());
    OK(cudaGetLastError());
    CHECK(number.read() == 0);
    CHECK(strcmp(cudaGetErrorName(cudaErrorNotReady), "cudaErrorNotReady") == 0);
}

RULE(exit_does_not_wait_for_the_device) {
    (new KernelGate)->block(nullptr);
    pause_briefly();
}

__global__ void greet() { printf("device\n"); }

RULE(printf_appears_at_the_next_synchronisation) {
    greet<<<1, 1>>>();
    pause_briefly();
    puts("before");
    OK(cudaDeviceSynchronize());
    puts("after");
}
