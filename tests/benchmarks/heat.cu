// A torch circles over a metal plate. Each time step is implicit, and is solved by conjugate
// gradients on the GPU: five small kernels an iteration, so the launches cost more than the work.
// It is an ordinary CUDA program, and knows nothing of warpshim.
//
// usage: heat STEPS

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(call)                                                                   \
    if (cudaError_t status = (call)) {                                                \
        fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, cudaGetErrorName(status)); \
        exit(1);                                                                      \
    }

constexpr int SIDE = 18, CELLS = SIDE * SIDE;
constexpr int BLOCK = 128, GRID = (CELLS + BLOCK - 1) / BLOCK;
constexpr float DIFFUSION = 4.0f, TORCH_HEAT = 500.0f, TOLERANCE = 1e-7f;
constexpr int ITERATIONS_PER_CHECK = 16, MOST_ITERATIONS = 320;

// One row of (I - DIFFUSION * Laplacian) times `u`, with the plate's rim held at zero.
template <typename Real>
__host__ __device__ Real operator_row(const Real *u, int cell) {
    int x = cell % SIDE, y = cell / SIDE;
    Real around = (x > 0 ? u[cell - 1] : 0) + (x < SIDE - 1 ? u[cell + 1] : 0) +
                  (y > 0 ? u[cell - SIDE] : 0) + (y < SIDE - 1 ? u[cell + SIDE] : 0);
    return (1 + 4 * DIFFUSION) * u[cell] - DIFFUSION * around;
}

__global__ void begin_step(const float *heat, int torch, float *residual, float *direction) {
    int cell = blockIdx.x * blockDim.x + threadIdx.x;
    if (cell >= CELLS) return;
    float wanted = cell == torch ? heat[cell] + TORCH_HEAT : heat[cell];
    residual[cell] = direction[cell] = wanted - operator_row(heat, cell);
}

__global__ void apply_operator(const float *direction, float *image) {
    int cell = blockIdx.x * blockDim.x + threadIdx.x;
    if (cell < CELLS) image[cell] = operator_row(direction, cell);
}

// Runs as one block.
__global__ void dot(const float *a, const float *b, float *product) {
    __shared__ float warp_sums[BLOCK / 32];
    float sum = 0;
    for (int cell = threadIdx.x; cell < CELLS; cell += BLOCK) sum += a[cell] * b[cell];
    for (int gap = 16; gap > 0; gap /= 2) sum += __shfl_down_sync(0xffffffff, sum, gap);
    if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x > 0) return;
    for (int warp = 1; warp < BLOCK / 32; warp++) sum += warp_sums[warp];
    *product = sum;
}

__global__ void descend(float *heat, float *residual, const float *direction, const float *image,
                        const float *error, const float *curvature) {
    int cell = blockIdx.x * blockDim.x + threadIdx.x;
    if (cell >= CELLS) return;
    float length = *error / *curvature;
    heat[cell] += length * direction[cell];
    residual[cell] -= length * image[cell];
}

__global__ void turn(float *direction, const float *residual, const float *error,
                     const float *last_error) {
    int cell = blockIdx.x * blockDim.x + threadIdx.x;
    if (cell < CELLS) direction[cell] = residual[cell] + *error / *last_error * direction[cell];
}

struct Solver {
    float heat[CELLS], residual[CELLS], direction[CELLS], image[CELLS];
    float errors[2], curvature;
};

int torch_at(int step) {
    int x = SIDE / 2 + (int)(SIDE / 3 * cos(step * 0.3));
    int y = SIDE / 2 + (int)(SIDE / 3 * sin(step * 0.3));
    return y * SIDE + x;
}

// Advances the plate by one time step, and returns the iterations that it took.
int step_on_gpu(Solver *s, int torch) {
    begin_step<<<GRID, BLOCK>>>(s->heat, torch, s->residual, s->direction);
    dot<<<1, BLOCK>>>(s->residual, s->residual, &s->errors[0]);
    for (int iteration = 1; iteration <= MOST_ITERATIONS; iteration++) {
        float *error = &s->errors[iteration % 2], *last_error = &s->errors[1 - iteration % 2];
        apply_operator<<<GRID, BLOCK>>>(s->direction, s->image);
        dot<<<1, BLOCK>>>(s->direction, s->image, &s->curvature);
        descend<<<GRID, BLOCK>>>(s->heat, s->residual, s->direction, s->image, last_error,
                                 &s->curvature);
        dot<<<1, BLOCK>>>(s->residual, s->residual, error);
        turn<<<GRID, BLOCK>>>(s->direction, s->residual, error, last_error);
        if (iteration % ITERATIONS_PER_CHECK == 0) {
            float squared_error;
            CHECK(cudaGetLastError());
            CHECK(cudaDeviceSynchronize());
            CHECK(cudaMemcpy(&squared_error, error, sizeof(float), cudaMemcpyDeviceToHost));
            if (squared_error < TOLERANCE) return iteration;
        }
    }
    fprintf(stderr, "the solver did not converge\n");
    exit(1);
}

// The same step by another method (over-relaxation), in double precision.
void step_on_cpu(double *heat, int torch) {
    double wanted[CELLS];
    memcpy(wanted, heat, sizeof wanted);
    wanted[torch] += TORCH_HEAT;
    for (int sweep = 0; sweep < 40; sweep++)
        for (int cell = 0; cell < CELLS; cell++)
            heat[cell] += 1.45 * (wanted[cell] - operator_row(heat, cell)) / (1 + 4 * DIFFUSION);
}

int main(int argc, char **argv) {
    int steps = argc == 2 ? atoi(argv[1]) : 0;
    if (steps <= 0) {
        fprintf(stderr, "usage: heat STEPS\n");
        return 2;
    }

    Solver *solver;
    CHECK(cudaMalloc(&solver, sizeof(Solver)));
    CHECK(cudaMemset(solver, 0, sizeof(Solver)));
    long iterations = 0;
    for (int step = 0; step < steps; step++) iterations += step_on_gpu(solver, torch_at(step));
    float heat[CELLS];
    CHECK(cudaMemcpy(heat, solver->heat, sizeof heat, cudaMemcpyDeviceToHost));
    CHECK(cudaFree(solver));

    // The rim takes a sixth of the heat each step, so older steps leave no trace.
    double expected[CELLS] = {};
    for (int step = max(0, steps - 120); step < steps; step++)
        step_on_cpu(expected, torch_at(step));

    bool agrees = true;
    float hottest = 0;
    unsigned long long digest = 0xcbf29ce484222325;
    for (int cell = 0; cell < CELLS; cell++) {
        agrees &= fabs(heat[cell] - expected[cell]) < 1e-2;
        hottest = fmaxf(hottest, heat[cell]);
        unsigned bits;
        memcpy(&bits, &heat[cell], sizeof bits);
        digest = (digest ^ bits) * 0x100000001b3;
    }
    printf("%d time steps took %ld iterations\n", steps, iterations);
    printf("hottest cell %.6f, digest of every cell's bits %016llx\n", hottest, digest);
    printf("the CPU's solution %s\n", agrees ? "agrees" : "DIFFERS");
    return agrees ? 0 : 1;
}
