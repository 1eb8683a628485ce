//! What works before `cuInit`: versions, error names, and finding the other functions.

use std::ffi::{CStr, c_char};
use std::sync::LazyLock;

use super::array::*;
use super::capture::*;
use super::checkpoint::*;
use super::context::*;
use super::copy::*;
use super::device::*;
use super::event::*;
use super::export_table::*;
use super::fill::*;
use super::function::*;
use super::graph::*;
use super::graph_memory::*;
use super::graph_updates::*;
use super::launch::*;
use super::library::*;
use super::memory::*;
use super::module::*;
use super::pointer::*;
use super::pool::*;
use super::stream::*;
use super::texture::*;
use super::virtual_memory::*;
use super::*;

// `CUdriverProcAddressQueryResult`
const FOUND: u32 = 0;
const SYMBOL_NOT_FOUND: u32 = 1;
const VERSION_NOT_SUFFICIENT: u32 = 2;

struct EntryPoint {
    name: &'static str,
    per_thread: bool,
    since: i32,
    function: *const (),
}

// SAFETY: the pointer is a function's address, and is never followed.
unsafe impl Sync for EntryPoint {}

macro_rules! entry {
    ($name:literal, $per_thread:literal, $since:literal, $symbol:ident) => {
        EntryPoint {
            name: $name,
            per_thread: $per_thread,
            since: $since,
            function: $symbol as *const (),
        }
    };
}

/// Sorted by name, then default stream, then version.
static ENTRY_POINTS: &[EntryPoint] = include!(concat!(env!("OUT_DIR"), "/entry_points.rs"));

pub fn names() -> impl Iterator<Item = &'static str> {
    ENTRY_POINTS.iter().map(|entry| entry.name)
}

/// The function's address, or why there is none.
fn find(name: Text, version: i32, flags: u64) -> Result<std::result::Result<usize, u32>> {
    require(version <= VERSION && flags <= 3)?;
    let name = name.get()?.to_bytes();
    let first = ENTRY_POINTS.partition_point(|entry| entry.name.as_bytes() < name);
    let forms = || ENTRY_POINTS[first..].iter().take_while(|entry| entry.name.as_bytes() == name);
    let per_thread =
        flags & NullStream::PerThread as u64 != 0 && forms().any(|form| form.per_thread);
    Ok(match forms().filter(|form| form.per_thread == per_thread && form.since <= version).last() {
        Some(form) => Ok(form.function as usize),
        None if forms().next().is_some() => Err(VERSION_NOT_SUFFICIENT),
        None => Err(SYMBOL_NOT_FOUND),
    })
}

static NAMES: LazyLock<ErrorNames> = LazyLock::new(ErrorNames::of_driver);

fn describe(out: Out<*const c_char>, text: Option<&CStr>) -> Result {
    out.set(text.map_or(std::ptr::null(), CStr::as_ptr))?;
    require(text.is_some())
}

api! {
    fn cuInit(flags: u32) {
        require(flags == 0)?;
        crate::process::start()
    }

    fn cuDriverGetVersion(version: Out<i32>) {
        version.set(crate::settings::driver_version())
    }

    fn cuGetErrorName(status: Status, name: Out<*const c_char>) {
        describe(name, NAMES.name(status))
    }

    fn cuGetErrorString(status: Status, description: Out<*const c_char>) {
        describe(description, NAMES.description(status))
    }

    fn cuGetProcAddress(name: Text, function: Out<usize>, version: i32, flags: u64) {
        function.set(find(name, version, flags)?.map_err(|_| Status::NOT_FOUND)?)
    }

    fn cuGetProcAddress_v2(
        name: Text, function: Out<usize>, version: i32, flags: u64, outcome: Out<u32>,
    ) {
        let found = find(name, version, flags)?;
        outcome.set_if_wanted(found.err().unwrap_or(FOUND));
        function.set(found.unwrap_or(0))
    }
}
