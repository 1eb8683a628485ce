// Another interposer. Each copy adds its LAYER to what the next definition gives.
#include "mock.h"

int layered(void) {
    int (*next)(void) = dlsym(RTLD_NEXT, "layered");
    return next ? next() * 10 + LAYER : LAYER;
}

// Names that begin as the driver's do.
int cudnnCreate(void) { return LAYER; }
int curl_easy_init(void) { return LAYER; }
int cuStateOfAnotherLibrary(void) { return LAYER; }

#ifdef WRAPS_THE_DRIVER
int cuMemcpyAtoD_v2(long to, long from, size_t bytes) {
    puts("the neighbour saw a copy");
    return ((Copy *)need(open_library("libcuda.so.1", RTLD_LOCAL), "cuMemcpyAtoD_v2"))(to, from, bytes);
}
#endif

#ifdef WRAPS_DLSYM
static int refuse(void) { return 2; }

void *dlsym(void *library, const char *name) {
    return strcmp(name, "cuMemcpyAtoD_v2") == 0 ? refuse : true_symbol(library, name);
}
#endif
