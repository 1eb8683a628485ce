// Floods 128 streams with launches and pageable copies, which must all succeed, and then prints how
// much of the process's memory is pinned. The program itself pins none.

#include "tally_client.h"

constexpr int STREAMS = 128;
constexpr size_t COPY_BYTES = 64 << 10;

// Asks the driver about every page that the process can write, bar vast reservations.
size_t pinned_bytes() {
    FILE *maps = fopen("/proc/self/maps", "r");
    EXPECT(maps);
    size_t total = 0, page = getpagesize(), start, end;
    for (char rights[5]; fscanf(maps, "%zx-%zx %4s%*[^\n]", &start, &end, rights) == 3;) {
        if (rights[1] != 'w' || end - start >= 1 << 30) continue;
        for (size_t at = start; at < end; at += page) {
            unsigned type = 0;
            cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, at);
            if (type == CU_MEMORYTYPE_HOST) total += page;
        }
    }
    fclose(maps);
    return total;
}

int main(int argc, char **argv) {
    expect_arguments(argc, 2, "pinned FATBIN ROUNDS");
    Tally tally;
    tally.load_module(read_file(argv[1]));
    CUstream streams[STREAMS];
    for (CUstream &stream : streams) CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CUdeviceptr buffers;
    CHECK(cuMemAlloc(&buffers, STREAMS * COPY_BYTES));
    CHECK(cuCtxSynchronize());

    static unsigned words[COPY_BYTES / sizeof(unsigned)];
    unsigned rounds = atoi(argv[2]), &last_word = words[sizeof words / sizeof *words - 1];
    for (unsigned round = 1; round <= rounds; round++) {
        for (int index = 0; index < STREAMS; index++) {
            words[0] = round;
            last_word = index;
            tally.stream = streams[index];
            tally.total = buffers + index * COPY_BYTES;
            CHECK(cuMemcpyHtoDAsync(tally.total, words, COPY_BYTES, tally.stream));
            tally.launch(1);
        }
    }
    CHECK(cuCtxSynchronize());
    for (unsigned index = 0; index < STREAMS; index++) {
        CHECK(cuMemcpyDtoH(words, buffers + index * COPY_BYTES, COPY_BYTES));
        EXPECT(words[0] == rounds + 1 && last_word == index);
    }
    printf("{\"pinned_bytes\": %zu}\n", pinned_bytes());
}
