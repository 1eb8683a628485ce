// Compares what the shim hands out with what NVIDIA's own libraries do, in one process.
//
// Then it puts a breakpoint on every export of its private copy of the library, and calls each
// pointer that the shim gave, to see which export the call reaches.
#include "check.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

enum { MOST_EXPORTS = 2048, STOPPED = 1 };

typedef int AnyFunction(long, long, long, long, long, long, long, long, long, long, long, long, long, long, long, long);

typedef struct {
    const char *name;
    unsigned char *real;
    void *stub;
    volatile int hits;
} Export;

static Export exports[MOST_EXPORTS];
static size_t export_count;

static void look_up_exports(void *library, char **names) {
    for (; *names; names++) {
        CHECK(export_count < MOST_EXPORTS);
        Export export = {*names, true_symbol(library, *names), need(library, *names), 0};
        CHECK(strcmp(owner(export.stub), "libwarpshim.so") == 0);
        exports[export_count++] = export;
    }
}

static void check_answer(const char *name, void *real, void *given) {
    for (size_t i = 0; real && i < export_count; i++) {
        if (exports[i].real == real && exports[i].stub == given) return;
    }
    if (real || given) fprintf(stderr, "%s gave %p for %p\n", name, given, real);
    CHECK(!real && !given);
}

// Gives the number of requests that had an answer.
static int compare_resolvers(void *driver, const char *resolver, const char *name) {
    GetProcAddress *real = true_symbol(driver, resolver), *shim = need(driver, resolver);
    int answers = 0;
    // Every version that there has been, and some that may come.
    for (int version = 0; version < 16000; version += version % 1000 == 90 ? 910 : 10) {
        for (uint64_t flags = 0; flags < 4; flags++) {
            void *expected = NULL, *given = NULL;
            int expected_result = -1, given_result = -1;
            CHECK(real(name, &expected, version, flags, &expected_result) ==
                  shim(name, &given, version, flags, &given_result));
            CHECK(expected_result == given_result);
            check_answer(name, expected, given);
            answers += expected != NULL;
        }
    }
    return answers;
}

// Notes the hit, and returns to the export's caller.
static void on_breakpoint(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    for (size_t i = 0; i < export_count; i++) {
        exports[i].hits += exports[i].real == (unsigned char *)registers[REG_RIP] - 1;
    }
    registers[REG_RAX] = STOPPED;
    registers[REG_RIP] = *(greg_t *)registers[REG_RSP];
    registers[REG_RSP] += sizeof(greg_t);
}

static void call_every_stub(void) {
    CHECK(sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_breakpoint, .sa_flags = SA_SIGINFO}, NULL) == 0);
    long page = sysconf(_SC_PAGESIZE);
    for (size_t i = 0; i < export_count; i++) {
        CHECK(mprotect((void *)((long)exports[i].real & -page), page, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
        *exports[i].real = 0xcc;
    }
    for (size_t i = 0; i < export_count; i++) {
        exports[i].hits = 0;
        int status = ((AnyFunction *)exports[i].stub)(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
        if (status != STOPPED || exports[i].hits != 1) {
            fprintf(stderr, "%s gave %d after %d hits\n", exports[i].name, status, exports[i].hits);
            _exit(1);
        }
    }
    printf("%zu exports reached\n", export_count);
    fflush(stdout);
    // The library's destructors would meet the breakpoints.
    _exit(0);
}

static void driver(char **names) {
    void *library = open_library("libcuda.so.1", RTLD_LOCAL);
    look_up_exports(library, names);
    int answers = 0;
    const char *resolvers[] = {"cuGetProcAddress", "cuGetProcAddress_v2"};
    for (size_t i = 0; i < COUNT(resolvers); i++) {
        for (char **name = names; *name; name++) answers += compare_resolvers(library, resolvers[i], *name);
        compare_resolvers(library, resolvers[i], "");
        compare_resolvers(library, resolvers[i], "cuNeverHeardOf");
    }
    printf("%d answers compared\n", answers);
    call_every_stub();
}

static void nccl(char **names) {
    look_up_exports(open_library("libnccl.so.2", RTLD_LOCAL), names);
    call_every_stub();
}

// Each call fails, and prints how. A few crash the driver itself, so each has a process of its own.
static void null_arguments(char **names) {
    void *library = open_library("libcuda.so.1", RTLD_LOCAL);
    signal(SIGSEGV, _exit);
    for (; *names; names++) {
        AnyFunction *function = need(library, *names);
        fflush(stdout);
        if (fork() == 0) {
            dprintf(STDOUT_FILENO, "%s gave %d\n", *names, function(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0));
            _exit(0);
        }
        int status;
        CHECK(wait(&status) > 0);
        if (status != 0) printf("%s crashed\n", *names);
    }
}

int main(int argc, char **argv) {
    const Case cases[] = {CASE(driver), CASE(nccl), CASE(null_arguments)};
    return run_case(cases, COUNT(cases), argv);
}
