// Every way of handing the driver an image leads to tasks. Builds differ in how the fatbin is packed.
#include "modules.h"

static void check(CUfunction function) {
    Scaled scaled;
    scaled.launch(function);
    scaled.verify();
}

// Calls `load` with a path whose file is gone by the first launch.
template <class Load> static void through_file(const std::string &image, Load load) {
    char path[] = "/tmp/kernel image XXXXXX";
    const int file = mkstemp(path);
    CHECK(write(file, image.data(), image.size()) == ssize_t(image.size()) && close(file) == 0);
    load(path);
    CHECK(unlink(path) == 0);
}

static CUkernel scale_in(CUlibrary library) {
    CUkernel kernel;
    OK(cuLibraryGetKernel(&kernel, library, "scale"));
    return kernel;
}

static void load_in_every_way(const std::string &image) {
    use_primary_context();
    CUmodule module;
    CUlibrary library;
    CUfunction function;
    check(scale_in(load_module(image)));
    OK(cuModuleLoadDataEx(&module, image.c_str(), 0, nullptr, nullptr));
    check(scale_in(module));
    through_file(image, [&](const char *path) { OK(cuModuleLoad(&module, path)); });
    check(scale_in(module));

    OK(cuLibraryLoadData(&library, image.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
    check(reinterpret_cast<CUfunction>(scale_in(library)));
    OK(cuKernelGetFunction(&function, scale_in(library)));
    check(function);
    OK(cuLibraryGetModule(&module, library));
    check(scale_in(module));
    through_file(image, [&](const char *path) {
        OK(cuLibraryLoadFromFile(&library, path, nullptr, nullptr, 0, nullptr, nullptr, 0));
        check(reinterpret_cast<CUfunction>(scale_in(library)));
    });
}

CASE(a_fatbin_by_module_and_library_calls, resident(35)) { load_in_every_way(scale_fatbin()); }
CASE(ptx_text_by_module_and_library_calls, resident(35)) { load_in_every_way(scale_ptx()); }

CASE(ptx_saved_with_crlf, resident(5)) {
    std::string text;
    for (char letter : scale_ptx()) text += letter == '\n' ? "\r\n" : std::string(1, letter);
    use_primary_context();
    check(scale_in(load_module(text)));
}

CASE(images_overwritten_right_after_loading, resident(20)) {
    use_primary_context();
    // Valid code with another result, so that using it cannot pass for a mere refusal.
    const std::string impostor = scale_ptx(7);
    for (const std::string &original : {scale_fatbin(), scale_ptx()}) {
        std::string image = original;
        CUlibrary library;
        const CUmodule module = load_module(image);
        OK(cuLibraryLoadData(&library, image.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
        image.replace(0, impostor.size() + 1, impostor.c_str(), impostor.size() + 1);
        check(scale_in(module));
        check(reinterpret_cast<CUfunction>(scale_in(library)));
    }
}

// Both lie in the program's own file, as nvcc's do, but these may be written.
CASE(a_fatbin_and_its_wrapper_in_static_buffers_that_are_reused, resident(5)) {
    static struct {
        int magic = 0x466243b1, version = 1;
        const void *fatbin, *unused;
    } wrapper;
    alignas(8) static char buffer[1 << 16];
    const std::string image = scale_fatbin();
    CHECK(image.size() <= sizeof buffer);
    wrapper.fatbin = memcpy(buffer, image.data(), image.size());
    use_primary_context();
    CUmodule module;
    OK(cuModuleLoadData(&module, &wrapper));
    memset(buffer, 0, sizeof buffer);
    check(scale_in(module));
}

CASE(damaged_images_get_the_drivers_answer, resident(5)) {
    use_primary_context();
    const std::string ptx = scale_ptx();
    std::string wrong_magic = scale_fatbin(), garbled = scale_fatbin();
    wrong_magic[0] ^= 1;
    // An entry has its header's size at byte 4 and its payload's size at byte 8.
    for (size_t entry = 16; entry < garbled.size();) {
        uint32_t sizes[2];
        memcpy(sizes, &garbled[entry + 4], sizeof sizes);
        garbled.replace(entry + sizes[0], sizes[1], sizes[1], '\xf7');
        entry += sizes[0] + sizes[1];
    }
    for (const std::string &image :
         {ptx.substr(0, ptx.size() / 2), ptx + "\xff{{{", wrong_magic, garbled, std::string()}) {
        CUmodule module;
        CUfunction function;
        CUresult status = cuModuleLoadData(&module, image.c_str());
        if (status == CUDA_SUCCESS) status = cuModuleGetFunction(&function, module, "scale");
        print_refusal("a damaged image", status);
    }
    check(scale_in(load_module(ptx)));
}
