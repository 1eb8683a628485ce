// Prints what cuGetProcAddress answers for each name on the command line, at each version and flag.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

// Exported, as a preloaded library's would be. The driver must never hand it out.
int cuInit(unsigned flags) { return flags; }

int main(int count, char **names) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    int (*resolve)(const char *, void **, int, unsigned long, int *) = dlsym(driver, "cuGetProcAddress_v2");
    for (int name = 1; name < count; name++) {
        for (unsigned long flags = 0; flags <= 4; flags++) {
            char last[200] = "", answer[200];
            for (int version = 0; version <= 13000; version += version % 1000 < 90 ? 10 : 910) {
                void *function = NULL;
                int outcome = -1;
                const int status = resolve(names[name], &function, version, flags, &outcome);
                Dl_info found = {.dli_sname = "none"};
                if (function) dladdr(function, &found);
                if (function && !strstr(found.dli_fname, "libcuda.so")) return 1;
                snprintf(answer, sizeof answer, "%d %d %s", status, outcome, found.dli_sname);
                if (strcmp(answer, last) == 0) continue;
                printf("%s flags %lu from %d: %s\n", names[name], flags, version, answer);
                strcpy(last, answer);
            }
        }
    }
    return 0;
}
