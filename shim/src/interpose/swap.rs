//! Swaps a real function, on its way to the program, for the stub that stands for it.

use std::ffi::{CStr, c_int};
use std::mem;

use warpshim_common::debug;

use super::class::Class;
use super::{bind, careful, give_up, hooks, stubs};
use crate::driver::linker::{Address, Handle};
use crate::driver::{Api, Library, TABLE_VERSION, family_of};

/// For an answer of `dlsym`. Gives `None` if `found` is not a function of the real libraries.
pub fn symbol(name: &CStr, found: Address) -> Option<Address> {
    let text = name.to_str().ok()?;
    match Api::named(text) {
        Some(api) => {
            (api.library().find() && api.address() == Some(found)).then(|| known(api, found))
        }
        None => (is_driver_export(name, found)).then(|| unknown(text, found)),
    }
}

pub fn is_driver_export(name: &CStr, address: Address) -> bool {
    Handle::of_loaded(Library::Cuda.soname()).and_then(|driver| driver.symbol(name))
        == Some(address)
}

/// What the program asked of `cuGetProcAddress`.
pub struct Request<'a> {
    pub family: &'a str,
    pub version: c_int,
    pub per_thread: bool,
}

/// For an answer of `cuGetProcAddress`. The driver has picked the form, and the address says which.
pub fn proc_address(request: &Request, found: Address) -> Address {
    // Several exports may share their code, so the likeliest name for the address goes first.
    let likeliest = request.expected_form();
    let mut candidates = likeliest.into_iter().chain(Api::in_family(request.family));
    if let Some(api) = candidates.find(|api| api.address() == Some(found)) {
        return known(api, found);
    }
    // A driver that is linked without -Bsymbolic takes our exports for its own.
    if Api::in_family(request.family).any(|api| stubs::export(api) == found) {
        return found;
    }
    match likeliest.filter(|api| api.address().is_some() && request.is_within_table()) {
        Some(api) => {
            debug!("the driver's {} is not its export, which stands in for it", api.name());
            known(api, found)
        }
        None => unknown(request.family, found),
    }
}

impl Request<'_> {
    /// The form that the driver behind the table gives.
    fn expected_form(&self) -> Option<Api> {
        let newest = |per_thread| {
            Api::in_family(self.family)
                .filter(|api| api.is_per_thread() == per_thread)
                .filter(|api| api.since().is_some_and(|since| since <= self.version))
                .max_by_key(|api| api.since())
        };
        newest(self.per_thread).or_else(|| newest(false))
    }

    /// Whether the answer cannot be a form that is newer than the table.
    fn is_within_table(&self) -> bool {
        self.version <= TABLE_VERSION || driver_version().is_some_and(|it| it <= TABLE_VERSION)
    }
}

fn driver_version() -> Option<c_int> {
    type GetVersion = unsafe extern "C" fn(*mut c_int) -> super::Status;
    let mut version = 0;
    // SAFETY: that is the function's signature.
    let status = unsafe {
        mem::transmute::<Address, GetVersion>(Api::cuDriverGetVersion.address()?)(&raw mut version)
    };
    (status == super::SUCCESS).then_some(version)
}

/// Another library that wraps the function may be the one asking, and our export leads back to it.
fn known(api: Api, found: Address) -> Address {
    if bind::is_ours_alone(api) { stubs::export(api) } else { found }
}

fn unknown(name: &str, found: Address) -> Address {
    let is_hooked = Api::in_family(family_of(name)).any(|api| hooks::of(api).is_some());
    let class = if is_hooked { Class::Unreadable } else { Class::of_unknown(name) };
    debug!("{name} is newer than this warpshim, which treats it as {class:?}");
    careful::spare(found, class).unwrap_or_else(|| {
        give_up(format_args!("the driver has too many functions that are newer than warpshim"));
        found
    })
}
