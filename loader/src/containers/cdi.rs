//! `warpshim cdi`: a Container Device Interface spec that puts every process of a container under the library.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use warpshim_ledger::container::PRELOAD_LIST;
use warpshim_ledger::directory::{self, SHARED};

use crate::monitor::DirectoryOption;
use crate::{install, library};

/// It is on the `PATH` of most images, and the command finds the library beside itself.
const PLACE_IN_CONTAINER: &str = "/usr/local/bin";
const LIST_NAME: &str = "warpshim.preload";

#[derive(clap::Args)]
pub struct CdiArguments {
    #[command(flatten)]
    place: DirectoryOption,
}

pub fn print_spec(arguments: &CdiArguments) -> Result<()> {
    let meeting = arguments.place.directory()?;
    let opened = directory::prepare(&meeting).and_then(|_| fs::metadata(&meeting));
    let metadata = opened.with_context(|| format!("cannot use {}", meeting.display()))?;
    let command = std::env::current_exe().context("cannot find the warpshim command")?;
    let library = library::preloadable()?;
    let library_inside = format!("{PLACE_IN_CONTAINER}/{}", library::FILE_NAME);
    let mounts = [
        mount(&command, &format!("{PLACE_IN_CONTAINER}/{}", install::COMMAND), "ro")?,
        mount(&library, &library_inside, "ro")?,
        mount(&preload_list(&library, &library_inside)?, PRELOAD_LIST, "ro")?,
        mount(&meeting, SHARED, "rw")?,
    ];

    // A runtime refuses a version that it does not know, so this is the oldest that has the fields.
    let (mut version, mut edits) = ("0.5.0", json!({ "mounts": mounts }));
    if metadata.mode() & libc::S_IWGRP == 0 {
        eprintln!(
            "Only its owner's containers can meet in {}; `warpshim init` makes a directory for all.",
            meeting.display()
        );
    } else if metadata.mode() & libc::S_IWOTH == 0 {
        (version, edits["additionalGids"]) = ("0.7.0", json!([metadata.gid()]));
    }
    let spec = json!({
        "cdiVersion": version,
        "kind": "warpshim/shim",
        "devices": [{ "name": "on", "containerEdits": edits }],
    });
    Ok(writeln!(io::stdout(), "{spec:#}")?)
}

fn mount(source: &Path, target: &str, access: &str) -> Result<Value> {
    let shown = source.display();
    let source = source.to_str().with_context(|| format!("a spec cannot hold the path {shown}"))?;
    let options = [access, "nosuid", "nodev", "bind"];
    Ok(json!({ "hostPath": source, "containerPath": target, "options": options }))
}

/// It lies beside the library, since whoever can change either runs code in every container.
fn preload_list(library: &Path, entry: &str) -> Result<PathBuf> {
    let (path, list) = (library.with_file_name(LIST_NAME), format!("{entry}\n"));
    if !library::holds(&path, list.as_bytes()) {
        let draft = install::draft(path.parent().unwrap_or(&path), list.as_bytes());
        draft
            .and_then(|it| Ok(it.persist(&path)?))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(path)
}
