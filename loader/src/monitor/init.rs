//! `warpshim init`: makes the directory in which several users' jobs meet.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use clap::ArgGroup;
use rustix::io::Errno;
use warpshim_common::text::printable;
use warpshim_ledger::users::{group_id, user_name};
use warpshim_ledger::{directory, roster};

use super::DirectoryOption;
use crate::terminal::complain;

/// New files get the directory's group.
const OF_GROUP: Modes = Modes { directory: 0o2770, ledger: 0o660 };
/// Nobody can delete another's file, such as the node's policy.
const OF_EVERYONE: Modes = Modes { directory: 0o1777, ledger: 0o666 };
/// Access control lists are removed, since one that was inherited from the parent could let others in.
const ACCESS_LISTS: [&str; 2] = ["system.posix_acl_access", "system.posix_acl_default"];

#[derive(Clone, Copy)]
struct Modes {
    directory: u32,
    ledger: u32,
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("who").required(true))]
pub struct InitArguments {
    /// The name or number of the group whose members will share the GPUs
    #[arg(long, group = "who")]
    group: Option<String>,

    /// Let every user share them, as on a node that runs only containers
    #[arg(long, group = "who")]
    everyone: bool,

    #[command(flatten)]
    place: DirectoryOption,
}

pub fn init(arguments: &InitArguments) -> Result<()> {
    let own_group = rustix::process::getegid().as_raw().to_string();
    let group = arguments.group.as_deref().map_or(&*own_group, str::trim);
    let (modes, who) = if arguments.everyone {
        (OF_EVERYONE, "all users".into())
    } else {
        (OF_GROUP, format!("members of {}", printable(group)))
    };
    let gid = group_id(group).with_context(|| format!("there is no group called {group}"))?;
    let given = arguments.place.given()?;
    // Without a trailing slash, which would make the kernel follow a link.
    let directory = given.as_deref().unwrap_or(Path::new(directory::SHARED)).components().as_path();
    let owner = rustix::process::geteuid().as_raw();
    let (path, user) = (field(&directory.to_string_lossy())?, field(&user_name(owner))?);
    let line = format!("d {path} {:o} {user} {} -", modes.directory, field(group)?);
    make(directory, owner, gid, modes)
        .map_err(|cause| match cause.downcast_ref().map(io::Error::kind) {
            Some(ErrorKind::PermissionDenied) => anyhow!("{cause}; run this as root"),
            _ => cause,
        })
        .with_context(|| format!("cannot set up {}", directory.display()))?;

    let shown = printable(&directory.to_string_lossy());
    let setting =
        if directory == Path::new(directory::SHARED) { "" } else { ", given WARPSHIM_DIR" };
    eprintln!("The jobs of {who} now meet in {shown}{setting}.");
    eprintln!("To keep it across restarts, put this line in /etc/tmpfiles.d/warpshim.conf:");
    Ok(writeln!(io::stdout(), "{line}")?)
}

fn make(directory: &Path, owner: u32, gid: u32, modes: Modes) -> Result<()> {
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
    let is_as_wanted = metadata.mode() & 0o7777 == modes.directory && metadata.gid() == gid;
    let is_free = match (is_as_wanted, metadata.mode() & libc::S_ISVTX != 0) {
        (true, false) => true,
        (false, true) => false,
        _ => names.iter().all(is_ours),
    };
    ensure!(
        is_free || directory == Path::new(directory::SHARED),
        "it is in use for something else; name a new directory"
    );
    restrict(&opened, owner, gid, modes.directory)?;

    let ledgers = directory::ledgers(directory)?.into_iter().map(|(_, path)| path);
    for path in ledgers.chain(Some(roster::path(directory)).filter(|it| it.exists())) {
        // Any job can leave something else under such a name, which must not stop a node's set-up.
        if let Err(cause) = share_ledger(&path, owner, gid, modes.ledger) {
            complain(&cause.context(format!("{} stays as it is", path.display())));
        }
    }
    Ok(())
}

fn share_ledger(path: &Path, owner: u32, gid: u32, mode: u32) -> Result<()> {
    let ledger = open(path)?;
    let metadata = ledger.metadata()?;
    ensure!(metadata.is_file() && metadata.nlink() == 1, "it is not a ledger");
    if (metadata.gid(), metadata.mode() & 0o7777) != (gid, mode) {
        restrict(&ledger, owner, gid, mode)?;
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
