//! The shim's life in a process: it starts with `cuInit`, may have to step aside, and reports at exit.

use std::ffi::c_uint;
use std::fmt::Arguments;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, process};

use once_cell::race::OnceBox;
use once_cell::sync::OnceCell;
use warpshim_common::settings::PathPattern;
use warpshim_common::text::printable;
use warpshim_common::{MasterMode, error, log, output_file, settings, timeline, warn};

use super::{bind, bypass};
use crate::api::{guarded, has_good_settings, hooks};
use crate::dispatch;
use crate::driver::{Device, INVALID_VALUE, SUCCESS, Status};
use crate::state::{part, trace};

/// The flags guard no data.
#[derive(Default)]
struct Lifecycle {
    /// The id of the process whose `cuInit` succeeded. A child inherits the exit handler, and must not
    /// report its parent's work.
    started_in: OnceCell<u32>,
    has_reported: AtomicBool,
    /// Why the shim first stepped aside.
    cause: OnceBox<String>,
    has_warned: AtomicBool,
}

hooks! {
    fn cuInit(call; _flags: c_uint) {
        initialize(call.forward)
    }
}

fn initialize(forward: impl FnOnce() -> Status) -> Status {
    if !has_good_settings() {
        return INVALID_VALUE;
    }
    let status = forward();
    if status == SUCCESS {
        let started_in = &part::<Lifecycle>().started_in;
        // Outside the cell's lock, which a constructor may want while it holds the dynamic linker's.
        if started_in.get().is_none() {
            bypass::check_newer_functions();
        }
        started_in.get_or_init(start);
        warn_of_cause();
    }
    status
}

/// For a `cuInit` that may have passed unseen.
pub fn start_if_the_driver_has() {
    if Device::all().next().is_some() {
        initialize(|| SUCCESS);
    }
}

fn start() -> u32 {
    dispatch::start(bind::shut_driver);
    // SAFETY: the library is never unloaded. Handlers run last first, so ours precedes the driver's
    // teardown.
    unsafe { libc::atexit(finish) };
    process::id()
}

/// Some calls may pass unseen, so the fast paths end. Turns and limits go on.
#[cold]
pub fn step_aside(why: Arguments) {
    dispatch::step_aside();
    part::<Lifecycle>().cause.get_or_init(|| Box::new(why.to_string()));
    warn_of_cause();
}

/// A context, stream or capture may change unseen, so turns end too.
#[cold]
pub fn give_up(why: Arguments) {
    step_aside(why);
    dispatch::lose_track();
}

/// Warns once, and only in a process that has started the driver.
fn warn_of_cause() {
    let Lifecycle { started_in, cause, has_warned, .. } = part();
    if let (Some(why), Some(_)) = (cause.get(), started_in.get())
        && settings().master != MasterMode::Off
        && !has_warned.swap(true, Relaxed)
    {
        warn!("the master stays off: {}", printable(why));
    }
}

extern "C" fn finish() {
    guarded(|| {
        let (Lifecycle { started_in, has_reported, .. }, pid) = (part(), process::id());
        // A forked child that has called `cuInit` runs its parent's handler as well as its own.
        if started_in.get() != Some(&pid) || has_reported.swap(true, Relaxed) {
            return;
        }
        let report = dispatch::finish();
        let name = fs::read_to_string("/proc/self/comm").unwrap_or_default();
        let name = name.trim_end();
        write_file("report", &settings().report, |out| out.write_all(report.to_json().as_bytes()));
        write_file("trace", &settings().trace, |out| {
            timeline::write(out, &trace::take(), name, pid)
        });
        if settings().summary {
            log::write_stderr(&report.to_summary(&format!("{name} (pid {pid})")));
        }
    });
}

fn write_file(
    what: &str,
    pattern: &Option<PathPattern>,
    contents: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) {
    if let Some(path) = pattern.as_ref().map(|pattern| pattern.for_process(process::id()))
        && let Err(cause) = output_file::write(&path, contents)
    {
        error!("cannot write the {what} to {}: {cause}", path.display());
    }
}
