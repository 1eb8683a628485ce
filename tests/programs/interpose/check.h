// What the interposition programs share. Include it first.
#pragma once
#define _GNU_SOURCE 1
#include <dlfcn.h>
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                            \
    do {                                                                            \
        if (!(condition)) {                                                         \
            fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
            exit(1);                                                                \
        }                                                                           \
    } while (0)

#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef int GetProcAddress(const char *name, void **function, int version, uint64_t flags, int *result);

// The name of the file that holds an address, without its directory.
static inline const char *owner(void *address) {
    Dl_info info;
    CHECK(dladdr(address, &info));
    return basename(info.dli_fname);
}

static inline void *open_library(const char *name, int scope) {
    void *library = dlopen(name, RTLD_NOW | scope);
    if (!library) fprintf(stderr, "%s\n", dlerror());
    CHECK(library);
    return library;
}

static inline void *need(void *library, const char *name) {
    void *found = dlsym(library, name);
    const char *error = dlerror();
    if (error) fprintf(stderr, "%s\n", error);
    CHECK(found && !error);
    return found;
}

static inline void *resolve(void *driver, const char *name, int version, uint64_t flags) {
    void *found = NULL;
    CHECK(((GetProcAddress *)need(driver, "cuGetProcAddress_v2"))(name, &found, version, flags, NULL) == 0);
    CHECK(found);
    return found;
}

// A lookup that no preloaded library can change.
static inline void *true_symbol(void *library, const char *name) {
    void *glibc_dlsym = dlvsym(RTLD_DEFAULT, "dlsym", "GLIBC_2.2.5");
    CHECK(strcmp(owner(glibc_dlsym), "libwarpshim.so") != 0);
    return ((void *(*)(void *, const char *))glibc_dlsym)(library, name);
}

typedef struct {
    const char *name;
    void (*run)(char **arguments);
} Case;

#define CASE(function) {#function, function}

static inline int run_case(const Case *cases, size_t count, char **argv) {
    CHECK(argv[1]);
    for (size_t i = 0; i < count; i++) {
        if (strcmp(cases[i].name, argv[1]) == 0) {
            cases[i].run(argv + 2);
            return 0;
        }
    }
    fprintf(stderr, "no case is named %s\n", argv[1]);
    return 1;
}
