// After a successful cuInit, asks cuGetProcAddress for each name in a file, under every version
// and flag, and tells whose each pointer is: an export of the driver, warpshim's, or neither.

#include <cuda.h>
#include <dlfcn.h>

#include "../benchmarks/measure.h"

int main(int argc, char **argv) {
    expect_arguments(argc, 1, "entry_points NAMES");
    FILE *names = fopen(argv[1], "r");
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    EXPECT(names && driver);
    auto resolve = (decltype(&cuGetProcAddress))dlsym(driver, "cuGetProcAddress_v2");
    EXPECT(resolve);
    int newest;
    CHECK(cuInit(0));
    CHECK(cuDriverGetVersion(&newest));

    long exports = 0, wrapped = 0, others = 0;
    for (char name[256]; fscanf(names, "%255s", name) == 1;) {
        void *last_other = nullptr;
        for (int version = 2000; version <= newest; version += version % 1000 < 90 ? 10 : 910) {
            for (int flags = 0; flags <= 2; flags++) {
                void *pointer = nullptr;
                if (resolve(name, &pointer, version, flags, nullptr) || !pointer) continue;
                Dl_info owner = {};
                const char *file = dladdr(pointer, &owner) ? owner.dli_fname : "no library";
                if (strstr(file, "libwarpshim")) {
                    wrapped++;
                } else if (strstr(file, "libcuda.so") && owner.dli_saddr == pointer) {
                    exports++;
                } else {
                    others++;
                    if (pointer != last_other)
                        printf("%s, version %d, flags %d: in %s\n", name, version, flags, file);
                    last_other = pointer;
                }
            }
        }
    }
    printf("{\"exports\": %ld, \"wrapped\": %ld, \"others\": %ld}\n", exports, wrapped, others);
}
