// Processes, devices and memory end while tasks are in flight.
#include <sys/wait.h>

#include "guests.h"
#include "threads.h"

CASE(exit_with_tasks_in_flight, resident(200)) {
    DeviceChain chain;
    chain.launch(200);
    puts("leaving");
    exit(0);
}

// The thread may launch again once the exit has turned the master off.
CASE(exit_while_another_thread_waits_for_tasks, resident(10).may_be_native("master-off")) {
    static Mapped &progress = *new Mapped(1);
    std::thread([] {
        // Calls may fail once the process has begun to end.
        for (;;) {
            stir<<<1, 32>>>(progress, progress, 0, 0);
            if (cudaStreamSynchronize(nullptr) != cudaSuccess) pause();
            if (++*static_cast<volatile unsigned *>(progress) == 1000) pause();
        }
    }).detach();
    while (*static_cast<volatile unsigned *>(progress) < 10) usleep(100);
    puts("leaving");
}

CASE(an_exit_handler_may_launch, resident(5)) {
    static MappedChain &chain = *new MappedChain;
    // Registered before the first launch, so it runs after whatever that launch registers.
    atexit([] {
        chain.launch(5);
        OK(cudaStreamSynchronize(nullptr));
        chain.verify("at exit");
    });
    chain.launch(5);
}

CASE(a_forked_child_leaves_its_parents_tasks_alone, resident(120)) {
    DeviceChain chain;
    for (int round = 0; round < 3; round++) {
        chain.launch(20);
        fflush(stdout);
        const pid_t child = fork();
        if (child == 0 && round == 0) execlp("true", "true", nullptr);
        if (child == 0) exit(0);
        chain.launch(20);
        int status;
        CHECK(waitpid(child, &status, 0) == child && status == 0);
        chain.verify("chain");
    }
}

CASE(a_free_waits_for_tasks, resident(100)) {
    MappedChain chain;
    Buffer<> result(96);
    for (int round = 0; round < 5; round++) {
        const Words wanted = noise(96, round);
        {
            Buffer<> doomed(wanted);
            chain.launch(20);
            stir<<<2, 64>>>(result, doomed, 96, 7);
        }
        Buffer<> successor(96);
        verify("result", result.read(), stirred(wanted, 7));
    }
}

__device__ unsigned generation = 40;

__global__ void next_generation(unsigned *out) { *out = ++generation; }

CASE(a_device_reset_with_tasks_in_flight_starts_afresh, resident(60)) {
    for (int round = 0; round < 3; round++) {
        unsigned *word, got;
        OK(cudaMalloc(&word, sizeof *word));
        for (int i = 0; i < 10; i++) next_generation<<<1, 1>>>(word);
        OK(cudaMemcpy(&got, word, sizeof got, cudaMemcpyDeviceToHost));
        verify("generation", {got}, {50});
        for (int i = 0; i < 10; i++) next_generation<<<1, 1>>>(word);
        OK(cudaDeviceReset());
    }
}

CASE(each_gpu_has_its_own_variables, resident(30).gpus(2)) {
    Mapped generations(2);
    for (int launch = 0; launch < 30; launch++) {
        const int gpu = launch % 3 == 0;
        OK(cudaSetDevice(gpu));
        next_generation<<<1, 1>>>(generations + gpu);
    }
    for (int gpu : {0, 1}) {
        OK(cudaSetDevice(gpu));
        OK(cudaStreamSynchronize(nullptr));
    }
    verify("generations", generations.read(), {60, 50});
}

CASE(events_order_tasks_across_gpus, resident(22).may_be_native("crowded").gpus(2)) {
    OK(cudaSetDevice(1));
    introduce_chain();
    Stream second;
    Event second_done;
    OK(cudaSetDevice(0));
    introduce_chain();
    Stream first;
    Event first_done;
    MappedChain chain;
    for (int round = 0; round < 5; round++) {
        chain.launch(4, first);
        first_done.order(first, second);
        OK(cudaSetDevice(1));
        chain.launch(4, second);
        second_done.order(second, first);
        OK(cudaSetDevice(0));
        // Launches behind another GPU's unfinished event may stay native.
        if (round < 4) OK(cudaStreamSynchronize(first));
    }
    // The stream whose tasks came last belongs to the GPU that is not current.
    OK(cudaStreamSynchronize(second));
    chain.verify("chain");
}

// The first GPU's master idles for long enough to be open at the second's launches.
CASE(wide_launches_on_one_gpu_leave_the_others_master_open,
     resident(50).native("wide", 50).may_be_native("busy").at_most("seal_reasons.launch", 0).gpus(2)
         .env("WARPSHIM_IDLE_MICROSECONDS", "100000")) {
    OK(cudaSetDevice(1));
    MappedChain wide(1);
    wide.launch_wide();
    OK(cudaDeviceSynchronize());
    OK(cudaSetDevice(0));
    introduce_chain();
    MappedChain narrow(2);
    for (int round = 0; round < 50; round++) {
        OK(cudaSetDevice(0));
        narrow.launch(2);
        OK(cudaSetDevice(1));
        wide.launch_wide();
    }
    for (int gpu : {0, 1}) {
        OK(cudaSetDevice(gpu));
        OK(cudaDeviceSynchronize());
    }
    narrow.verify("narrow");
    wide.verify("wide");
}

CASE(a_thread_for_each_gpu, resident(40).may_be_native("busy").gpus(2)) {
    Words results[2];
    on_threads(2, [&](unsigned gpu) {
        OK(cudaSetDevice(gpu));
        DeviceChain chain(gpu);
        for (int round = 0; round < 10; round++) {
            chain.launch(10);
            chain.require_done("chain");
            think(gpu, round);
        }
        results[gpu] = chain.expected();
    });
    for (const Words &result : results) print_digest("chain", result);
}

__global__ void await_flag(const volatile unsigned *flag) {
    while (*flag == 0) __nanosleep(100000);
}

// Twelve streams outgrow the first lanes. Unpinning those would wait for the work of every GPU.
CASE(lanes_grow_while_another_gpu_waits_for_the_host, with_guests(24, 12).native("may-wait").gpus(2)) {
    const Mapped flag(1);
    Guests guests(12);
    OK(cudaSetDevice(1));
    await_flag<<<1, 1>>>(flag);
    OK(cudaSetDevice(0));
    for (int round = 0; round < 3; round++) guests.gather();
    __atomic_store_n(&flag[0], 1, __ATOMIC_RELEASE);
    OK(cudaSetDevice(1));
    OK(cudaDeviceSynchronize());
    guests.verify();
}

// Pinning more lanes is a cancellation point of the driver's, and the program's launches have none.
CASE(lanes_grow_on_a_cancelled_thread, with_guests(24, 12)) {
    Guests guests(12);
    with_cancellation_pending([&] {
        for (int round = 0; round < 3; round++) guests.gather();
    });
    guests.verify();
}

__global__ void grind(unsigned *word, unsigned turns) { *word = ground(turns, turns); }

// Destructors run in the order of their keys. This one's comes after the shim's, and before that with
// which the software GPU ends a thread's own stream.
CASE(a_keys_destructor_waits_for_its_threads_own_stream, with_guests(6)) {
    constexpr unsigned TURNS = 1000000;
    static unsigned seen;
    OK(cudaFree(nullptr));
    pthread_key_t key;
    OK(pthread_key_create(&key, [](void *word) {
        OK(cudaStreamSynchronize(cudaStreamPerThread));
        seen = *static_cast<unsigned *>(word);
    }));
    Guests guests(2);
    const Mapped word(1);
    grind<<<1, 1>>>(word, 1);
    OK(cudaDeviceSynchronize());
    on_threads(1, [&](unsigned) {
        OK(pthread_setspecific(key, word));
        for (int round = 0; round < 4; round++) {
            guests.gather();
            grind<<<1, 1, 0, cudaStreamPerThread>>>(word, 1);
            OK(cudaStreamSynchronize(cudaStreamPerThread));
        }
        guests.launch(1);
        grind<<<1, 1, 0, cudaStreamPerThread>>>(word, TURNS);
    });
    verify("seen", {seen}, {ground(TURNS, TURNS)});
}
