//! Set-ups that go on after the program's call has returned, as the making of a non-blocking communicator does.
//!
//! The program polls the new communicator, or the parent of a split. Until the set-up has ended, it hears that
//! this is in progress.

use std::sync::Arc;
use std::time::Duration;

use crate::collective::collectives;
use crate::driver::nccl::Comm;
use crate::sync::{Gate, Mutex};

#[derive(Default)]
pub struct BackgroundSetups(Mutex<Vec<(Comm, Arc<Gate>)>>);

/// The handle counts as in progress until this is dropped.
pub struct Polled {
    pub comm: Comm,
    /// Closed once the program has ended the handle.
    pub gate: Arc<Gate>,
}

impl BackgroundSetups {
    pub fn has(&self, comm: Comm) -> bool {
        self.0.lock().iter().any(|it| it.0 == comm)
    }

    /// Before the program's handle ends. No call that a set-up makes with it blocks.
    pub fn cancel(&self, comm: Comm) {
        for (_, gate) in Vec::from_iter(self.0.lock().extract_if(.., |it| it.0 == comm)) {
            gate.close_for_good();
            let _ = gate.await_users(Duration::MAX);
        }
    }
}

impl Polled {
    pub fn new(comm: Comm) -> Self {
        let gate = Arc::new(Gate::default());
        collectives().in_background.0.lock().push((comm, gate.clone()));
        Self { comm, gate }
    }
}

impl Drop for Polled {
    fn drop(&mut self) {
        collectives().in_background.0.lock().retain(|it| !Arc::ptr_eq(&it.1, &self.gate));
    }
}
