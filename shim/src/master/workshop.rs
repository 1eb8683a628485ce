//! Rewrites a context's hot kernels, and compiles them into its next master.

use std::sync::Arc;
use std::time::Instant;

use warpshim_common::{NativeReason, debug};
use warpshim_kernels::{MASTER_PTX, MASTER_REGISTERS, self_test};
use warpshim_ptx::syntax::{self, Module};
use warpshim_ptx::{Body, Ineligible, Options};

use super::kernel::Kernel;
use super::pinned::MAX_BODIES;
use super::site::Site;
use super::{switch, teardown};
use crate::driver;
use crate::tracked::code::Code;

/// The self-test's body comes first in every master.
pub const SELF_TEST_SLOT: u16 = 0;

#[derive(Clone)]
pub struct Tenant {
    pub kernel: Arc<Kernel>,
    pub body: Arc<Body>,
    /// Stays the same in every later master, so a task is right for whichever is loaded.
    pub slot: u16,
}

/// A master that is ready to load.
pub struct Build {
    pub cubin: Vec<u8>,
    pub self_test: Arc<Body>,
    pub tenants: Vec<Tenant>,
}

#[derive(Default)]
pub struct Workshop {
    self_test: Option<Arc<Body>>,
    tenants: Vec<Tenant>,
}

impl Workshop {
    /// Refuses each of `kernels` or adds it. Gives a new master if any was added, and an error if no
    /// master can be built at all.
    pub fn build(
        &mut self,
        site: &Site,
        mut kernels: Vec<Arc<Kernel>>,
    ) -> Result<Option<Build>, Ineligible> {
        self.tenants.retain(|tenant| !tenant.kernel.entry.code.is_unloaded());
        let established = self.tenants.len();

        let code_of = |kernel: &Arc<Kernel>| Arc::as_ptr(&kernel.entry.code);
        kernels.sort_by_key(code_of);
        for kernels in kernels.chunk_by(|a, b| code_of(a) == code_of(b)) {
            let source = parse(site, &kernels[0].entry.code);
            for kernel in kernels.iter().take_while(|_| switch::is_on()) {
                let added = source
                    .as_ref()
                    .map_err(Clone::clone)
                    .and_then(|(module, options)| self.add(site, kernel, module, *options));
                added.unwrap_or_else(|why| kernel.refuse(&why));
            }
        }
        if self.tenants.len() == established {
            return Ok(None);
        }

        let self_test = match self.self_test.take() {
            Some(body) => body,
            None => {
                let module = syntax::parse(self_test::PTX)?;
                rewrite(site, &module, self_test::ENTRY, Options::default())?
            }
        };
        self.self_test = Some(self_test.clone());
        let cubin = compile(site, &self_test, &self.tenants).or_else(|_| {
            self.evict_culprits(site, &self_test, established);
            compile(site, &self_test, &self.tenants)
        })?;
        Ok(Some(Build { cubin, self_test, tenants: self.tenants.clone() }))
    }

    fn add(
        &mut self,
        site: &Site,
        kernel: &Arc<Kernel>,
        module: &Module,
        options: Options,
    ) -> Result<(), Ineligible> {
        let is_free = |slot: &u16| self.tenants.iter().all(|tenant| tenant.slot != *slot);
        let slot = (SELF_TEST_SLOT + 1..MAX_BODIES as u16).find(is_free).ok_or_else(|| {
            Ineligible::new(NativeReason::TooManyKernels, format!("{} kernels", self.tenants.len()))
        })?;
        let body = rewrite(site, module, &kernel.entry.name.to_string_lossy(), options)?;
        self.tenants.push(Tenant { kernel: kernel.clone(), body, slot });
        Ok(())
    }

    /// One bad body fails the whole master, so each newcomer is tried alone.
    fn evict_culprits(&mut self, site: &Site, self_test: &Body, established: usize) {
        for tenant in self.tenants.split_off(established) {
            let alone = Tenant { slot: SELF_TEST_SLOT + 1, ..tenant.clone() };
            match compile(site, self_test, &[alone]) {
                Ok(_) => self.tenants.push(tenant),
                Err(why) => tenant.kernel.refuse(&why),
            }
        }
    }
}

fn parse(site: &Site, code: &Code) -> Result<(Module, Options), Ineligible> {
    let source = code.image.get()?.select(site.gpu.architecture)?;
    Ok((source.parse()?, source.options))
}

fn rewrite(
    site: &Site,
    module: &Module,
    name: &str,
    options: Options,
) -> Result<Arc<Body>, Ineligible> {
    let mut assemble = |ptx: &str| assemble(site, ptx, None).ok();
    warpshim_ptx::rewrite(module, name, options, site.gpu.newest_ptx, &mut assemble).map(Arc::new)
}

fn compile(site: &Site, self_test: &Body, tenants: &[Tenant]) -> Result<Vec<u8>, Ineligible> {
    let began = Instant::now();
    let last_slot = tenants.iter().map(|tenant| tenant.slot).max().unwrap_or(SELF_TEST_SLOT);
    // The self-test also fills the slots that unloaded kernels have left.
    let mut bodies = vec![self_test; usize::from(last_slot) + 1];
    for tenant in tenants {
        bodies[usize::from(tenant.slot)] = &tenant.body;
    }
    let ptx = warpshim_ptx::link(MASTER_PTX, &bodies, site.gpu.newest_ptx)?;
    let cubin = assemble(site, &ptx, Some(MASTER_REGISTERS))?;
    debug!("compiled a master of {} kernels in {:?}", tenants.len(), began.elapsed());
    Ok(cubin)
}

fn assemble(site: &Site, ptx: &str, max_registers: Option<u32>) -> Result<Vec<u8>, Ineligible> {
    let failed =
        |cause: &dyn std::fmt::Display| Ineligible::new(NativeReason::CompileFailed, cause);
    let _hold = teardown::hold_contexts(teardown::PATIENCE)
        .filter(|_| switch::is_on() && !site.is_gone())
        .ok_or_else(|| failed(&"the context is ending"))?;
    let cubin = site.context.while_current(|| driver::compile(ptx, max_registers));
    cubin.map_err(|cause| failed(&cause))?.map_err(|cause| failed(&cause))
}
