//! Libraries and their kernels.

use std::ffi::c_char;

use super::function::tell_parameter;
use super::module::tell_variable;
use super::*;
use crate::code::{Code, Input, Jit};
use crate::state::Driver;

const BINARY_IS_PRESERVED: u32 = 1;

fn load(
    library: Out<Handle>,
    jit: Result<Jit>,
    options: &[u32],
    input: impl FnOnce() -> Result<Input>,
) -> Result {
    let mut driver = driver()?;
    if let Some(option) = options.iter().find(|&&option| option != BINARY_IS_PRESERVED) {
        return Err(unsupported(format_args!("CUlibraryOption {option}")));
    }
    library.set_with(|| driver.load_library(|| Code::new(input()?, &jit?)))
}

/// The library's module in the current context.
fn module(library: Handle) -> Result<(Driver, Handle)> {
    let mut driver = driver()?;
    let context = driver.current()?;
    let module = driver.module_of(library, context)?;
    Ok((driver, module))
}

api! {
    fn cuLibraryLoadData(
        library: Out<Handle>, image: In<u8>, jit_options: In<u32>, jit_values: Out<usize>,
        jit_count: u32, options: In<u32>, _values: usize, count: u32,
    ) {
        load(
            library,
            Jit::new(jit_count, jit_options, jit_values),
            options.slice(count as usize)?,
            || Input::at(image),
        )
    }

    fn cuLibraryLoadFromFile(
        library: Out<Handle>, path: Text, jit_options: In<u32>, jit_values: Out<usize>,
        jit_count: u32, options: In<u32>, _values: usize, count: u32,
    ) {
        let jit = Jit::new(jit_count, jit_options, jit_values);
        load(library, jit, options.slice(count as usize)?, || Input::in_file(path))
    }

    fn cuLibraryUnload(library: Handle) {
        driver()?.unload_library(library)
    }

    fn cuLibraryGetKernel(kernel: Out<Handle>, library: Handle, name: Text) {
        kernel.set(
            *driver()?
                .libraries
                .get(library)?
                .kernels
                .get(name.name()?)
                .ok_or(Status::NOT_FOUND)?,
        )
    }

    fn cuLibraryGetKernelCount(count: Out<u32>, library: Handle) {
        count.set(driver()?.libraries.get(library)?.kernels.len() as u32)
    }

    fn cuLibraryEnumerateKernels(kernels: Out<Handle>, count: u32, library: Handle) {
        let driver = driver()?;
        let all = driver.libraries.get(library)?.kernels.values().copied();
        kernels.set_all(&all.take(count as usize).collect::<Vec<_>>())
    }

    fn cuLibraryGetModule(out: Out<Handle>, library: Handle) {
        out.set(module(library)?.1)
    }

    fn cuLibraryGetGlobal(address: Out<Address>, bytes: Out<usize>, library: Handle, name: Text) {
        let (driver, module) = module(library)?;
        tell_variable(address, bytes, driver.variable(module, name.name()?)?)
    }

    fn cuLibraryGetManaged(address: Out<Address>, bytes: Out<usize>, library: Handle, name: Text) {
        let (driver, module) = module(library)?;
        match driver.variable(module, name.name()?)? {
            managed @ (_, _, true) => tell_variable(address, bytes, managed),
            _ => Err(Status::NOT_FOUND),
        }
    }

    fn cuKernelGetFunction(function: Out<Handle>, kernel: Handle) {
        let mut driver = driver()?;
        let context = driver.current()?;
        function.set_with(|| driver.function_of(kernel, context))
    }

    fn cuKernelGetLibrary(library: Out<Handle>, kernel: Handle) {
        library.set(driver()?.kernels.get(kernel)?.library)
    }

    fn cuKernelGetName(name: Out<*const c_char>, kernel: Handle) {
        name.set(driver()?.kernels.get(kernel)?.facts.name.as_ptr())
    }

    fn cuKernelGetParamInfo(kernel: Handle, index: usize, offset: Out<usize>, bytes: Out<usize>) {
        tell_parameter(&driver()?.kernels.get(kernel)?.facts, index, offset, bytes)
    }

    fn cuKernelGetAttribute(value: Out<i32>, attribute: u32, kernel: Handle, device: i32) {
        let driver = driver()?;
        let kernel = driver.kernels.get(kernel)?;
        value.set(kernel.facts.attribute(kernel.settings[driver.device(device)?], attribute)?)
    }

    fn cuKernelSetAttribute(attribute: u32, value: i32, kernel: Handle, device: i32) {
        let mut driver = driver()?;
        let device = driver.device(device)?;
        let kernel = driver.kernels.get_mut(kernel)?;
        kernel.settings[device].set(&kernel.facts, attribute, value)
    }

    // A preference, which the driver is free to pass over.
    fn cuKernelSetCacheConfig(kernel: Handle, preference: u32, device: i32) {
        let driver = driver()?;
        driver.kernels.get(kernel).and(driver.device(device))?;
        require(preference <= 3)
    }
}
