//! Makes the program's job known from its start, with the GPU that it is given.

use std::env;
use std::fmt::Arguments;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use warpshim_common::Settings;
use warpshim_common::log::{self, Level};
use warpshim_ledger::{Identity, LedgerError, TERM_NAMES, directory, roster};

use super::gpu::{self, GpuChoice, VISIBLE_DEVICES};

/// A job with no name, terms or GPU has nothing to tell before it starts CUDA, and gets no descriptor. It fails
/// only if there is no such GPU.
pub fn begin(settings: &Settings, gpu: Option<GpuChoice>, program: &mut Command) -> Result<()> {
    let has_terms = TERM_NAMES.into_iter().any(|it| settings.is_given(it))
        || settings.compute_limit.is_some()
        || settings.has_memory_limit();
    if gpu.is_none() && (settings.disable || !has_terms && settings.job.is_none()) {
        return Ok(());
    }
    let directory = directory::find(settings.dir.as_deref());
    let say = |level, what: Arguments| {
        if level <= settings.log {
            log::line(level, format_args!("{} {what}", directory.display()));
        }
    };
    let prepared = directory::prepare(&directory).map_err(LedgerError::from).map(|is_new| {
        if is_new && settings.dir.is_some() {
            say(Level::Warn, format_args!("did not exist, and was made for this user alone"));
        }
    });
    let gpu = gpu.map(|it| gpu::choose(it, &directory)).transpose()?;
    let uuid = gpu.as_ref().map(|it| &*it.uuid);
    program.envs(uuid.map(|it| (VISIBLE_DEVICES, it)));
    // The library warns of the directory, if the program comes to use a GPU.
    if let Err(cause) = prepared.and_then(|()| enrol(&directory, settings, uuid, program)) {
        say(Level::Info, format_args!("cannot list the job before it uses a GPU: {cause}"));
    }
    Ok(())
}

fn enrol(
    directory: &Path,
    settings: &Settings,
    gpu: Option<&str>,
    program: &Command,
) -> Result<(), LedgerError> {
    let environment = |name: &str| match program.get_envs().find(|it| it.0 == name) {
        Some((_, value)) => value.map(Into::into),
        None => env::var_os(name),
    };
    let identity = Identity::in_environment(&environment).filter(|_| !settings.disable);
    identity.map_or(Ok(()), |it| roster::enrol_program(directory, &it, settings, gpu))
}
