//! Modules and libraries, and the kernels that the program finds in them.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use cudarc::driver::sys::CUlibraryOption::CU_LIBRARY_BINARY_IS_PRESERVED;

use crate::api::hook::{hooks, list};
use crate::collective;
use crate::dispatch::CodeCall;
use crate::dispatch::lifetimes::{self, reuse_code, use_code};
use crate::driver::{Api, CodeLibrary, Device, Function, Module};
use crate::jit::compilations;
use crate::state::code::Container;
use crate::state::image::{KeptImage, Load};

fn keep(load: &Load, jit_options: &[u32]) -> KeptImage {
    KeptImage::keep(load, jit_options, compilations::that_made)
}

hooks! {
    fn cuModuleLoad(call; module: *mut Module, path: *const c_char) {
        // SAFETY: the driver has accepted the arguments, and written the handle.
        use_code(call.forward, |code| unsafe {
            code.add(Container::Module(*module), keep(&Load::File(CStr::from_ptr(path)), &[]));
        })
    }

    fn cuModuleLoadData | cuModuleLoadFatBinary (call; module: *mut Module, image: u64) {
        let load = Load::Module(image);
        // SAFETY: the driver has written the handle.
        use_code(call.forward, |code| code.add(Container::Module(unsafe { *module }), keep(&load, &[])))
    }

    fn cuModuleLoadDataEx(
        call; module: *mut Module, image: u64, count: c_uint, options: *const c_uint,
        values: *mut c_void,
    ) {
        let load = Load::Module(image);
        // SAFETY: the driver has accepted the arguments, and written the handle.
        use_code(call.forward, |code| unsafe {
            code.add(Container::Module(*module), keep(&load, list(options, count)));
        })
    }

    fn cuLibraryLoadData(
        call; library: *mut CodeLibrary, image: u64,
        jit_options: *const c_uint, jit_values: *mut c_void, jit_count: c_uint,
        options: *const c_uint, values: *const usize, count: c_uint,
    ) {
        // SAFETY: the driver has accepted the arguments, and written the handle.
        use_code(call.forward, |code| unsafe {
            let is_preserved = list(options, count).iter().zip(list(values, count)).any(
                |(&option, &value)| option == CU_LIBRARY_BINARY_IS_PRESERVED as c_uint && value != 0,
            );
            let load = Load::Library { address: image, is_preserved };
            code.add(Container::Library(*library), keep(&load, list(jit_options, jit_count)));
        })
    }

    fn cuLibraryLoadFromFile(
        call; library: *mut CodeLibrary, path: *const c_char,
        jit_options: *const c_uint, jit_values: *mut c_void, jit_count: c_uint,
        options: *const c_uint, values: *const usize, count: c_uint,
    ) {
        // SAFETY: the driver has accepted the arguments, and written the handle.
        use_code(call.forward, |code| unsafe {
            let load = Load::File(CStr::from_ptr(path));
            code.add(Container::Library(*library), keep(&load, list(jit_options, jit_count)));
        })
    }

    fn cuModuleUnload(call; module: Module) {
        lifetimes::unload(Container::Module(module), || call.forward())
    }

    fn cuLibraryUnload(call; library: CodeLibrary) {
        lifetimes::unload(Container::Library(library), || call.forward())
    }

    fn cuModuleGetFunction(call; function: *mut Function, module: Module, name: *const c_char) {
        // SAFETY: the program vouches for the name.
        let search = unsafe { search(call.api, module.0, name) };
        collective::notice_kernel(search.name);
        // SAFETY: the driver has accepted the name, and written the handle.
        reuse_code(search, call.forward, |code| unsafe {
            code.found(*function, Container::Module(module), CStr::from_ptr(name));
        })
    }

    fn cuLibraryGetKernel(call; kernel: *mut Function, library: CodeLibrary, name: *const c_char) {
        // SAFETY: the program vouches for the name.
        let search = unsafe { search(call.api, library.0, name) };
        collective::notice_kernel(search.name);
        // SAFETY: the driver has accepted the name, and written the handle.
        reuse_code(search, call.forward, |code| unsafe {
            code.found(*kernel, Container::Library(library), CStr::from_ptr(name));
        })
    }

    fn cuLibraryGetModule(call; module: *mut Module, library: CodeLibrary) {
        // SAFETY: the driver has written the handle.
        use_code(call.forward, |code| code.module_of(unsafe { *module }, library))
    }

    fn cuKernelGetFunction(call; function: *mut Function, kernel: Function) {
        // SAFETY: the driver has written the handle.
        reuse_code(CodeCall::new(call.api, kernel.0), call.forward, |code| code.function_of(unsafe { *function }, kernel))
    }

    fn cuModuleGetGlobal_v2 | cuLibraryGetGlobal (
        call; address: *mut u64, bytes: *mut usize, container: usize, name: *const c_char,
    ) {
        // SAFETY: the program vouches for the name.
        let search = unsafe { search(call.api, container, name) };
        // Only a call with a place for the address tells us of it.
        let search = CodeCall { details: [address.is_null().into(), 0], ..search };
        // SAFETY: the driver has written the address, if there is a place for it.
        lifetimes::find_variable(search, call.forward, || unsafe { address.as_ref() }.copied())
    }

    fn cuFuncSetAttribute(call; function: Function, attribute: c_uint, value: c_int) {
        let setting = setting(call.api, function, [attribute, 0], value);
        reuse_code(setting, call.forward, |code| code.attribute_set(function, attribute, value))
    }

    fn cuKernelSetAttribute(
        call; attribute: c_uint, value: c_int, kernel: Function, device: Device,
    ) {
        let setting = setting(call.api, kernel, [attribute, device.0 as u32], value);
        reuse_code(setting, call.forward, |code| code.attribute_set(kernel, attribute, value))
    }
}

/// # Safety
///
/// `name` is null, or a string that outlives the result.
unsafe fn search<'a>(api: Api, container: usize, name: *const c_char) -> CodeCall<'a> {
    // SAFETY: the caller vouches for the name.
    let name = if name.is_null() { c"" } else { unsafe { CStr::from_ptr(name) } };
    CodeCall { name, ..CodeCall::new(api, container) }
}

fn setting(api: Api, kernel: Function, details: [u32; 2], value: c_int) -> CodeCall<'static> {
    CodeCall { details, setting: Some(value as u32), ..CodeCall::new(api, kernel.0) }
}
