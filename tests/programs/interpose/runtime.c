// Starts NVIDIA's runtime, and lists the driver functions that it then holds pointers to.
#include "check.h"

#include <cuda_runtime_api.h>
#include <link.h>

static int list_pointers(struct dl_phdr_info *object, size_t size, void *runtime) {
    Dl_info info;
    CHECK(dladdr(runtime, &info));
    if ((void *)object->dlpi_addr != info.dli_fbase) return 0;
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_W)) continue;
        void **words = (void **)((object->dlpi_addr + segment->p_vaddr) & -sizeof(void *));
        for (size_t i = 0; i < segment->p_memsz / sizeof *words; i++) {
            if (dladdr(words[i], &info) && info.dli_saddr == words[i] && info.dli_sname &&
                strncmp(info.dli_sname, "cu", 2) == 0 && strncmp(info.dli_sname, "cuda", 4) != 0) {
                printf("%s in %s\n", info.dli_sname, basename(info.dli_fname));
            }
        }
    }
    return 1;
}

int main(void) {
    int count;
    printf("%s\n", cudaGetErrorName(cudaGetDeviceCount(&count)));
    CHECK(dl_iterate_phdr(list_pointers, cudaGetDeviceCount));
}
