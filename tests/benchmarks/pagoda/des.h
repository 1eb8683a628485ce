// DES over one 2 KiB packet, each block on its own. The tables are the standard's (FIPS 46-3).

#pragma once

#include "workload.h"

namespace des {

using Block = unsigned long long;

// One hexadecimal digit an entry, row by row.
constexpr const char *S_BOXES[8] = {
    "e4d12fb83a6c5907" "0f74e2d1a6cb9538" "41e8d62bfc973a50" "fc8249175b3ea06d",
    "f18e6b34972dc05a" "3d47f28ec01a69b5" "0e7ba4d158c6932f" "d8a13f42b67c05e9",
    "a09e63f51dc7b428" "d709346a285ecbf1" "d6498f30b12c5ae7" "1ad069874fe3b52c",
    "7de3069a1285bc4f" "d8b56f03472c1ae9" "a690cb7df13e5284" "3f06a1d8945bc72e",
    "2c417ab6853fd0e9" "eb2c47d150fa3986" "421bad78f9c5630e" "b8c71e2d6f09a453",
    "c1af92680d34e75b" "af427c9561de0b38" "9ef528c3704a1db6" "432c95fabe17608d",
    "4b2ef08d3c975a61" "d0b7491ae35c2f86" "14bdc37eaf680592" "6bd814a7950fe23c",
    "d2846fb1a93e50c7" "1fd8a374c56b0e92" "7b419ce206adf358" "21e74a8dfc90356b",
};
constexpr int P[32] = {16, 7, 20, 21, 29, 12, 28, 17, 1,  15, 23, 26, 5,  18, 31, 10,
                       2,  8, 24, 14, 32, 27, 3,  9,  19, 13, 30, 6,  22, 11, 4,  25};
constexpr int PC1[56] = {57, 49, 41, 33, 25, 17, 9,  1,  58, 50, 42, 34, 26, 18, 10, 2,  59, 51, 43,
                         35, 27, 19, 11, 3,  60, 52, 44, 36, 63, 55, 47, 39, 31, 23, 15, 7,  62, 54,
                         46, 38, 30, 22, 14, 6,  61, 53, 45, 37, 29, 21, 13, 5,  28, 20, 12, 4};
constexpr int PC2[48] = {14, 17, 11, 24, 1,  5,  3,  28, 15, 6,  21, 10, 23, 19, 12, 4,
                         26, 8,  16, 7,  27, 20, 13, 2,  41, 52, 31, 37, 47, 55, 30, 40,
                         51, 45, 33, 48, 44, 49, 39, 56, 34, 53, 46, 42, 50, 36, 29, 32};

// The standard numbers bits from 1, at the most significant of `width`.
template <int COUNT>
Block permute(Block bits, int width, const int (&table)[COUNT]) {
    Block result = 0;
    for (int place : table) result = result << 1 | (bits >> (width - place) & 1);
    return result;
}

// Each S-box followed by P, indexed by the box's six input bits.
struct Boxes {
    unsigned outputs[8][64];
};
static Boxes host_boxes;
__device__ Boxes device_boxes;

inline void schedule(Block key, Block (&round_keys)[16]) {
    Block halves = permute(key, 64, PC1), tops = 1ull << 55 | 1ull << 27;
    for (int round = 0; round < 16; round++) {
        int shifts = round < 2 || round == 8 || round == 15 ? 1 : 2;
        while (shifts--) halves = (halves & ~tops) << 1 | (halves & tops) >> 27;
        round_keys[round] = permute(halves, 56, PC2);
    }
}

// Which bit, from 0 at the least significant, the initial permutation puts at `place` from the top.
__host__ __device__ inline int initial_source(int place) {
    int row = place / 8;
    return place % 8 * 8 + (row < 4 ? 6 - 2 * row : 15 - 2 * row);
}

__host__ __device__ inline Block encrypt(const Boxes &boxes, const Block *round_keys, Block plain) {
    Block mixed = 0, cipher = 0;
    for (int place = 0; place < 64; place++)
        mixed = mixed << 1 | (plain >> initial_source(place) & 1);
    unsigned left = mixed >> 32, right = mixed;
    for (int round = 0; round < 16; round++) {
        Block expanded = Block(right & 1) << 33 | Block(right) << 1 | right >> 31;
        unsigned next = left;
        for (int box = 0; box < 8; box++)
            next ^= boxes.outputs[box][(expanded >> (28 - 4 * box) ^
                                        round_keys[round] >> (42 - 6 * box)) &
                                       63];
        left = right;
        right = next;
    }
    mixed = Block(right) << 32 | left;
    for (int place = 0; place < 64; place++)
        cipher |= (mixed >> (63 - place) & 1) << initial_source(place);
    return cipher;
}

// Builds the boxes, checks them, and gives them to the device.
inline void prepare() {
    for (int box = 0; box < 8; box++) {
        for (int bits = 0; bits < 64; bits++) {
            int row = (bits >> 4 & 2) | (bits & 1), column = bits >> 1 & 15;
            char digit[] = {S_BOXES[box][16 * row + column], 0};
            Block nibble = strtoull(digit, nullptr, 16);
            host_boxes.outputs[box][bits] = permute(nibble << (28 - 4 * box), 32, P);
        }
    }
    // A thousand encryptions, each of the last one's result, reach every entry of every box.
    // The answer is OpenSSL's.
    Block round_keys[16], block = 0x0123456789abcdef;
    schedule(0x133457799bbcdff1, round_keys);
    for (int time = 0; time < 1000; time++) block = encrypt(host_boxes, round_keys, block);
    EXPECT(block == 0x72ac681262968052);
    CHECK(cudaMemcpyToSymbol(device_boxes, &host_boxes, sizeof host_boxes));
}

}  // namespace des

// Its elements are halves of blocks, since the frame compares elements as doubles.
struct Des : Gives<unsigned, 512> {
    static constexpr int BLOCKS = COUNT / 2;

    struct Input {
        des::Block round_keys[16], blocks[BLOCKS];
    };

    static void generate(Input &packet) {
        auto noise = [] { return des::Block(mrand48()) << 32 ^ lrand48(); };
        des::schedule(noise(), packet.round_keys);
        for (des::Block &block : packet.blocks) block = noise();
    }

    static __host__ __device__ void encrypt_blocks(const des::Boxes &boxes, const Input &packet,
                                                   unsigned *output, int first, int step) {
        for (int block = first; block < BLOCKS; block += step) {
            des::Block cipher = des::encrypt(boxes, packet.round_keys, packet.blocks[block]);
            output[2 * block] = cipher >> 32;
            output[2 * block + 1] = cipher;
        }
    }

    static __device__ void run(const Input &packet, unsigned *output) {
        encrypt_blocks(des::device_boxes, packet, output, threadIdx.x, THREADS);
    }

    static void reference(const Input &packet, unsigned *output) {
        encrypt_blocks(des::host_boxes, packet, output, 0, 1);
    }
};
