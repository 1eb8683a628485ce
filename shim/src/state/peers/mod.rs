//! The GPUs as peers of one another, and the library's own context on each.

mod link_check;
mod topology;

use std::collections::BTreeMap;
use std::mem;

use once_cell::sync::OnceCell;

pub use topology::{GRANULE, Topology};

use crate::driver::{self, Device, Event, Module, RawContext, RawStream};
use crate::sync::Mutex;

#[derive(Default)]
pub struct Peers {
    /// By device ordinal.
    topologies: OnceCell<Vec<Topology>>,
    /// These never end, so their handles are never reused.
    contexts: Mutex<BTreeMap<Device, RawContext>>,
    /// Whether the link from a home GPU to a peer has passed its check.
    links: Mutex<BTreeMap<(Device, Device), bool>>,
    retired: Mutex<Vec<(RawContext, PeerResource)>>,
}

/// Something that was made in one of the library's own contexts.
pub enum PeerResource {
    Module(Module),
    Stream(RawStream),
    Event(Event),
}

impl Peers {
    /// After `cuInit`.
    pub fn topology(&self, device: Device) -> Option<&Topology> {
        let all = self.topologies.get_or_init(|| Device::all().map(Topology::around).collect());
        all.get(device.0 as usize)
    }

    /// `home`, then its peers in the order of their stripes.
    pub fn group(&self, home: Device) -> &[Device] {
        self.topology(home).map_or(&[], |it| &it.group)
    }

    /// The library's own context. The primary one would outlive the program's last release of it, and
    /// end at the program's reset.
    pub fn context_on(&self, peer: Device) -> driver::Result<RawContext> {
        let mut contexts = self.contexts.lock();
        if let Some(&context) = contexts.get(&peer) {
            return Ok(context);
        }
        RawContext::create_on(peer).inspect(|&context| _ = contexts.insert(peer, context))
    }

    pub fn has_context_on(&self, peer: Device) -> bool {
        self.contexts.lock().contains_key(&peer)
    }

    /// Keeps an unneeded resource for [`Self::destroy_retired`]. `context` came from [`Self::context_on`].
    pub fn retire(&self, context: RawContext, resource: PeerResource) {
        self.retired.lock().push((context, resource));
    }

    /// Unloading may wait for the GPU, so the library's contexts must be idle.
    pub fn destroy_retired(&self) {
        let retired = mem::take(&mut *self.retired.lock());
        for (context, resource) in retired {
            let _ = context.while_current(|| match resource {
                PeerResource::Module(module) => module.unload(),
                PeerResource::Stream(stream) => stream.destroy(),
                PeerResource::Event(event) => event.destroy(),
            });
        }
    }
}
