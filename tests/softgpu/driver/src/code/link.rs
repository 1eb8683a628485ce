//! `cuLink*`, for one input.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use softgpu_abi::{Handle, Result, Status, unsupported};

use super::image::Ptx;
use super::{Input, Jit};
use crate::state::Driver;

pub struct Link {
    pub jit: Jit,
    pub cubin: Option<Vec<u8>>,
}

/// The PTX behind each cubin that this process has linked, since only PTX can run here.
static SOURCES: Mutex<BTreeMap<Vec<u8>, Ptx>> = Mutex::new(BTreeMap::new());

pub(super) fn source_of(cubin: &[u8]) -> Option<Ptx> {
    SOURCES.lock().unwrap_or_else(PoisonError::into_inner).get(cubin).cloned()
}

impl Driver {
    /// Compiles at once, as the real driver does, but with the lock released.
    pub fn add_to_link(
        &mut self,
        link: Handle,
        jit: Jit,
        input: impl FnOnce() -> Result<Input>,
    ) -> Result {
        if self.links.get(link)?.cubin.is_some() {
            return Err(unsupported("linking more than one input"));
        }
        let (cubin, ptx) = self.unlocked(|| input()?.compile(&jit))?;
        super::cubin::read(&cubin).ok_or(Status::INVALID_IMAGE)?;
        if let Some(ptx) = ptx {
            SOURCES.lock().unwrap_or_else(PoisonError::into_inner).insert(cubin.clone(), ptx);
        }
        self.links.get_mut(link)?.cubin = Some(cubin);
        Ok(())
    }
}
