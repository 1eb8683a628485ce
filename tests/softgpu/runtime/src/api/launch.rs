//! Kernels: launches, attributes, occupancy, and libraries that the program loads itself.

use softgpu_abi::attribute::function::*;

use super::*;
use crate::registry;

/// `cudaLaunchConfig_t`
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Config {
    grid: Dim3,
    block: Dim3,
    shared_bytes: usize,
    stream: Handle,
    attributes: In<LaunchAttribute>,
    attribute_count: u32,
}

/// `cudaFuncAttributes`, which lists the driver's attributes in nearly their own order.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Attributes {
    sizes: [usize; 3],
    max_threads: i32,
    from_registers_on: [i32; 12],
    reserved: [i32; 16],
}

/// What to launch. The driver would run a kernel on its stream's device, whereas the runtime must
/// refuse another device's stream: the driver does that too, given this device's function.
fn prepare(function: usize, stream: Handle) -> Result<Handle> {
    let context = context::current()?;
    let is_foreign = || {
        let (mut owner, green) = (context, 0usize);
        driver!(cuStreamGetCtx(stream, &raw mut owner, green)).is_ok() && owner != context
    };
    match stream > STREAM_PER_THREAD && context::are_several() && is_foreign() {
        true => function_of(function),
        false => registry::kernel(function),
    }
}

fn function_of(function: usize) -> Result<Handle> {
    context::current()?;
    match fetch!(Handle, cuKernelGetFunction(registry::kernel(function)?)) {
        // Only a module's own function is refused here and valid in the next call.
        Err(Status::INVALID_HANDLE) => Ok(function),
        found => found,
    }
}

fn narrow(shared_bytes: usize) -> Result<u32> {
    shared_bytes.try_into().map_err(|_| Status::INVALID_VALUE)
}

/// The runtime has a code of its own for a shape that no kernel can have.
fn blame_shape(launched: Result, grid: Dim3, block: Dim3) -> Result {
    let possible = grid.is_valid_grid() && block.is_valid_block();
    match launched {
        Err(Status::INVALID_VALUE) if !possible => Err(Status::INVALID_CONFIGURATION),
        _ => launched,
    }
}

api! {
    fn cudaLaunchKernel / cudaLaunchKernel_ptsz
    | __cudaLaunchKernel / __cudaLaunchKernel_ptsz [null](
        function: usize, grid: Dim3, block: Dim3, arguments: Opaque, shared_bytes: usize,
        stream: Handle,
    ) {
        let (kernel, shared) = (prepare(function, stream)?, narrow(shared_bytes)?);
        let launched = driver!(
            null,
            cuLaunchKernel(
                kernel, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared, stream,
                arguments, 0usize,
            )
        );
        blame_shape(launched, grid, block)
    }

    fn cudaLaunchCooperativeKernel / cudaLaunchCooperativeKernel_ptsz [null](
        function: usize, grid: Dim3, block: Dim3, arguments: Opaque, shared_bytes: usize,
        stream: Handle,
    ) {
        let (kernel, shared) = (prepare(function, stream)?, narrow(shared_bytes)?);
        let launched = driver!(
            null,
            cuLaunchCooperativeKernel(
                kernel, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared, stream,
                arguments,
            )
        );
        blame_shape(launched, grid, block)
    }

    fn cudaLaunchKernelExC / cudaLaunchKernelExC_ptsz [null](
        config: In<Config>, function: usize, arguments: Opaque,
    ) {
        let Config { grid, block, shared_bytes, stream, attributes, attribute_count } =
            config.get()?;
        let (kernel, shared_bytes) = (prepare(function, stream)?, narrow(shared_bytes)?);
        let config =
            LaunchConfig { grid, block, shared_bytes, stream, attributes, attribute_count };
        blame_shape(
            driver!(null, cuLaunchKernelEx(&config, kernel, arguments, 0usize)),
            grid,
            block,
        )
    }

    fn cudaGetKernel(kernel: Out<Handle>, function: usize) {
        kernel.set_with(|| registry::kernel(function))
    }

    fn cudaGetFuncBySymbol(found: Out<Handle>, function: usize) {
        found.set_with(|| function_of(function))
    }

    fn cudaFuncGetAttributes(out: Out<Attributes>, function: usize) {
        let function = function_of(function)?;
        let get = |attribute: u32| fetch!(i32, cuFuncGetAttribute(attribute, function));
        let mut attributes =
            Attributes { max_threads: get(MAX_THREADS_PER_BLOCK)?, ..Default::default() };
        for (size, attribute) in attributes.sizes.iter_mut().zip(SHARED_SIZE_BYTES..) {
            *size = get(attribute)? as usize;
        }
        for (value, attribute) in attributes.from_registers_on.iter_mut().zip(NUM_REGS..) {
            *value = get(attribute)?;
        }
        out.set(attributes)
    }

    fn cudaFuncSetAttribute(function: usize, attribute: u32, value: i32) {
        driver!(cuFuncSetAttribute(function_of(function)?, attribute, value))
    }

    fn cudaFuncSetCacheConfig(function: usize, preference: u32) {
        driver!(cuFuncSetCacheConfig(function_of(function)?, preference))
    }

    fn cudaFuncGetName(name: Opaque, function: usize) {
        driver!(cuFuncGetName(name, function_of(function)?))
    }

    fn cudaFuncGetParamInfo(function: usize, index: usize, offset: Opaque, bytes: Opaque) {
        driver!(cuFuncGetParamInfo(function_of(function)?, index, offset, bytes))
    }

    fn cudaKernelSetAttributeForDevice(kernel: Handle, attribute: u32, value: i32, device: i32) {
        driver!(cuKernelSetAttribute(attribute, value, kernel, device))
    }

    fn cudaOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: Opaque, function: usize, threads: i32, shared_bytes: usize,
    ) {
        cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
            blocks,
            function,
            threads,
            shared_bytes,
            0,
        )
        .result()
    }

    fn cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        blocks: Opaque, function: usize, threads: i32, shared_bytes: usize, flags: u32,
    ) {
        let function = function_of(function)?;
        driver!(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
            blocks,
            function,
            threads,
            shared_bytes,
            flags
        ))
    }

    fn cudaOccupancyAvailableDynamicSMemPerBlock(
        bytes: Opaque, function: usize, blocks: i32, threads: i32,
    ) {
        driver!(cuOccupancyAvailableDynamicSMemPerBlock(
            bytes,
            function_of(function)?,
            blocks,
            threads
        ))
    }
}

forward! { context::current;
    fn cudaLibraryLoadData(
        library: Opaque, image: Opaque, jit_options: Opaque, jit_values: Opaque, jit_count: u32,
        options: Opaque, values: Opaque, count: u32,
    ) = cuLibraryLoadData;
    fn cudaLibraryLoadFromFile(
        library: Opaque, path: Opaque, jit_options: Opaque, jit_values: Opaque, jit_count: u32,
        options: Opaque, values: Opaque, count: u32,
    ) = cuLibraryLoadFromFile;
    fn cudaLibraryUnload(library: Handle) = cuLibraryUnload;
    fn cudaLibraryGetKernel(kernel: Opaque, library: Handle, name: Opaque) = cuLibraryGetKernel;
    fn cudaLibraryGetKernelCount(count: Opaque, library: Handle) = cuLibraryGetKernelCount;
    fn cudaLibraryEnumerateKernels(
        kernels: Opaque, count: u32, library: Handle,
    ) = cuLibraryEnumerateKernels;
    fn cudaLibraryGetGlobal(
        address: Opaque, bytes: Opaque, library: Handle, name: Opaque,
    ) = cuLibraryGetGlobal;
    fn cudaLibraryGetManaged(
        address: Opaque, bytes: Opaque, library: Handle, name: Opaque,
    ) = cuLibraryGetManaged;
}
