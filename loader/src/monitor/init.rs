//! `warpshim init`: makes the directory in which the jobs of a group's members meet.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::io::Errno;
use warpshim_common::text::printable;
use warpshim_ledger::users::{group_id, user_name};
use warpshim_ledger::{directory, roster};

use super::DirectoryOption;

/// New files get the directory's group.
const DIRECTORY_MODE: u32 = 0o2770;
const LEDGER_MODE: u32 = 0o660;
/// Access control lists are removed, since one that was inherited from the parent could let others in.
const ACCESS_LISTS: [&str; 2] = ["system.posix_acl_access", "system.posix_acl_default"];

#[derive(clap::Args)]
pub struct InitArguments {
    /// The name or number of the group whose members will share the GPUs
    #[arg(long)]
    group: String,

    #[command(flatten)]
    place: DirectoryOption,
}

pub fn init(arguments: &InitArguments) -> Result<()> {
    let group = arguments.group.trim();
    let gid = group_id(group).with_context(|| format!("there is no group called {group}"))?;
    let given = arguments.place.given()?;
    // Without a trailing slash, which would make the kernel follow a link.
    let directory = given.as_deref().unwrap_or(Path::new(directory::SHARED)).components().as_path();
    let owner = rustix::process::geteuid().as_raw();
    let (path, user) = (field(&directory.to_string_lossy())?, field(&user_name(owner))?);
    let line = format!("d {path} {DIRECTORY_MODE:o} {user} {} -", field(group)?);
    make(directory, owner, gid)
        .map_err(|cause| match cause.downcast_ref().map(io::Error::kind) {
            Some(ErrorKind::PermissionDenied) => anyhow!("{cause}; run this as root"),
            _ => cause,
        })
        .with_context(|| format!("cannot set up {}", directory.display()))?;

    let shown = printable(&directory.to_string_lossy());
    let setting =
        if directory == Path::new(directory::SHARED) { "" } else { ", given WARPSHIM_DIR" };
    eprintln!("The jobs of members of {} now meet in {shown}{setting}.", printable(group));
    eprintln!("To keep it across restarts, put this line in /etc/tmpfiles.d/warpshim.conf:");
    Ok(writeln!(io::stdout(), "{line}")?)
}

fn make(directory: &Path, owner: u32, gid: u32) -> Result<()> {
    match DirBuilder::new().mode(0o700).create(directory) {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {}
        made => made?,
    }
    ensure!(fs::symlink_metadata(directory)?.is_dir(), "it is not a directory");
    let opened = open(directory)?;
    // A slip such as `--dir /tmp` must not lock everybody out of that.
    let names = fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name()));
    let names = names.collect::<io::Result<Vec<_>>>()?;
    let is_ours = |name: &OsString| name.to_str().is_some_and(directory::is_ours);
    let metadata = opened.metadata()?;
    let was_made_here = metadata.mode() & 0o7777 == DIRECTORY_MODE && metadata.gid() == gid;
    let is_public = metadata.mode() & libc::S_ISVTX != 0;
    ensure!(
        was_made_here || !is_public && names.iter().all(is_ours),
        "it is in use for something else; name a new directory"
    );
    restrict(&opened, owner, gid, DIRECTORY_MODE)?;

    let ledgers = directory::ledgers(directory)?.into_iter().map(|(_, path)| path);
    for path in ledgers.chain(Some(roster::path(directory)).filter(|it| it.exists())) {
        let ledger = open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        let metadata = ledger.metadata()?;
        ensure!(metadata.is_file() && metadata.nlink() == 1, "{} is not a ledger", path.display());
        if (metadata.gid(), metadata.mode() & 0o7777) != (gid, LEDGER_MODE) {
            restrict(&ledger, owner, gid, LEDGER_MODE)?;
        }
    }
    Ok(())
}

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

fn restrict(file: &File, owner: u32, gid: u32, mode: u32) -> io::Result<()> {
    fchown(file, Some(owner), Some(gid))?;
    for list in ACCESS_LISTS {
        match rustix::fs::fremovexattr(file, list) {
            Ok(()) | Err(Errno::NODATA | Errno::NOTSUP) => {}
            Err(cause) => return Err(cause.into()),
        }
    }
    file.set_permissions(Permissions::from_mode(mode))
}

/// The text as a field of tmpfiles.d, whose older releases know quotes, but no escapes for other
/// characters.
fn field(text: &str) -> Result<String> {
    let is_plain = !text.contains(|it: char| it.is_control() || it == char::REPLACEMENT_CHARACTER);
    ensure!(is_plain, "tmpfiles.d cannot hold the name {text}");
    let escaped = text.replace('%', "%%").replace('\\', "\\\\").replace('"', "\\\"");
    Ok(if text.contains([' ', '\'', '"', '\\']) { format!("\"{escaped}\"") } else { escaped })
}
