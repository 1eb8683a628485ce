// What the host passes to the kernels of collectives. kernels/src/collective mirrors it.
#pragma once

#include <stddef.h>
#include <stdint.h>

constexpr uint32_t COLLECTIVE_THREADS = 256;
constexpr uint32_t MAX_MOVES = 256;
constexpr uint32_t NO_SOURCE = ~0u;

struct Operands {
    uint64_t to;
    // The operand at `position` is `own`. The rest start at `others`, `stride` bytes apart.
    uint64_t own;
    uint64_t others;
    uint64_t stride;
    uint32_t position;
    uint32_t ways;
};

struct ReduceArguments {
    Operands operands;
    uint64_t elements;
    // After `head` elements come this many aligned 16-byte vectors, in every buffer.
    uint64_t head;
    uint64_t vectors;
    // Bits that an element has flipped while it is compared.
    uint64_t flip;
};

// Place i, of those `stride` apart from `to` on, gets block sources[i] of `from`.
struct PermuteArguments {
    uint64_t to;
    uint64_t stride;
    uint64_t from;
    uint64_t block_bytes;
    uint64_t moves;
    uint32_t sources[MAX_MOVES];
};

constexpr uint32_t DIRECT_PEERS = 7, DIRECT_BLOCKS = 64;
constexpr uint32_t DIRECT_SLOT_BYTES = 2 * DIRECT_BLOCKS * COLLECTIVE_THREADS * 16;
constexpr uint32_t DIRECT_ABORTED = 1 << DIRECT_PEERS;
// It divides the number of epochs.
constexpr uint32_t DIRECT_REFRESH_PERIOD = 1 << 16;

// It follows the slots of an inbox.
struct DirectCounts {
    uint32_t epochs[DIRECT_BLOCKS];
    // The channels that the running kernel's blocks have taken, and 0 between kernels.
    uint32_t taken;
};

struct DirectSignals {
    uint32_t gone;
    uint32_t has_failed;
};

struct DirectPart {
    uint64_t offset;
    uint64_t bytes;
};

struct DirectPeer {
    uint64_t slot;
    DirectPart part;
};

struct DirectArguments {
    // In the order of the members, without this one. Those beyond the count have no bytes.
    DirectPeer peers[DIRECT_PEERS];
    DirectPart own;
    uint64_t inbox;
    uint64_t signals;
    uint64_t source;
    uint64_t target;
    // Of all the parts.
    uint64_t longest;
    // As for a reduction. For an average it is the sign of a signed integer.
    uint64_t flip;
    double weight;
    uint32_t peer_count;
    uint32_t position;
    uint32_t format;
    uint32_t operation;
    uint32_t reduces;
    uint32_t gathers;
    uint32_t is_one_part;
};
