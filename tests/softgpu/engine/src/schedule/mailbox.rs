//! What passes between the host's threads and the device's.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::device::{Completion, Gpu, Launch};
use crate::fault::Fault;

pub type Done = Box<dyn FnOnce(Completion) + Send>;

pub enum Command {
    Launch(Launch, Done),
    Abort(Fault),
    Move(Gpu),
    Stop,
}

/// The atomics order nothing: one is a figure, and one a hint to take the lock.
#[derive(Default)]
pub struct Mailbox {
    commands: Mutex<Vec<Command>>,
    posted: Condvar,
    has_commands: AtomicBool,
    stalled_ns: AtomicU64,
}

impl Mailbox {
    fn lock(&self) -> MutexGuard<'_, Vec<Command>> {
        self.commands.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn post(&self, command: Command) {
        let mut commands = self.lock();
        commands.push(command);
        self.has_commands.store(true, Relaxed);
        drop(commands);
        self.posted.notify_one();
    }

    pub fn stalled_for(&self) -> Duration {
        Duration::from_nanos(self.stalled_ns.load(Relaxed))
    }

    pub fn report(&self, stalled: Duration) {
        self.stalled_ns.store(stalled.as_nanos() as u64, Relaxed);
    }

    pub fn take(&self) -> Vec<Command> {
        if !self.has_commands.load(Relaxed) {
            return Vec::new();
        }
        let mut commands = self.lock();
        self.has_commands.store(false, Relaxed);
        std::mem::take(&mut commands)
    }

    /// Sleeps until a command comes.
    pub fn wait(&self) {
        drop(self.posted.wait_while(self.lock(), |commands| commands.is_empty()));
    }

    /// The same, for at most `duration`.
    pub fn doze(&self, duration: Duration) {
        drop(self.posted.wait_timeout_while(self.lock(), duration, |commands| commands.is_empty()));
    }
}
