//! Decides where a call of an export goes.
//!
//! Our exports hide every other definition of their names. A call must still end where it would
//! have ended without us, even if that is not in the driver or the NCCL that we know.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use once_cell::race::OnceBool;
use warpshim_common::{CollectiveMode, error, settings, warn};

use super::{
    bypass, description, is_enabled, private_tables, proc_address, process, stubs, unhooked,
};
use crate::api::{self, Hook, collectives, guarded};
use crate::dispatch::suspension::calls;
use crate::driver::linker::{self, Address, Object};
use crate::driver::{Api, DEINITIALIZED, Library, Status};
use crate::state::native_kernels;

/// Racing threads come to the same answers. A lock could deadlock with the dynamic linker's.
struct Binding {
    is_driver_bound: AtomicBool,
    /// Driver functions that a library preloaded after us also defines. Published by `is_driver_bound`.
    is_wrapped: [AtomicBool; Api::COUNT],
    hooks_collectives: OnceBool,
}

static BINDING: Binding = Binding {
    is_driver_bound: AtomicBool::new(false),
    is_wrapped: [const { AtomicBool::new(false) }; Api::COUNT],
    hooks_collectives: OnceBool::new(),
};

/// Called by an export whose slot is unbound. `caller` is the return address.
pub extern "C" fn target_of_call(slot: usize, caller: Address) -> Address {
    let api = Api::at(slot);
    let target = guarded(|| {
        let target = match api.library() {
            Library::Cuda => driver_target(api, caller),
            Library::Nccl | Library::Nvml => remembered(api, caller, || scoped_target(api, caller)),
        };
        target.or_else(|| in_any_library(api)).or_else(|| {
            error!("the program called {}, which no loaded library has", api.name());
            None
        })
    });
    target.flatten().unwrap_or_else(|| refusal(api.library()))
}

/// Binds all the driver's exports, if the program has loaded it.
///
/// Binding takes the dynamic linker's lock. Done later, one function at a time, that would happen
/// under the runtime's locks, which the constructor of a library that is being opened also takes.
pub fn bind_driver() -> bool {
    // Pairs with the store below.
    if BINDING.is_driver_bound.load(Acquire) {
        return true;
    }
    if !Library::Cuda.find() {
        return false;
    }
    for api in Api::all().filter(|api| api.library() == Library::Cuda) {
        // Another library's wrapper gets the program's calls as before, and we get its calls.
        let another = hidden_wrapper(api);
        BINDING.is_wrapped[api as usize].store(another.is_some(), Relaxed);
        if let Some(target) = another.or_else(|| wrapper(api)) {
            stubs::set_target(api, target);
        }
    }
    let is_wrapped = BINDING.is_wrapped.iter().any(|it| it.load(Relaxed));
    let may_have_missed_calls = is_enabled() && bypass::check_driver(is_wrapped);
    BINDING.is_driver_bound.store(true, Release);
    if may_have_missed_calls {
        process::start_if_the_driver_has();
    }
    true
}

/// A definition that our export hides, and that is not the real function.
fn hidden_wrapper(api: Api) -> Option<Address> {
    linker::next_global(api.c_name()).filter(|&next| Some(next) != api.address())
}

/// Whether calls of this export reach the real function with nothing in between but us.
pub fn is_ours_alone(api: Api) -> bool {
    match api.library() {
        Library::Cuda => bind_driver() && !BINDING.is_wrapped[api as usize].load(Relaxed),
        Library::Nccl | Library::Nvml => hidden_wrapper(api).is_none(),
    }
}

/// Before the driver is loaded, the call may be meant for a stub that loads it on first use.
fn driver_target(api: Api, caller: Address) -> Option<Address> {
    let bound = bind_driver().then(|| stubs::target(api)).flatten();
    bound.or_else(|| linker::next_global(api.c_name())).or_else(|| in_scope_of(caller, api))
}

/// A process may hold several copies of NCCL or NVML, each private to the library that brought it.
/// Then the target depends on the caller, and the slot stays unbound.
fn scoped_target(api: Api, caller: Address) -> Option<Address> {
    api.library().find();
    let global = linker::next_global(api.c_name());
    let target = match global.or_else(|| in_scope_of(caller, api)) {
        Some(other_copy) if Some(other_copy) != api.address() => other_copy,
        _ => wrapper(api)?,
    };
    if global.is_some() {
        stubs::set_target(api, target);
    }
    Some(target)
}

/// The code that serves calls of the real function, if that exists. Unlike the export, it leads nowhere else.
pub fn wrapper(api: Api) -> Option<Address> {
    let real = api.address()?;
    if !is_enabled() {
        return Some(real);
    }
    let is_gated = calls::are_gated() && api.library() == Library::Cuda;
    Some(match hook_of(api).or(description::is_harmless(api).then_some(real)) {
        Some(target) if is_gated => unhooked::gated(api, target),
        Some(target) => target,
        None => unhooked::stub(api, real),
    })
}

/// For a process that will not have its GPUs again, and whose calls would block in the driver.
pub fn shut_driver() {
    let refusal = linker::function(fail::<DEINITIALIZED> as _);
    Api::all()
        .filter(|api| api.library() == Library::Cuda)
        .for_each(|api| stubs::set_target(api, refusal));
}

extern "C" fn fail<const STATUS: Status>() -> Status {
    STATUS
}

pub fn hook_of(api: Api) -> Option<Address> {
    let nccls = if api.library() == Library::Nccl { collective_hooks() } else { &[] };
    let files = [process::HOOKS, proc_address::HOOKS, private_tables::HOOKS, nccls];
    let mut hooks = files.into_iter().flatten().copied().chain(api::in_force()).flatten();
    let hook = hooks.find(|hook| hook.api == api)?;
    // A shortcut has no instruction to spare for counting by kernel.
    Address::new(if native_kernels::are_counted() { hook.in_full } else { hook.function })
}

/// All or none: a call that was recorded, and whose group then ended unseen, would never run.
fn collective_hooks() -> &'static [&'static [Hook]] {
    let answer = &BINDING.hooks_collectives;
    if settings().collectives != CollectiveMode::Off && answer.get().is_none() {
        let mut functions = collectives::HOOKS.iter().copied().flatten().map(|hook| hook.api);
        let taken = functions.find(|&api| !is_ours_alone(api));
        if let (Ok(()), Some(api)) = (answer.set(taken.is_none()), taken) {
            warn!("WARPSHIM_COLLECTIVES stays off: another library also defines {}", api.name());
        }
    }
    if answer.get() == Some(true) { collectives::HOOKS } else { &[] }
}

/// The definition among the libraries that the caller brought with it.
pub fn in_scope_of(caller: Address, api: Api) -> Option<Address> {
    other_definition(&Object::holding(caller)?, api)
}

/// Searches every library, since after a tail call the return address does not lie in the library that called.
fn in_any_library(api: Api) -> Option<Address> {
    Object::all().iter().find_map(|object| other_definition(object, api))
}

fn other_definition(object: &Object, api: Api) -> Option<Address> {
    object.local_symbol(api.c_name()).filter(|&found| found != stubs::export(api))
}

/// Keeps this thread's recent answers by call site, since `find` takes microseconds.
fn remembered(
    api: Api,
    caller: Address,
    find: impl FnOnce() -> Option<Address>,
) -> Option<Address> {
    const SITES: usize = 31;
    type Answer = ((Api, Address), Address);
    thread_local! {
        static ANSWERS: [Cell<Option<Answer>>; SITES] = const { [const { Cell::new(None) }; SITES] };
    }
    ANSWERS.with(|answers| {
        let answer = &answers[(caller.addr().get() + api as usize) % SITES];
        match answer.get() {
            Some((site, target)) if site == (api, caller) => Some(target),
            _ => find().inspect(|&target| answer.set(Some(((api, caller), target)))),
        }
    })
}

/// A function that only fails. Without us the dynamic linker would have ended the process, or left
/// a weak reference null.
fn refusal(library: Library) -> Address {
    const CUDA_ERROR_NOT_FOUND: Status = 500;
    const NCCL_SYSTEM_ERROR: Status = 2;
    const NVML_ERROR_FUNCTION_NOT_FOUND: Status = 13;
    linker::function(match library {
        Library::Cuda => fail::<CUDA_ERROR_NOT_FOUND> as _,
        Library::Nccl => fail::<NCCL_SYSTEM_ERROR> as _,
        Library::Nvml => fail::<NVML_ERROR_FUNCTION_NOT_FOUND> as _,
    })
}
