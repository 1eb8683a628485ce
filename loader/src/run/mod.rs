//! `warpshim run`: becomes the program, with the library preloaded and the settings checked.

mod flags;
mod gpu;
mod job;
pub mod preload;
mod program;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use clap::ValueHint;
use warpshim_common::Settings;
use warpshim_common::log::{self, Level};
use warpshim_ledger::identity;

use crate::library;
use gpu::GpuChoice;
use program::Executable;

// The statuses that shells and `env` give.
const BAD_SETTING: u8 = 2;
const CANNOT_PRELOAD: u8 = 125;
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
pub struct RunCommand {
    /// Give the program one GPU: that number in nvidia-smi, or with `auto` the one with the most room
    #[arg(long, value_name = "N|auto", value_parser = GpuChoice::parse)]
    gpu: Option<GpuChoice>,

    #[command(flatten)]
    arguments: RunArguments,
}

#[derive(clap::Args)]
pub struct RunArguments {
    #[command(flatten)]
    flags: flags::Flags,

    /// The program only starts others, so run it even if it cannot load the library itself
    #[arg(long)]
    launcher: bool,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

/// Returns only if the program could not be started.
pub fn run(RunCommand { gpu, arguments }: RunCommand) -> ExitCode {
    let (launch, settings) = match arguments.check() {
        Ok(checked) => checked,
        Err(status) => return status,
    };
    let mut program = launch.preloaded();
    match job::begin(&settings, gpu, &mut program) {
        Ok(()) => launch.cannot_start(&program.exec()),
        Err(cause) => fail(BAD_SETTING, format_args!("--gpu: {cause:#}")),
    }
}

impl RunArguments {
    /// If the program cannot run under the library as asked, says why and gives the exit status.
    pub fn check(self) -> Result<(Launch, Settings), ExitCode> {
        let Self { flags, launcher, command } = self;
        if let Some(advice) = flags::stray_value(&command) {
            return Err(fail(BAD_SETTING, advice));
        }
        let (settings, variables) = flags.resolve().map_err(|bad| fail(BAD_SETTING, bad))?;
        let library = library::preloadable()
            .map_err(|cause| fail(CANNOT_PRELOAD, format_args!("{cause:#}")))?;
        let (name, executable) = (command[0].display(), Executable::of(&command[0]));
        let needs_library = !launcher && !settings.disable;
        if needs_library && let Some(obstacle) = executable.as_ref().and_then(Executable::obstacle)
        {
            let advice = "put `warpshim run` in front of what it starts, or pass --launcher";
            let message =
                format!("{name} would run without warpshim, because {obstacle}; {advice}");
            return Err(fail(CANNOT_PRELOAD, message));
        }
        Ok((Launch { command, variables, library, executable }, settings))
    }
}

/// A command whose settings are good, and which can load the library.
pub struct Launch {
    pub command: Vec<OsString>,
    variables: BTreeMap<String, OsString>,
    library: PathBuf,
    executable: Option<Executable>,
}

impl Launch {
    /// Whether the user has given the setting a value, by its flag or its variable.
    pub fn sets(&self, variable: &str) -> bool {
        self.variables.contains_key(variable)
            || std::env::var(variable).is_ok_and(|value| !value.trim().is_empty())
    }

    /// The command with the library and the settings.
    pub fn preloaded(&self) -> Command {
        let mut program = self.unchanged();
        program.envs(&self.variables).env("LD_PRELOAD", preload::with_first(&self.library));
        program.env("ASAN_OPTIONS", preload::asan_options());
        program.env(identity::RUN_VARIABLE, identity::run_mark(&self.command[0]));
        program
    }

    /// The command as the caller would have started it.
    pub fn unchanged(&self) -> Command {
        let mut program = Command::new(&self.command[0]);
        program.args(&self.command[1..]);
        // SAFETY: the closure only sets a signal's disposition, to the default or to ignore.
        unsafe {
            program.pre_exec(|| {
                libc::signal(libc::SIGPIPE, INHERITED_SIGPIPE.load(Relaxed));
                Ok(())
            })
        };
        program
    }

    /// Says why `exec` failed, and gives the exit status.
    pub fn cannot_start(&self, cause: &io::Error) -> ExitCode {
        let status = if cause.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_EXECUTE };
        let found = self.executable.as_ref().filter(|_| status == NOT_FOUND);
        let cause = found.map_or(cause.to_string(), Executable::missing_part);
        fail(status, format_args!("cannot run {}: {cause}", self.command[0].display()))
    }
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
