//! Runs narrow launches as tasks of a resident kernel. `docs/master.md` explains the protocol.
//!
//! A launch is screened and resolved by its thread's [`Launcher`], checked by `admission`, and
//! queued by its context's `dispatcher`. A kernel gets there by way of the `workshop`, which
//! compiles it into a master, and `loading`, which waits for a moment when that is safe.

mod admission;
mod dispatcher;
mod handshake;
mod kernel;
mod lane;
mod launch;
mod launcher;
mod loading;
mod pacing;
mod pinned;
mod screen;
mod seats;
mod self_test;
mod site;
mod spin;
mod spread;
mod switch;
mod teardown;
mod waiting;
mod workshop;

pub use launch::{Arguments, Launch, Outline};
pub use launcher::Launcher;
pub use seats::{await_openers, disown, needs_settling, seal_all, settle};
pub use site::{compile_orders, forget_context, has_orders};
pub use switch::{is_on, switch_off, switch_on};
pub use teardown::{await_teardowns, begin_teardown};
pub use waiting::{Kind, Scope, await_drained_masters};
