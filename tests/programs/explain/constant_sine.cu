// An optimising assembler works this sine out itself, and gets other bits than the hardware.

extern "C" __global__ void sine(float* out) { asm("sin.approx.f32 %0, 1000.0;" : "=f"(*out)); }
