//! What passes between the host's threads and the device's.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::device::{Completion, Launch};
use crate::fault::Fault;

pub type Done = Box<dyn FnOnce(Completion) + Send>;

pub enum Command {
    Launch(Launch, Done),
    Abort(Fault),
    Stop,
}

struct Inbox {
    commands: Vec<Command>,
    /// While the device has no work, its clock follows the host's from this instant.
    idle_since: Option<Instant>,
}

/// The atomics order nothing: they are figures, and a hint to take the lock.
pub struct Mailbox {
    inbox: Mutex<Inbox>,
    posted: Condvar,
    has_commands: AtomicBool,
    clock_ns: AtomicU64,
    stalled_ns: AtomicU64,
}

impl Mailbox {
    pub fn new() -> Self {
        Self {
            inbox: Mutex::new(Inbox { commands: Vec::new(), idle_since: Some(Instant::now()) }),
            posted: Condvar::new(),
            has_commands: AtomicBool::new(false),
            clock_ns: AtomicU64::new(0),
            stalled_ns: AtomicU64::new(0),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Inbox> {
        self.inbox.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn post(&self, command: Command) {
        let mut inbox = self.lock();
        // The time that the thread takes to wake up is not the device's.
        self.clock_ns.fetch_add(nanoseconds_since(inbox.idle_since.take()), Relaxed);
        inbox.commands.push(command);
        self.has_commands.store(true, Relaxed);
        drop(inbox);
        self.posted.notify_one();
    }

    pub fn clock_ns(&self) -> u64 {
        let inbox = self.lock();
        self.clock_ns.load(Relaxed) + nanoseconds_since(inbox.idle_since)
    }

    pub fn stalled_for(&self) -> Duration {
        Duration::from_nanos(self.stalled_ns.load(Relaxed))
    }

    pub fn report(&self, clock_ns: u64, stalled: Duration) {
        self.clock_ns.store(clock_ns, Relaxed);
        self.stalled_ns.store(stalled.as_nanos() as u64, Relaxed);
    }

    pub fn take(&self) -> Vec<Command> {
        if !self.has_commands.load(Relaxed) {
            return Vec::new();
        }
        let mut inbox = self.lock();
        self.has_commands.store(false, Relaxed);
        std::mem::take(&mut inbox.commands)
    }

    /// For a device without work: waits for a command, and gives the clock as it then stands.
    pub fn wait(&self) -> u64 {
        let mut inbox = self.lock();
        self.stalled_ns.store(0, Relaxed);
        inbox.idle_since = inbox.commands.is_empty().then(Instant::now);
        let _inbox = self.posted.wait_while(inbox, |inbox| inbox.commands.is_empty());
        self.clock_ns.load(Relaxed)
    }

    /// Sleeps for `duration`, or until a command comes.
    pub fn doze(&self, duration: Duration) {
        drop(
            self.posted
                .wait_timeout_while(self.lock(), duration, |inbox| inbox.commands.is_empty()),
        );
    }
}

fn nanoseconds_since(instant: Option<Instant>) -> u64 {
    instant.map_or(0, |instant| instant.elapsed().as_nanos() as u64)
}
