// A range of addresses with pages behind it, as PyTorch's expandable segments have.
#pragma once

#include <cuda.h>

#include "shadowed.h"

inline CUmemAllocationProp on_current_gpu() {
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR};
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    OK(cudaGetDevice(&properties.location.id));
    return properties;
}

struct Segment {
    static constexpr size_t PAGE = 4 * MiB;
    CUdeviceptr start = 0;
    size_t bytes = 0;
    std::vector<CUmemGenericAllocationHandle> pages;
    decltype(&cuMemCreate) create = cuMemCreate;

    // It creates every page before it maps any, and holds nothing after a failure.
    CUresult grow_to(size_t least) {
        const CUmemAllocationProp properties = on_current_gpu();
        const CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
        bytes = (least + PAGE - 1) / PAGE * PAGE;
        CUresult result = cuMemAddressReserve(&start, bytes, 0, 0, 0);
        if (result) return result;
        for (CUmemGenericAllocationHandle page; !result && pages.size() < bytes / PAGE;) {
            if (!(result = create(&page, PAGE, &properties, 0))) pages.push_back(page);
        }
        size_t mapped = 0;
        while (!result && mapped < bytes) {
            if (!(result = cuMemMap(start + mapped, PAGE, 0, pages[mapped / PAGE], 0))) mapped += PAGE;
        }
        if (!result) result = cuMemSetAccess(start, bytes, &access, 1);
        if (result) free(mapped);
        return result;
    }

    // The mappings keep the memory, as in llama.cpp.
    void release_handles() {
        for (const CUmemGenericAllocationHandle page : pages) OK(cuMemRelease(page));
        pages.clear();
    }

    void free(size_t mapped) {
        if (mapped) OK(cuMemUnmap(start, mapped));
        release_handles();
        OK(cuMemAddressFree(start, bytes));
    }

    void *pointer() const { return reinterpret_cast<void *>(start); }
};
