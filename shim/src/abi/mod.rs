//! How a program's calls reach the shim.
//!
//! Every function in the table is exported as a stub that jumps through its own slot. The first
//! call binds the slot to the real function, to a hook, or to the trampoline that serves calls
//! without one. `dlsym` and `cuGetProcAddress` hand out the same stubs, and spare ones for functions
//! that the table lacks. `bypass` deals with the routes that lead past all three.

mod bind;
mod bypass;
mod compilers;
mod description;
mod dlfcn;
mod dlsym;
mod job_mark;
mod private_tables;
mod proc_address;
mod process;
mod redirect;
mod resolve;
mod sanitizers;
mod stubs;
mod unhooked;

use warpshim_common::settings;
use warpshim_ledger::container::listed_library;

use crate::api::guarded;
use crate::driver::dlfcn::Dlfcn;
use crate::driver::linker::Object;

/// Any export may run before this does, so it sets up nothing that they need.
#[ctor::ctor(unsafe)]
fn at_load() {
    guarded(job_mark::leave);
    guarded(bypass::check_search_order);
}

/// Of two copies of this library in a process, only the later serves calls, or all would count twice.
fn is_enabled() -> bool {
    let next = Dlfcn::Dlsym.next();
    let is_copy = |Object { path, .. }| {
        let path = path.to_bytes();
        path.ends_with(b"/libwarpshim.so")
            || listed_library().is_some_and(|it| it.as_bytes() == path)
    };
    !settings().disable
        && (next == Dlfcn::Dlsym.glibcs() || !Object::holding(next).is_some_and(is_copy))
}
