//! The root of all state.

use std::any::Any;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use super::addresses::AddressSpace;
use super::code::LoadedCode;
use super::contexts::Contexts;
use super::directory::Directory;
use super::flags::{Flag, Flags, Raised};
use super::launch_cost::LaunchCost;
use super::mode::Mode;
use super::parts::Parts;
use super::peers::Peers;
use super::textures::Textures;
use super::thread::{Thread, Threads};
use super::tls;
use crate::sync::{self, Gate};

/// Null until it is first needed. Acquiring it pairs with the exchange that publishes it.
static PROCESS: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());
/// Set in `PROCESS` while that is still the parent's, until a forked child first needs its own.
const FORKED: usize = 1;

/// It is never freed, since calls may come from any exit handler.
#[derive(Default)]
pub struct Process {
    pub(super) flags: Flags,
    pub mode: Mode,
    /// In a forked child, its copy of the parent's. Any lock in that may be held for good.
    pub parent: Option<&'static Process>,
    pub threads: Threads,
    pub contexts: Contexts,
    pub code: LoadedCode,
    pub addresses: AddressSpace,
    pub directory: Directory,
    pub peers: Peers,
    pub launch_cost: LaunchCost,
    pub textures: Textures,
    /// Lets our threads query the program's streams. It is closed while one is destroyed, and while a
    /// capture begins, which a query would spoil.
    pub queries: Gate,
    parts: Parts<dyn Any + Send + Sync>,
}

/// The calling thread's.
#[inline]
pub fn process() -> &'static Process {
    Thread::current().process
}

/// See [`Process::part`].
#[inline]
pub fn part<T: Default + Send + Sync + 'static>() -> &'static T {
    process().part()
}

/// In a forked child, which may have inherited any lock: starts afresh, and gives the parent's process.
/// It allocates nothing.
pub fn abandon_process() -> Option<&'static Process> {
    tls::abandon();
    sync::forget_held_locks();
    let parent = PROCESS.load(Acquire);
    PROCESS.store(parent.map_addr(|it| it | FORKED), Release);
    Process::at(parent)
}

impl Process {
    /// The one that a new thread belongs to. Making it takes no lock, since the dynamic linker's may be held.
    pub(super) fn shared() -> &'static Self {
        let known = PROCESS.load(Acquire);
        Self::at(known).unwrap_or_else(|| {
            let parent = Self::at(known.map_addr(|it| it & !FORKED));
            let mode =
                if known.addr() & FORKED != 0 { Mode::of_forked_child() } else { Mode::default() };
            let new = Box::into_raw(Box::new(Self { mode, parent, ..Self::default() }));
            if PROCESS.compare_exchange(known, new, AcqRel, Acquire).is_err() {
                // SAFETY: it came from a box, and no other thread has seen it.
                drop(unsafe { Box::from_raw(new) });
            }
            Self::shared()
        })
    }

    fn at(address: *mut Self) -> Option<&'static Self> {
        // SAFETY: without `FORKED`, `PROCESS` holds only null or processes that are never freed.
        if address.addr() & FORKED == 0 { unsafe { address.as_ref() } } else { None }
    }

    /// What a layer above keeps for the process, found by its type. It is made when first needed, and
    /// racing threads may each make one, so `T::default` must have no effects.
    #[inline]
    pub fn part<T: Default + Send + Sync + 'static>(&self) -> &T {
        self.parts.get_or_insert(|| Box::new(T::default()))
    }

    /// The same, if it has been made.
    pub fn existing_part<T: 'static>(&self) -> Option<&T> {
        self.parts.get()
    }

    #[inline(always)]
    pub fn has(&self, flag: Flag) -> bool {
        self.flags.word() & flag.bit() != 0
    }

    #[inline(always)]
    pub fn has_either(&self, one: Flag, other: Flag) -> bool {
        self.flags.word() & (one.bit() | other.bit()) != 0
    }

    /// The flag is up for as long as any result lives.
    pub fn raise(&'static self, flag: Flag) -> Raised {
        self.flags.raise(flag)
    }

    /// Whether any stream is being captured. That changes only inside a call, so a stop orders it.
    #[inline]
    pub fn is_capturing(&self) -> bool {
        self.has(Flag::Capture)
    }
}
