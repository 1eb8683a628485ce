//! Makes the program's job known from its start.

use std::env;
use std::process::Command;

use warpshim_common::Settings;
use warpshim_common::log::{self, Level};
use warpshim_ledger::{Identity, LedgerError, TERM_NAMES, directory, roster};

/// A job with neither a name nor terms has nothing to tell before it starts CUDA, and gets no descriptor.
pub fn enrol(settings: &Settings, program: &Command) {
    let has_terms = TERM_NAMES.into_iter().any(|it| settings.is_given(it))
        || settings.compute_limit.is_some()
        || settings.has_memory_limit();
    if settings.disable || !has_terms && settings.job.is_none() {
        return;
    }
    let environment = |name: &str| match program.get_envs().find(|it| it.0 == name) {
        Some((_, value)) => value.map(Into::into),
        None => env::var_os(name),
    };
    let Some(identity) = Identity::in_environment(&environment) else { return };
    let directory = directory::find(settings.dir.as_deref());
    let say = |level, what: &str| {
        if level <= settings.log {
            log::line(level, format_args!("{} {what}", directory.display()));
        }
    };
    let enrolled = directory::prepare(&directory).map_err(LedgerError::from).and_then(|is_new| {
        if is_new && settings.dir.is_some() {
            say(Level::Warn, "did not exist, and was made for this user alone");
        }
        roster::enrol_program(&directory, &identity, settings)
    });
    // The library warns of the directory, if the program comes to use a GPU.
    if let Err(cause) = enrolled {
        say(Level::Info, &format!("cannot list the job before it uses a GPU: {cause}"));
    }
}
