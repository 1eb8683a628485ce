//! What the environment says of this process: the software GPU's variables, and CUDA's own.

use std::env;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use softgpu_abi::{Result, Status};
use softgpu_machine::Machine;
use softgpu_machine::environment::{is_set, number, refuse, variable};

use crate::failures::Failures;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Trace {
    Off,
    Faults,
    Calls,
}

pub struct Settings {
    pub machine: Machine,
    /// This process's devices, each as its index in the machine.
    visible: Vec<AtomicU32>,
    pub seed: Option<u64>,
    pub serial: bool,
    pub stall_limit: Duration,
    /// No work starts sooner than this after it was queued.
    pub latency: Option<Duration>,
    /// What each launch costs the thread that makes it.
    pub launch_cost: Duration,
    /// What a checkpoint or a restore takes.
    pub checkpoint_time: Duration,
    pub trace: Trace,
    pub failures: Failures,
    pub lossy_links: bool,
    /// How many hardware queues a context's streams share.
    pub connections: usize,
    pub eager_loading: bool,
    pub blocking_launches: bool,
    pub force_ptx: bool,
}

/// What the driver says of itself, even before `cuInit`. Only checkpoints heed it.
pub fn driver_version() -> i32 {
    variable("SOFTGPU_DRIVER_VERSION")
        .and_then(|it| it.parse().ok())
        .unwrap_or(softgpu_abi::VERSION)
}

/// The GPU that an item of `CUDA_VISIBLE_DEVICES` names: by index, or by the start of its UUID.
fn named(item: &str, machine: &Machine) -> Option<u32> {
    if !item.starts_with("gpu-") {
        return item.parse().ok().filter(|&gpu| gpu < machine.gpus);
    }
    let plain = |uuid: &str| uuid.replace('-', "").to_lowercase();
    let mut matching =
        (0..machine.gpus).filter(|&gpu| plain(&machine.uuid_text(gpu)).starts_with(&plain(item)));
    matching.next().filter(|_| matching.next().is_none())
}

/// The list ends at its first item that names no GPU.
fn visible(machine: &Machine) -> Result<Vec<u32>> {
    let visible: Vec<_> = match env::var("CUDA_VISIBLE_DEVICES") {
        Ok(list) => {
            list.split(',').map_while(|item| named(&item.trim().to_lowercase(), machine)).collect()
        }
        Err(_) => (0..machine.gpus).collect(),
    };
    match visible.iter().enumerate().any(|(index, gpu)| visible[..index].contains(gpu)) {
        true => Err(Status::INVALID_DEVICE),
        false if visible.is_empty() => Err(Status::NO_DEVICE),
        false => Ok(visible),
    }
}

impl Settings {
    pub fn from_environment() -> Result<Self> {
        let machine = Machine::from_environment()?;
        let connections = variable("CUDA_DEVICE_MAX_CONNECTIONS").and_then(|n| n.parse().ok());
        Ok(Self {
            visible: visible(&machine)?.into_iter().map(Into::into).collect(),
            machine,
            seed: number("SOFTGPU_SEED", 0)?,
            serial: is_set("SOFTGPU_SERIAL"),
            stall_limit: number("SOFTGPU_STALL_SECONDS", 1)?
                .map_or(softgpu_engine::Options::default().stall_limit, Duration::from_secs),
            latency: number("SOFTGPU_LATENCY_MS", 1)?.map(Duration::from_millis),
            launch_cost: Duration::from_nanos(number("SOFTGPU_LAUNCH_COST_NS", 0)?.unwrap_or(0)),
            checkpoint_time: Duration::from_millis(
                number("SOFTGPU_CHECKPOINT_MS", 0)?.unwrap_or(0),
            ),
            trace: match variable("SOFTGPU_TRACE").as_deref() {
                None => Trace::Off,
                Some("faults") => Trace::Faults,
                Some("calls") => Trace::Calls,
                Some(_) => return Err(refuse("SOFTGPU_TRACE", "faults or calls")),
            },
            failures: Failures::from_environment()?,
            lossy_links: is_set("SOFTGPU_LOSSY_LINKS"),
            connections: connections.unwrap_or(8usize).clamp(1, 32),
            eager_loading: variable("CUDA_MODULE_LOADING").is_some_and(|mode| mode == "eager"),
            blocking_launches: is_set("CUDA_LAUNCH_BLOCKING"),
            force_ptx: is_set("CUDA_FORCE_PTX_JIT"),
        })
    }

    pub fn devices(&self) -> usize {
        self.visible.len()
    }

    /// Relaxed, like the next: it changes only while the process is locked.
    pub fn gpu_of(&self, device: usize) -> u32 {
        self.visible[device].load(Relaxed)
    }

    pub fn place(&self, device: usize, gpu: u32) {
        self.visible[device].store(gpu, Relaxed);
    }

    /// The arguments are this process's device numbers.
    pub fn are_peers(&self, device: usize, other: usize) -> bool {
        device != other && self.machine.are_linked(self.gpu_of(device), self.gpu_of(other))
    }
}
