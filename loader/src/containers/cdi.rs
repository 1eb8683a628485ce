//! `warpshim cdi`: the mounts as a Container Device Interface spec.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;

use anyhow::Result;
use serde_json::json;

use super::{RESOURCE, mounts};
use crate::monitor::DirectoryOption;

pub fn print_spec(place: &DirectoryOption) -> Result<()> {
    let meeting = place.directory()?;
    let mounts = mounts(&meeting)?.map(|it| {
        let options = [if it.read_only { "ro" } else { "rw" }, "nosuid", "nodev", "bind"];
        json!({ "hostPath": it.host_path, "containerPath": it.container_path, "options": options })
    });

    // A spec could add the directory's group to a container, but what `exec` starts would lack it.
    if fs::metadata(&meeting)?.mode() & libc::S_IWOTH == 0 {
        eprintln!(
            "Only containers whose user may write in {} will meet there; `warpshim init --everyone` lets all.",
            meeting.display()
        );
    }
    let spec = json!({
        // A runtime refuses a version that it does not know, so this is an old one.
        "cdiVersion": "0.5.0",
        "kind": RESOURCE,
        "devices": [{ "name": "on", "containerEdits": { "mounts": mounts } }],
    });
    Ok(writeln!(io::stdout(), "{spec:#}")?)
}
