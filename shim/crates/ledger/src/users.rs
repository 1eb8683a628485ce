//! The system's users and groups.

use std::cell::LazyCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::{fmt, ptr};

use crate::identity::user;

/// A group's entry lists its members, who may be thousands.
const GROUP_BYTES: usize = 1 << 22;
const USER_BYTES: usize = 1 << 14;

/// One of the C library's reentrant look-ups, such as `getpwuid_r`.
type LookUp<Key, Entry> =
    unsafe extern "C" fn(Key, *mut Entry, *mut c_char, usize, *mut *mut Entry) -> c_int;

/// The entry's texts, for which there are so many `bytes`, live only while it is read.
///
/// # Safety
///
/// `key` is valid for `look_up`.
unsafe fn find<Key, Entry, T>(
    look_up: LookUp<Key, Entry>,
    key: Key,
    bytes: usize,
    read: impl FnOnce(&Entry) -> T,
) -> Option<T> {
    let (mut entry, mut texts, mut found) =
        (MaybeUninit::uninit(), vec![0; bytes], ptr::null_mut());
    // SAFETY: the caller vouches for the key, and the buffer has the given size.
    unsafe {
        look_up(key, entry.as_mut_ptr(), texts.as_mut_ptr(), texts.len(), &mut found);
        found.as_ref().map(read)
    }
}

/// The user's name, or the number for one who has no name here, as in another container.
pub fn user_name(uid: u32) -> String {
    // SAFETY: any number is a key, and an entry's name is a C string.
    let name = unsafe {
        find(libc::getpwuid_r, uid, USER_BYTES, |user| {
            CStr::from_ptr(user.pw_name).to_string_lossy().into_owned()
        })
    };
    name.unwrap_or_else(|| uid.to_string())
}

/// `group` is a name or a number.
pub fn group_id(group: &str) -> Option<u32> {
    let name = CString::new(group).ok()?;
    // SAFETY: the name is a C string.
    let named = unsafe { find(libc::getgrnam_r, name.as_ptr(), GROUP_BYTES, |it| it.gr_gid) };
    // To `chown`, the highest number means no change.
    named.or_else(|| group.parse().ok().filter(|&gid| gid != u32::MAX))
}

/// `name` is a name or a number.
fn user_id(name: &str) -> Option<u32> {
    let text = CString::new(name).ok()?;
    // SAFETY: the name is a C string.
    let named = unsafe { find(libc::getpwnam_r, text.as_ptr(), USER_BYTES, |it| it.pw_uid) };
    named.or_else(|| name.parse().ok())
}

/// Whom a rule is for. A name may be a number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Who {
    Everybody,
    Group(String),
    User(String),
}

impl Who {
    pub(crate) fn parse(word: &str) -> Self {
        match word.strip_prefix('@') {
            Some(group) => Self::Group(group.into()),
            None if word == "*" => Self::Everybody,
            None => Self::User(word.into()),
        }
    }

    pub(crate) fn exists(&self) -> bool {
        match self {
            Self::Everybody => true,
            Self::Group(name) => group_id(name).is_some(),
            Self::User(name) => user_id(name).is_some(),
        }
    }
}

impl fmt::Display for Who {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Everybody => write!(formatter, "everybody"),
            Self::Group(name) => write!(formatter, "group {name}"),
            Self::User(name) => write!(formatter, "user {name}"),
        }
    }
}

/// Tells whether the calling process is among some. Its user is looked up once, however many are named.
pub(crate) fn caller() -> impl Fn(&Who) -> bool {
    let (name, groups) = (LazyCell::new(|| user_name(user())), LazyCell::new(own_groups));
    move |who| match who {
        Who::Everybody => true,
        Who::Group(group) => group_id(group).is_some_and(|gid| groups.contains(&gid)),
        Who::User(named) => {
            named.parse().map_or_else(|_| *named == *name, |uid: u32| uid == user())
        }
    }
}

fn own_groups() -> Vec<u32> {
    // SAFETY: the first call only counts, and the second writes no more than it is told.
    unsafe {
        let mut groups = vec![0; libc::getgroups(0, ptr::null_mut()).max(0) as usize];
        let count = libc::getgroups(groups.len() as _, groups.as_mut_ptr());
        groups.truncate(count.max(0) as usize);
        groups.push(libc::getegid());
        groups
    }
}
