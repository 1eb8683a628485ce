//! What a runtime mounts to put every process of a container under the library, and the two ways to ask it to.

pub mod cdi;
pub mod device_plugin;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use warpshim_ledger::container::PRELOAD_LIST;
use warpshim_ledger::directory::{self, SHARED};

use crate::{install, library};

/// Both the CDI kind and the Kubernetes resource.
const RESOURCE: &str = "warpshim/shim";
/// It is on the `PATH` of most images, and the command finds the library beside itself.
const PLACE_IN_CONTAINER: &str = "/usr/local/bin";
const LIST_NAME: &str = "warpshim.preload";

/// The numbers are those of the fields in the kubelet's message of this name.
#[derive(Clone, prost::Message)]
struct Mount {
    #[prost(string, tag = "1")]
    container_path: String,
    #[prost(string, tag = "2")]
    host_path: String,
    #[prost(bool, tag = "3")]
    read_only: bool,
}

impl Mount {
    fn read_only(source: &Path, target: &str) -> Result<Self> {
        let shown = source.display();
        let source = source.to_str().with_context(|| format!("{shown} is not UTF-8"))?;
        Ok(Self { container_path: target.into(), host_path: source.into(), read_only: true })
    }
}

/// Makes the meeting directory and the preload list if they are missing.
fn mounts(meeting: &Path) -> Result<[Mount; 4]> {
    directory::prepare(meeting).with_context(|| format!("cannot use {}", meeting.display()))?;
    let command = std::env::current_exe().context("cannot find the warpshim command")?;
    let library = library::preloadable()?;
    let library_inside = format!("{PLACE_IN_CONTAINER}/{}", library::FILE_NAME);
    Ok([
        Mount::read_only(&command, &format!("{PLACE_IN_CONTAINER}/{}", install::COMMAND))?,
        Mount::read_only(&library, &library_inside)?,
        Mount::read_only(&preload_list(&library, &library_inside)?, PRELOAD_LIST)?,
        Mount { read_only: false, ..Mount::read_only(meeting, SHARED)? },
    ])
}

/// It lies beside the library, since whoever can change either runs code in every container.
fn preload_list(library: &Path, entry: &str) -> Result<PathBuf> {
    let (path, list) = (library.with_file_name(LIST_NAME), format!("{entry}\n"));
    install::update(&path, list.as_bytes(), install::READABLE)
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}
