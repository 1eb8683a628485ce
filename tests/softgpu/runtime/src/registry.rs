//! What nvcc's start-up code registers: fatbins, and the host addresses that stand for their
//! kernels and variables. Nothing reaches the driver until it is used.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use softgpu_abi::{Address, Handle, Result, Status};

use crate::context;

const BINARY_IS_PRESERVED: u32 = 1;

pub struct Fatbin {
    wrapper: usize,
    library: Mutex<Option<Handle>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Kernel,
    Variable,
    /// Registered by the address of the pointer through which host code reaches it.
    Managed,
}

struct Symbol {
    fatbin: Arc<Fatbin>,
    name: CString,
    kind: Kind,
    kernel: OnceLock<Handle>,
}

static SYMBOLS: Mutex<BTreeMap<usize, Arc<Symbol>>> = Mutex::new(BTreeMap::new());

fn symbols() -> MutexGuard<'static, BTreeMap<usize, Arc<Symbol>>> {
    SYMBOLS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Fatbin {
    pub fn new(wrapper: usize) -> Arc<Self> {
        Arc::new(Self { wrapper, library: Mutex::new(None) })
    }

    pub fn register(self: &Arc<Self>, host: usize, name: CString, kind: Kind) {
        let symbol = Symbol { fatbin: self.clone(), name, kind, kernel: OnceLock::new() };
        symbols().entry(host).or_insert_with(|| symbol.into());
    }

    pub fn unregister(self: &Arc<Self>) {
        symbols().retain(|_, symbol| !Arc::ptr_eq(&symbol.fatbin, self));
        if let Some(library) = self.library.lock().unwrap_or_else(PoisonError::into_inner).take() {
            // At exit the driver has already shut down, and there is nobody to tell.
            let _ = driver!(cuLibraryUnload(library));
        }
    }

    fn library(&self) -> Result<Handle> {
        let mut library = self.library.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(loaded) = *library {
            return Ok(loaded);
        }
        context::start()?;
        let (options, values) = ([BINARY_IS_PRESERVED], [1usize]);
        let none = 0usize;
        let loaded = fetch!(
            Handle,
            cuLibraryLoadData(self.wrapper, none, none, 0u32, &options, &values, 1u32)
        )?;
        Ok(*library.insert(loaded))
    }

    /// Points host code at the managed variables.
    pub fn bind_managed(self: &Arc<Self>) -> Result {
        context::current()?;
        for (host, symbol) in managed().iter().filter(|(_, of)| Arc::ptr_eq(&of.fatbin, self)) {
            let (address, _) = symbol.locate()?;
            // SAFETY: nvcc registered the address of a pointer that exists for this.
            unsafe { (*host as *mut Address).write(address) };
        }
        Ok(())
    }
}

impl Symbol {
    fn locate(&self) -> Result<(Address, usize)> {
        let (library, name) = (self.fatbin.library()?, self.name.as_ptr());
        let (mut address, mut bytes): (Address, usize) = (0, 0);
        let (to_address, to_bytes) = (&raw mut address, &raw mut bytes);
        match self.kind {
            Kind::Variable => driver!(cuLibraryGetGlobal(to_address, to_bytes, library, name))?,
            Kind::Managed => driver!(cuLibraryGetManaged(to_address, to_bytes, library, name))?,
            Kind::Kernel => return Err(Status::INVALID_SYMBOL),
        }
        Ok((address, bytes))
    }
}

fn managed() -> Vec<(usize, Arc<Symbol>)> {
    let symbols = symbols();
    let managed = symbols.iter().filter(|(_, symbol)| symbol.kind == Kind::Managed);
    managed.map(|(host, symbol)| (*host, symbol.clone())).collect()
}

pub fn load_all() {
    let fatbins: Vec<_> = symbols().values().map(|symbol| symbol.fatbin.clone()).collect();
    for fatbin in fatbins {
        // A failure comes up again when the fatbin is used.
        let _ = fatbin.library();
    }
}

/// The `CUkernel` behind a host stub. Anything else is taken to be a kernel or function already.
pub fn kernel(function: usize) -> Result<Handle> {
    let Some(symbol) = symbols().get(&function).cloned() else { return Ok(function) };
    if let Some(&kernel) = symbol.kernel.get() {
        return Ok(kernel);
    }
    let library = symbol.fatbin.library()?;
    let kernel = fetch!(Handle, cuLibraryGetKernel(library, symbol.name.as_ptr()))?;
    Ok(*symbol.kernel.get_or_init(|| kernel))
}

/// The address and size, in the current context, of the variable that `host` stands for.
pub fn variable(host: usize) -> Result<(Address, usize)> {
    context::current()?;
    let registered = symbols().get(&host).cloned();
    match registered {
        Some(symbol) => symbol.locate(),
        // Host code names a managed variable by the address that it was bound to.
        None => managed()
            .iter()
            .filter_map(|(_, symbol)| symbol.locate().ok())
            .find(|&(address, _)| address == host as Address)
            .ok_or(Status::INVALID_SYMBOL),
    }
}
