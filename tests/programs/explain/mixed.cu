// One kernel for each kind of answer.

extern "C" int printf(const char*, ...);

namespace app {

template <typename T>
__global__ void fill(T* out, T value) {
    out[threadIdx.x] = value;
}
template __global__ void fill(int*, int);

__global__ void shrink(float* x, float step) { x[threadIdx.x] -= step * x[threadIdx.x + 32]; }

__global__ void greet() { printf("hello\n"); }

}  // namespace app

int main() { return 0; }
