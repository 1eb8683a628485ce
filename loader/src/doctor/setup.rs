//! The library and the settings, as `warpshim run` would find them.

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use warpshim_common::settings::{DECLARED, bad_setting, unknown_variables};
use warpshim_common::{MasterMode, settings};

use super::findings::Findings;
use crate::library;

pub fn check_library(findings: &mut Findings) -> Result<Option<PathBuf>> {
    findings.section(concat!("warpshim ", env!("CARGO_PKG_VERSION")))?;
    let library = library::preloadable();
    match &library {
        Ok(library) => findings.fine(format_args!("{} loads", library.display()))?,
        Err(cause) => findings.problem(
            format_args!("{cause:#}"),
            "Install warpshim again. The wheel and the tarball need glibc 2.17 or later.",
        )?,
    }
    Ok(library.ok())
}

pub fn check_settings(findings: &mut Findings) -> Result<()> {
    let is_bad = |variable: &str| bad_setting().is_some_and(|bad| bad.variable == variable);
    for variable in DECLARED.iter().map(|setting| setting.variable()).filter(|it| !is_bad(it)) {
        if let Some(value) = env::var_os(&variable).filter(|value| !value.is_empty()) {
            findings.note(format_args!("{variable}={}", value.display()))?;
        }
    }
    // It may also be a scheduler's variable.
    if let Some(bad) = bad_setting() {
        findings.problem(bad, "Correct or unset it: no CUDA program starts until then.")?;
    }
    for (_, warning) in unknown_variables() {
        findings.warning(warning, "Rename or unset it.")?;
    }
    if settings().disable {
        findings.warning("warpshim is disabled", "Unset WARPSHIM_DISABLE.")?;
    } else if settings().master == MasterMode::Off {
        findings.warning("the master is switched off", "Unset WARPSHIM_MASTER.")?;
    }
    Ok(())
}
