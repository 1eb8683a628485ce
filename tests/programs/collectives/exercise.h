// One collective with its buffers at every local rank, and the result that the CPU expects.
#pragma once

#include <cmath>
#include <memory>

#include "ranks.h"

using Bytes = std::vector<unsigned char>;

template <class T> Bytes bytes_of(const std::vector<T> &values) {
    const auto *start = reinterpret_cast<const unsigned char *>(values.data());
    return Bytes(start, start + values.size() * sizeof(T));
}

// Device memory that starts `skew` bytes past an aligned address, between bytes that must not change.
class Fenced {
  public:
    Fenced(size_t bytes, size_t skew) : bytes_(bytes), before_(FENCE + skew), memory_(Bytes(before_ + bytes + FENCE, PAINT)) {}

    unsigned char *start() const { return memory_ + before_; }

    void write(size_t offset, const Bytes &values) {
        OK(cudaMemcpy(start() + offset, values.data(), values.size(), cudaMemcpyHostToDevice));
        OK(cudaStreamSynchronize(nullptr));
    }

    Bytes read() const {
        const Bytes all = memory_.read();
        const auto is_paint = [](unsigned char byte) { return byte == PAINT; };
        CHECK(std::all_of(all.begin(), all.begin() + before_, is_paint) && std::all_of(all.end() - FENCE, all.end(), is_paint));
        return Bytes(all.begin() + before_, all.end() - FENCE);
    }

  private:
    static constexpr size_t FENCE = 64;
    static constexpr unsigned char PAINT = 0xa5;
    size_t bytes_, before_;
    Buffer<unsigned char> memory_;
};

struct Exercise {
    bool gathers;
    ncclDataType_t type;
    ncclRedOp_t operation;
    size_t element_bytes, count;
    std::function<Bytes(int rank)> input;
    Bytes wanted;

    struct Buffers {
        std::unique_ptr<Fenced> input, output;
        unsigned char *source;
    };
    std::map<int, Buffers> at;

    // By `variant` and rank, the call is in place or not, and each buffer is aligned or not.
    Exercise &load(Team &team, unsigned variant = 0) {
        team.each([&](Rank &member) {
            const unsigned choices = variant == 0 ? 0 : mix(variant, member.rank);
            const Bytes own = input(member.rank);
            Buffers &buffers = at[member.rank];
            buffers.output = std::make_unique<Fenced>(wanted.size(), (choices & 2 ? 3 : 0) * element_bytes);
            if (choices & 1) {
                const size_t offset = gathers ? member.rank * own.size() : 0;
                buffers.output->write(offset, own);
                buffers.source = buffers.output->start() + offset;
            } else {
                buffers.input = std::make_unique<Fenced>(own.size(), (choices & 4 ? 3 : 0) * element_bytes);
                buffers.input->write(0, own);
                buffers.source = buffers.input->start();
            }
        });
        return *this;
    }

    unsigned char *output(const Rank &member) { return at[member.rank].output->start(); }

    ncclResult_t call(const Rank &member) {
        const void *source = at[member.rank].source;
        return gathers ? ncclAllGather(source, output(member), count, type, member.comm, member.stream)
                       : ncclAllReduce(source, output(member), count, type, operation, member.comm, member.stream);
    }

    void check(Team &team) {
        team.synchronize();
        team.each([&](Rank &member) {
            const Buffers &buffers = at[member.rank];
            const Bytes got = buffers.output->read();
            if (got != wanted) {
                const size_t byte = std::mismatch(got.begin(), got.end(), wanted.begin()).first - got.begin();
                FAIL("%s of %zu elements, type %d, operation %d: byte %zu at rank %d is %#x, not %#x",
                     gathers ? "allgather" : "allreduce", count, type, operation, byte, member.rank, got[byte], wanted[byte]);
            }
            CHECK(!buffers.input || buffers.input->read() == input(member.rank));
        });
    }

    void run(Team &team, unsigned variant = 0) {
        load(team, variant);
        team.together([&](Rank &member) { OK(call(member)); });
        check(team);
    }
};

inline Exercise allgather(int ranks, size_t bytes, unsigned seed = 1) {
    const auto input = [=](int rank) {
        Bytes block = bytes_of(noise(bytes / 4 + 1, mix(seed, rank)));
        block.resize(bytes);
        return block;
    };
    Bytes wanted;
    for (int rank = 0; rank < ranks; rank++) {
        const Bytes block = input(rank);
        wanted.insert(wanted.end(), block.begin(), block.end());
    }
    return {true, ncclUint8, ncclSum, 1, bytes, input, wanted, {}};
}

// Integers use all their bits. Floats are small powers of two, so every order gives the same result.
template <class T> T sample(unsigned word) {
    if constexpr (std::is_integral_v<T>) {
        return T(uint64_t(mix(word, 1)) << 32 | word | 1);
    } else {
        return T(std::ldexp(word & 256 ? -1.0f : 1.0f, int(word % 3) - 1));
    }
}

template <class T> T combine(ncclRedOp_t operation, T a, T b) {
    using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
    using Ordered = std::conditional_t<std::is_integral_v<T>, T, double>;
    if (operation == ncclSum || operation == ncclAvg) return T(Wide(a) + Wide(b));
    if (operation == ncclProd) return T(Wide(a) * Wide(b));
    return (Ordered(a) < Ordered(b)) == (operation == ncclMin) ? a : b;
}

template <class T> Exercise allreduce(int ranks, size_t count, ncclDataType_t type, ncclRedOp_t operation, unsigned seed = 1) {
    const auto values = [=](int rank) {
        std::vector<T> values(count);
        for (size_t i = 0; i < count; i++) values[i] = sample<T>(mix(mix(seed, rank + 1), i));
        return values;
    };
    std::vector<T> wanted = values(0);
    for (int rank = 1; rank < ranks; rank++) {
        const std::vector<T> next = values(rank);
        for (size_t i = 0; i < count; i++) wanted[i] = combine(operation, wanted[i], next[i]);
    }
    for (size_t i = 0; operation == ncclAvg && i < count; i++) wanted[i] = wanted[i] / T(ranks);
    return {false, type, operation, sizeof(T), count, [=](int rank) { return bytes_of(values(rank)); }, bytes_of(wanted), {}};
}

inline Exercise sum_of_words(int ranks, size_t count, unsigned seed = 1) {
    return allreduce<unsigned>(ranks, count, ncclUint32, ncclSum, seed);
}
