//! The functions of `nccl.h`, version 2.28.9, and a few later ones.

use std::ffi::c_char;

use softgpu_abi::{Address, Out};

use crate::communicator::{Communicator, Gpu};
use crate::error::{self, Code, not_null, require};
use crate::{group, lock};

/// Exports each function under its name, and with a `p` before it. One without a result type gives
/// an [`error::Result`].
macro_rules! api {
    ($(fn $name:ident $arguments:tt $(-> $result:ty)? $body:block)*) => {
        $(api!(@export $name $arguments $(-> $result)? $body);)*
    };
    (@export $name:ident $arguments:tt $body:block) => {
        api!(@export $name $arguments -> crate::error::Code {
            crate::error::Code::of(|| $body)
        });
    };
    (@export $name:ident ($($argument:ident: $type:ty),* $(,)?) -> $result:ty $body:block) => {
        const _: () = {
            // Neither export calls the other, which a preloaded library may have replaced.
            #[allow(clippy::too_many_arguments, reason = "nccl.h has as many")]
            fn body($($argument: $type),*) -> $result $body

            #[unsafe(export_name = stringify!($name))]
            extern "C" fn name($($argument: $type),*) -> $result {
                body($($argument),*)
            }

            #[unsafe(export_name = concat!("p", stringify!($name)))]
            extern "C" fn alias($($argument: $type),*) -> $result {
                body($($argument),*)
            }
        };
    };
}

mod lifetime;
mod operations;

/// `ncclComm_t`.
type Comm = usize;

/// `ncclSimInfo_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Simulation {
    size: usize,
    magic: u32,
    version: u32,
    microseconds: f32,
}

api! {
    fn ncclGetVersion(version: Out<i32>) {
        not_null(version.set(crate::version()))
    }

    fn ncclGetErrorString(code: i32) -> *const c_char {
        error::describe(code).as_ptr()
    }

    fn ncclGetLastError(_comm: Comm) -> *const c_char {
        error::last().as_ptr()
    }

    fn ncclResetDebugInit() -> () {}

    fn ncclGroupStart() {
        group::start();
        Ok(())
    }

    fn ncclGroupEnd() {
        group::end()
    }

    fn ncclGroupSimulateEnd(info: Out<Simulation>) {
        let Some(group) = group::leave()? else { return Ok(()) };
        let given = not_null(info.get())?;
        require(given.magic == 0x7468_5283, "ncclSimInfo_t was not made by NCCL_SIM_INFO_INITIALIZER")?;
        not_null(info.set(Simulation { microseconds: group.simulate()? as f32 / 1e3, ..given }))
    }

    fn ncclCommGetAsyncError(comm: Comm, code: Out<i32>) {
        not_null(code.set(lock(&Communicator::find(comm)?.state).trouble.unwrap_or(Code::Success) as i32))
    }

    fn ncclCommCount(comm: Comm, count: Out<i32>) {
        not_null(count.set(Communicator::ready(comm)?.mesh.ranks as i32))
    }

    fn ncclCommUserRank(comm: Comm, rank: Out<i32>) {
        not_null(rank.set(Communicator::ready(comm)?.mesh.rank as i32))
    }

    fn ncclCommCuDevice(comm: Comm, device: Out<i32>) {
        not_null(device.set(Communicator::ready(comm)?.gpu.device))
    }

    fn ncclMemAlloc(address: Out<Address>, bytes: usize) {
        not_null(address.set(0))?;
        not_null(address.set(Gpu::current()?.enter(|| Ok(fetch!(Address, cuMemAlloc(bytes))?))?))
    }

    fn ncclMemFree(address: Address) {
        Gpu::current()?.enter(|| Ok(driver!(cuMemFree(address))?))
    }

    // Registration changes no result, so a buffer is its own handle.
    fn ncclCommRegister(comm: Comm, buffer: Address, _bytes: usize, handle: Out<Address>) {
        Communicator::ready(comm).and_then(|_| not_null(handle.set(buffer)))
    }

    fn ncclCommDeregister(comm: Comm, _handle: Address) {
        Communicator::find(comm).map(drop)
    }

    fn ncclCommWindowRegister(comm: Comm, buffer: Address, _bytes: usize, window: Out<Address>, _flags: i32) {
        Communicator::ready(comm).and_then(|_| not_null(window.set(buffer)))
    }

    fn ncclCommWindowDeregister(comm: Comm, _window: Address) {
        Communicator::find(comm).map(drop)
    }
}
