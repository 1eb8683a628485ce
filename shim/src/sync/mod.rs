//! Locks, waits and threads. The library has one of each, so that each keeps the rules of a guest.

mod backoff;
mod budget;
mod gate;
mod lock;
mod threads;
mod word;

pub use backoff::{Backoff, poll_for, poll_until};
pub use budget::{BudgetTerms, WaitBudget};
pub use gate::{Gate, Pass};
pub use lock::{Mutex, MutexGuard, RwLock, forget_held_locks, rank};
pub use threads::{spawn, with_thread_builder};
pub use word::Word;
