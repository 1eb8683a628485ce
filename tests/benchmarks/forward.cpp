// Makes launches that warpshim forwards to the driver of idle_driver.c, for callgrind to count.
//
//   link       calls cuLaunchKernel directly, with a module's function and a stream of its own
//   resolver   as NVIDIA's runtime does: through cuGetProcAddress, with a library's kernel and the
//              default stream

#include <dlfcn.h>

#include "tally_client.h"

void load_as_the_runtime_does(Tally &tally, const void *image) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    auto resolve = (decltype(&cuGetProcAddress))dlsym(driver, "cuGetProcAddress_v2");
    CHECK(resolve("cuLaunchKernel", (void **)&tally.launch_kernel, CUDA_VERSION, 0, nullptr));

    CUlibrary library;
    CHECK(cuLibraryLoadData(&library, image, nullptr, nullptr, 0, nullptr, nullptr, 0));
    CHECK(cuLibraryGetKernel((CUkernel *)&tally.function, library, "tally"));
}

int main(int argc, char **argv) {
    expect_arguments(argc, 5, "forward link|resolver FATBIN BLOCKS LAUNCHES WARM_UP_SECONDS");
    Tally tally;
    if (is(argv[1], "link")) tally.load_module(read_file(argv[2]));
    else load_as_the_runtime_does(tally, read_file(argv[2]));
    tally.blocks = atoi(argv[3]);

    tally.warm_up(atof(argv[5]));
    unsigned warm_up_launches = tally.launches;
    CALLGRIND_START_INSTRUMENTATION;
    measured_launches(tally, atoi(argv[4]));

    auto *arrived = (unsigned *)dlsym(RTLD_DEFAULT, "idle_driver_launches");
    EXPECT(arrived && *arrived == tally.launches);
    printf("{\"warm_up_launches\": %u}\n", warm_up_launches);
}
