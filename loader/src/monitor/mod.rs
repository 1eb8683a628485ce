//! The commands that look at the jobs on this machine's GPUs, and steer them.
//!
//! Whoever may write to the meeting directory chooses every name in it, so all of them are escaped.

pub mod init;
pub mod metrics;
mod ordering;
mod rates;
pub mod set;
pub mod status;
pub mod survey;
pub mod suspend;
mod table;
#[cfg(test)]
mod tests;
mod text;
pub mod top;
pub mod usage;

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::ValueHint;
use warpshim_common::Settings;
use warpshim_common::settings::BadSetting;
use warpshim_ledger::directory;

const DIR_VARIABLE: &str = "WARPSHIM_DIR";

#[derive(clap::Args)]
pub struct DirectoryOption {
    /// Where the jobs meet, if not where `warpshim run` would put them [WARPSHIM_DIR]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    dir: Option<OsString>,
}

impl DirectoryOption {
    fn given(&self) -> Result<Option<PathBuf>> {
        let settings = match &self.dir {
            Some(dir) => Settings::of_flag("dir", dir).map_err(as_flag)?,
            None => Settings::read(|name| env::var_os(name).filter(|_| name == DIR_VARIABLE))?,
        };
        Ok(settings.dir)
    }

    pub fn directory(&self) -> Result<PathBuf> {
        Ok(directory::find(self.given()?.as_deref()))
    }
}

/// Puts the dashes before a flag's name.
fn as_flag(bad: BadSetting) -> BadSetting {
    BadSetting { variable: format!("--{}", bad.variable), ..bad }
}
