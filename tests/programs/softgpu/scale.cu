// The kernel of modules.h alone, to be built as each kind of image.
extern "C" __global__ void scale(unsigned salt, unsigned *words) { words[threadIdx.x] = words[threadIdx.x] * 3 + salt; }
