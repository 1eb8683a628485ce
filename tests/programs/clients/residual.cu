// The kernel that compile_and_launch.py expects in a file.

extern "C" __global__ void residual(float* out, float a, float c) { out[threadIdx.x] = a * a - c; }
