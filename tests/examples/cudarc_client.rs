//! An ordinary cudarc program. It compiles a kernel with NVRTC, launches it and checks the result.

use std::error::Error;

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};

const SOURCE: &str =
    r#"extern "C" __global__ void step(int* x) { x[threadIdx.x] += threadIdx.x; }"#;
const THREADS: u32 = 70;
const LAUNCHES: u32 = 5;

fn main() -> Result<(), Box<dyn Error>> {
    let context = CudaContext::new(0)?;
    let kernel = context.load_module(cudarc::nvrtc::compile_ptx(SOURCE)?)?.load_function("step")?;
    let stream = context.default_stream();
    let mut values = stream.alloc_zeros::<u32>(THREADS as usize)?;
    stream.synchronize()?;
    let shape =
        LaunchConfig { grid_dim: (1, 1, 1), block_dim: (THREADS, 1, 1), shared_mem_bytes: 0 };
    for _ in 0..LAUNCHES {
        // SAFETY: the kernel takes one pointer, and stays within `THREADS` values of it.
        unsafe { stream.launch_builder(&kernel).arg(&mut values).launch(shape) }?;
    }
    assert!(
        stream.memcpy_dtov(&values)?.into_iter().eq((0..THREADS).map(|index| index * LAUNCHES))
    );
    Ok(())
}
