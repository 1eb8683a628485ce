//! The functions whose arguments the shim reads. A hook decodes, calls one function and encodes.

mod code;
pub mod collectives;
mod contexts;
mod copies;
mod events;
mod graphs;
mod guard;
pub mod hook;
mod launch;
mod links;
mod memory;
mod nvml;
mod planes;
mod settings;
mod shortcut;
mod streams;

pub use guard::guarded;
pub(crate) use hook::hooks;
pub use hook::{Hook, list};
pub use settings::has_good_settings;

const FILES: &[&[&[Hook]]] = &[
    code::HOOKS,
    contexts::HOOKS,
    copies::HOOKS,
    events::HOOKS,
    graphs::HOOKS,
    launch::HOOKS,
    links::HOOKS,
    memory::HOOKS,
    memory::arrays::HOOKS,
    memory::physical::HOOKS,
    memory::pools::HOOKS,
    nvml::HOOKS,
    planes::HOOKS,
    streams::HOOKS,
];

/// The hooks that the settings call for, but for those of `collectives`.
pub fn in_force() -> impl Iterator<Item = &'static [Hook]> {
    FILES.iter().copied().flatten().copied().chain(memory::pointers::in_force())
}
