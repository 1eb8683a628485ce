// One translation unit of a large program. It defines no global symbol, so it can be linked in
// hundreds of times, and each copy brings a fatbin of its own.

void register_unit(void (*launch_one)(unsigned *total));

template <unsigned VARIANT>
static __global__ void scramble(unsigned *total, unsigned seed) {
#pragma unroll
    for (unsigned round = 0; round < 64; round++) seed = (seed ^ seed >> 7) * (2 * VARIANT + 1);
    atomicAdd(total, seed + 1);
}

static void launch_one(unsigned *total) {
    static void (*volatile kernels[])(unsigned *, unsigned) = {
        scramble<1>, scramble<2>, scramble<3>, scramble<4>,
        scramble<5>, scramble<6>, scramble<7>, scramble<8>,
    };
    kernels[0]<<<1, 1>>>(total, 0);
}

__attribute__((constructor)) static void register_this_unit() { register_unit(launch_one); }
