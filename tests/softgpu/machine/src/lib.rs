//! The simulated machine, as `scripts/softgpu` describes it in the environment, and what its
//! processes share of each GPU. They meet in mapped files and hold no lock that another waits for,
//! so one that is killed or stopped blocks nobody.

mod costs;
mod counters;
pub mod environment;
mod slices;
mod usage;
mod words;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Duration;

use softgpu_abi::Result;

pub use crate::costs::{Costs, NANOSECOND};
pub use crate::counters::{Counter, Counters, MONITOR_EVENTS};
use crate::environment::{is_set, number, path_variable};
pub use crate::slices::{Slice, Slices, host_ns};
pub use crate::usage::{Holder, Tenancy, Usage};
pub use crate::words::anonymous_file;

pub const GPU_NAME: &str = "Software GPU";
pub const DEFAULT_SMS: u32 = 8;

/// GPUs are named here by their index in the machine, whatever `CUDA_VISIBLE_DEVICES` says.
pub struct Machine {
    /// Where its processes meet.
    pub directory: Option<PathBuf>,
    pub gpus: u32,
    gpus_per_node: u32,
    pub memory_bytes: u64,
    pub sms: u32,
    /// How long a kernel may run, if the GPUs drive a display.
    pub watchdog: Option<Duration>,
    /// Whether `%globaltimer` stands still.
    pub frozen_timer: bool,
    /// Whether virtual memory can lie on the host.
    pub host_backing: bool,
    /// Whether devices say that they are shared through MPS.
    pub mps: bool,
    pub mig: bool,
}

impl Machine {
    pub fn from_environment() -> Result<Self> {
        let gpus = number("SOFTGPU_GPUS", 0)?.unwrap_or(1);
        let gpus_per_node = number("SOFTGPU_GPUS_PER_NODE", 1)?.unwrap_or(gpus);
        Ok(Self {
            directory: path_variable("SOFTGPU_MACHINE"),
            gpus,
            gpus_per_node: if is_set("SOFTGPU_NO_PEER_ACCESS") { 1 } else { gpus_per_node },
            memory_bytes: number("SOFTGPU_MEMORY", 1)?.unwrap_or(4 << 30),
            sms: number("SOFTGPU_SMS", 1)?.unwrap_or(DEFAULT_SMS),
            watchdog: number("SOFTGPU_WATCHDOG", 1)?.map(Duration::from_millis),
            frozen_timer: is_set("SOFTGPU_FROZEN_TIMER"),
            host_backing: !is_set("SOFTGPU_NO_HOST_BACKING"),
            mps: is_set("SOFTGPU_MPS"),
            mig: is_set("SOFTGPU_MIG"),
        })
    }

    fn file(&self, gpu: u32, subject: &str) -> Option<PathBuf> {
        Some(self.directory.as_ref()?.join(format!("gpu{gpu}-{subject}")))
    }

    /// Its first four bytes tell the GPU, and its last eight the machine, wherever its directory
    /// is mounted.
    pub fn uuid(&self, gpu: u32) -> [u8; 16] {
        let (mut uuid, mut hasher) = (*b"....sgpu........", DefaultHasher::new());
        self.directory.as_deref().and_then(Path::file_name).hash(&mut hasher);
        uuid[..4].copy_from_slice(&(gpu + 1).wrapping_mul(0x9E37_79B1).to_be_bytes());
        uuid[8..].copy_from_slice(&hasher.finish().to_be_bytes());
        uuid
    }

    /// The UUID as NVIDIA's tools print it.
    pub fn uuid_text(&self, gpu: u32) -> String {
        let digits = format!("{:032x}", u128::from_be_bytes(self.uuid(gpu)));
        let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]);
        format!("GPU-{}", groups.join("-"))
    }

    /// Whether one can map the other's memory, as a GPU can its own and its node's.
    pub fn are_linked(&self, gpu: u32, other: u32) -> bool {
        gpu / self.gpus_per_node == other / self.gpus_per_node
    }
}

/// Lower is better. Two different GPUs hang on a tree of switches: in pairs, then fours, and so on.
pub fn link_rank(gpu: u32, other: u32) -> u32 {
    (gpu ^ other).ilog2()
}

pub fn pci_bus(gpu: u32) -> u32 {
    gpu + 1
}

/// The bus of `[domain:]bus:device[.function]`, all of whose other parts are 0 here.
pub fn parse_pci_bus(address: &str) -> Option<u32> {
    let number = |part| u32::from_str_radix(part, 16).ok();
    match address.split([':', '.']).map(number).collect::<Option<Vec<_>>>()?[..] {
        [0, bus, 0, 0] | [0, bus, 0] | [bus, 0, 0] | [bus, 0] => Some(bus),
        _ => None,
    }
}
