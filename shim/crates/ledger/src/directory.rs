//! Where ledgers are.

use std::ffi::CString;
use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::identity::user;
use crate::{container, node_policy, order, owners, roster, usage};

/// Where an administrator lets the users of a group meet.
pub const SHARED: &str = "/run/warpshim";
/// Where a user's private directory may lie. Unlike `XDG_RUNTIME_DIR`, these are the same in a login
/// shell, a batch job and a service.
const PRIVATE_PARENTS: [&str; 2] = ["/dev/shm", "/tmp"];
const SUFFIX: &str = ".ledger";

/// The directory for a process that was given `setting`. It may not exist yet.
pub fn find(setting: Option<&Path>) -> PathBuf {
    let of_hami = || container::hami_directory().map(Path::new).filter(|it| may_write_in(it));
    setting.or_else(shared).or_else(of_hami).map_or_else(private, PathBuf::from)
}

/// The administrator's directory, if this process may use it now.
pub fn shared<'a>() -> Option<&'a Path> {
    Some(Path::new(SHARED)).filter(|it| may_write_in(it))
}

/// Makes the directory, for this user alone, if it is missing, and returns whether it did.
pub fn prepare(directory: &Path) -> io::Result<bool> {
    let is_new = match DirBuilder::new().mode(0o700).create(directory) {
        Err(_) if directory.is_dir() => false,
        made => made.map(|()| true)?,
    };
    if is_private(directory) && !is_ours_alone(directory) {
        return Err(io::Error::new(ErrorKind::PermissionDenied, "it is not private to this user"));
    }
    Ok(is_new)
}

/// `gpu` is a UUID in NVIDIA's form, which [`gpu_name`] gives.
pub fn ledger_of(directory: &Path, gpu: &str) -> PathBuf {
    directory.join(format!("{gpu}{SUFFIX}"))
}

/// Each GPU that has a ledger there, in order, and its path.
pub fn ledgers(directory: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    let named = |entry: fs::DirEntry| {
        Some((entry.file_name().to_str()?.strip_suffix(SUFFIX)?.to_owned(), entry.path()))
    };
    let mut ledgers: Vec<_> = fs::read_dir(directory)?.flatten().filter_map(named).collect();
    ledgers.sort();
    Ok(ledgers)
}

/// Whether a file of that name belongs where jobs meet.
pub fn is_ours(name: &str) -> bool {
    let ledger = match name.strip_suffix(owners::SUFFIX) {
        Some(numbered) => numbered.trim_end_matches(|it: char| it == '.' || it.is_ascii_digit()),
        None => name,
    };
    let fixed = [roster::FILE_NAME, node_policy::FILE_NAME, node_policy::COPY_NAME];
    ledger.ends_with(SUFFIX)
        || fixed.contains(&ledger)
        || usage::is_record(name)
        || name.ends_with(order::SUFFIX)
}

/// A UUID as `nvidia-smi` prints it.
pub fn gpu_name(uuid: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}

pub(crate) fn is_private(directory: &Path) -> bool {
    private_places().iter().any(|place| place == directory)
}

fn private_places() -> [PathBuf; 2] {
    PRIVATE_PARENTS.map(|parent| Path::new(parent).join(format!("warpshim-{}", user())))
}

/// The user's private directory. Anybody may have taken its name first, in which case the next parent
/// is tried.
fn private() -> PathBuf {
    let places = private_places();
    let is_usable = |place: &&PathBuf| match fs::symlink_metadata(place) {
        Ok(_) => is_ours_alone(place),
        Err(_) => place.parent().is_some_and(may_write_in),
    };
    places.iter().find(is_usable).unwrap_or(&places[0]).clone()
}

fn is_ours_alone(directory: &Path) -> bool {
    fs::symlink_metadata(directory)
        .is_ok_and(|it| it.is_dir() && it.uid() == user() && it.mode() & 0o077 == 0)
}

fn may_write_in(directory: &Path) -> bool {
    CString::new(directory.as_os_str().as_bytes()).is_ok_and(|path| {
        let access = libc::W_OK | libc::X_OK;
        // SAFETY: the path is a C string.
        unsafe { libc::faccessat(libc::AT_FDCWD, path.as_ptr(), access, libc::AT_EACCESS) == 0 }
    })
}
