//! The calls that nvcc generates: registration before `main`, and the two halves of `<<<...>>>`.

use std::cell::Cell;
use std::sync::Arc;

use super::*;
use crate::registry::{self, Fatbin, Kind};

#[derive(Clone, Copy, Default)]
struct Configuration {
    grid: Dim3,
    block: Dim3,
    shared_bytes: usize,
    stream: Handle,
}

/// A launch's arguments may themselves launch. The stack is of fixed size so that it has no
/// destructor, and still works in exit handlers.
const NESTING: usize = 16;

thread_local! {
    static CONFIGURATIONS: [Cell<Option<Configuration>>; NESTING] =
        const { [const { Cell::new(None) }; NESTING] };
}

/// The handle that generated code holds.
struct Registration(Arc<Fatbin>);

fn register(fatbin: &Registration, host: usize, name: Text, kind: Kind) {
    if let Ok(name) = name.get() {
        fatbin.0.register(host, name.into(), kind);
    }
}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterFatBinary(wrapper: usize) -> Box<Registration> {
    Box::new(Registration(Fatbin::new(wrapper)))
}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterFatBinaryEnd(_fatbin: &Registration) {}

#[unsafe(no_mangle)]
extern "C" fn __cudaUnregisterFatBinary(fatbin: Box<Registration>) {
    fatbin.0.unregister();
}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterFunction(fatbin: &Registration, host: usize, _: Text, name: Text) {
    register(fatbin, host, name, Kind::Kernel);
}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterVar(fatbin: &Registration, host: usize, _: Text, name: Text) {
    register(fatbin, host, name, Kind::Variable);
}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterManagedVar(fatbin: &Registration, host: usize, _: Text, name: Text) {
    register(fatbin, host, name, Kind::Managed);
}

#[unsafe(no_mangle)]
extern "C" fn __cudaInitModule(fatbin: &Registration) -> bool {
    fatbin.0.bind_managed().is_ok()
}

api! {
    fn __cudaPushCallConfiguration(grid: Dim3, block: Dim3, shared_bytes: usize, stream: Handle) {
        CONFIGURATIONS.with(|stack| {
            let free = stack.iter().find(|slot| slot.get().is_none());
            free.ok_or_else(|| unsupported(format_args!("nesting over {NESTING} launches")))?
                .set(Some(Configuration { grid, block, shared_bytes, stream }));
            Ok(())
        })
    }

    fn __cudaPopCallConfiguration(
        grid: Out<Dim3>, block: Out<Dim3>, shared_bytes: Out<usize>, stream: Out<Handle>,
    ) {
        let top = CONFIGURATIONS.with(|stack| stack.iter().rev().find_map(Cell::take));
        let top = top.ok_or(Status::MISSING_CONFIGURATION)?;
        grid.set(top.grid)?;
        block.set(top.block)?;
        shared_bytes.set(top.shared_bytes)?;
        stream.set(top.stream)
    }

    // The stub asks once and ignores a failure. Its own address makes each launch ask again.
    fn __cudaGetKernel(kernel: Out<Handle>, function: usize) {
        kernel.set(registry::kernel(function).unwrap_or(function))
    }
}
