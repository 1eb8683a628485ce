//! `warpshim run`: becomes the program, with the library preloaded and the settings checked.

mod flags;
mod preload;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use warpshim_common::log::{self, Level};

// The statuses that shells and `env` give.
const BAD_SETTING: u8 = 2;
const BAD_INSTALLATION: u8 = 125;
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    flags: flags::Flags,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Returns only if the program could not be started.
pub fn run(Arguments { flags, command }: Arguments) -> ExitCode {
    let variables = match flags.into_variables() {
        Ok(variables) => variables,
        Err(bad) => return fail(BAD_SETTING, bad),
    };
    let preload = match preload::with_library_first() {
        Ok(preload) => preload,
        Err(cause) => return fail(BAD_INSTALLATION, format_args!("{cause:#}")),
    };

    let mut program = Command::new(&command[0]);
    program.args(&command[1..]).envs(variables).env("LD_PRELOAD", preload);
    // SAFETY: the closure only sets a signal's disposition, to the default or to ignore.
    unsafe {
        program.pre_exec(|| {
            libc::signal(libc::SIGPIPE, INHERITED_SIGPIPE.load(Relaxed));
            Ok(())
        })
    };
    let cause = program.exec();
    let status = if cause.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_EXECUTE };
    fail(status, format_args!("cannot run {}: {cause}", command[0].display()))
}

fn fail(status: u8, message: impl Display) -> ExitCode {
    log::line(Level::Error, format_args!("{message}"));
    status.into()
}

/// Rust changes `SIGPIPE` before `main`, and resets it at `exec`. A service that systemd starts with
/// the signal ignored would die of its first closed socket.
static INHERITED_SIGPIPE: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note_sigpipe() {
        // SAFETY: no other thread exists yet, and Rust is about to ignore the signal anyway.
        INHERITED_SIGPIPE.store(unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) }, Relaxed);
    }
    note_sigpipe
};
