//! A copy of the library where only this user can write, since it will run in their programs.
//!
//! Its directory is named after its contents, so an upgrade leaves the copy of a running job alone.

use std::env;
use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hasher};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Mode, StatVfsMountFlags};
use rustix::process::geteuid;

use super::{FILE_NAME, check_loading, fits_in_preload};
use crate::install;

pub fn of(contents: &[u8]) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    hasher.write(contents);
    let name = format!("{:016x}", hasher.finish());

    let mut obstacles = String::new();
    for place in places() {
        match copy_into(&place.join(&name), contents) {
            Ok(copy) => return check_loading(&copy).map(|()| copy),
            Err(obstacle) => obstacles += &format!("{}: {obstacle:#}; ", place.display()),
        }
    }
    bail!(
        "found no place for a copy of the library: {obstacles}\
         run `warpshim install DIR` where DIR can be written, and use the command there"
    )
}

/// The directories to try, with those that last longest first.
fn places() -> impl Iterator<Item = PathBuf> {
    let directory = |variable| env::var_os(variable).map(PathBuf::from).filter(|it| it.has_root());
    let cache = directory("XDG_CACHE_HOME").or_else(|| Some(directory("HOME")?.join(".cache")));
    let own = [cache, directory("XDG_RUNTIME_DIR")].into_iter().flatten();
    let temporary = directory("TMPDIR").unwrap_or_else(|| "/tmp".into());
    own.map(|own| own.join("warpshim/library"))
        .chain([temporary.join(format!("warpshim-library-{}", geteuid().as_raw()))])
}

fn copy_into(directory: &Path, contents: &[u8]) -> Result<PathBuf> {
    let existing = directory.ancestors().find(|it| it.exists()).context("there is no root")?;
    // First, so that nothing is left in another user's home.
    checked(existing)?;
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let copy = checked(directory)?.join(FILE_NAME);
    install::update(&copy, contents, install::RUNNABLE)?;
    Ok(copy)
}

/// The directory without its links, if a library in it can be loaded, and replaced by nobody else.
fn checked(directory: &Path) -> Result<PathBuf> {
    let directory = directory.canonicalize()?;
    ensure!(fits_in_preload(&directory), "LD_PRELOAD cannot hold a space, a colon or a $");
    let mount = rustix::fs::statvfs(&directory)?.f_flag;
    ensure!(!mount.contains(StatVfsMountFlags::NOEXEC), "it is mounted noexec");

    // In a user namespace, root's files have another number.
    let trusted = [0, fs::metadata("/")?.uid(), geteuid().as_raw()];
    for ancestor in directory.ancestors() {
        let found = ancestor.metadata()?;
        let mode = Mode::from_raw_mode(found.mode());
        let is_open = mode.intersects(Mode::WGRP | Mode::WOTH) && !mode.contains(Mode::SVTX);
        ensure!(
            trusted.contains(&found.uid()) && !is_open,
            "other users can write to {}",
            ancestor.display()
        );
    }
    Ok(directory)
}
