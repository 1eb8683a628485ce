//! The simulated machine, as `scripts/softgpu` describes it in the environment, and CUDA's own
//! variables.

use std::env;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use softgpu_abi::{Result, Status, say};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Trace {
    Off,
    Faults,
    Calls,
}

pub struct Machine {
    /// Where the machine's processes meet.
    pub directory: Option<PathBuf>,
    /// This process's devices, each as its index in the machine.
    pub visible: Vec<u32>,
    pub gpus_per_node: u32,
    pub memory_bytes: u64,
    pub seed: Option<u64>,
    pub serial: bool,
    pub stall_limit: Duration,
    pub trace: Trace,
    /// How many hardware queues a context's streams share.
    pub connections: usize,
    pub eager_loading: bool,
    pub blocking_launches: bool,
    pub force_ptx: bool,
}

pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_lowercase()).filter(|value| !value.is_empty())
}

pub fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from)
}

pub fn is_set(name: &str) -> bool {
    variable(name).is_some_and(|value| value == "1")
}

fn refuse(name: &str, accepted: &str) -> Status {
    say(format_args!("{name} must be {accepted}"));
    Status::INVALID_VALUE
}

fn number<T: FromStr + PartialOrd + From<u8>>(name: &str, least: u8) -> Result<Option<T>> {
    let parse = |text: String| {
        let number = text.parse().ok().filter(|number| *number >= T::from(least));
        number.ok_or_else(|| refuse(name, &format!("a whole number, at least {least}")))
    };
    variable(name).map(parse).transpose()
}

pub fn uuid(gpu: u32) -> [u8; 16] {
    let mut uuid = *b"\0\0\0\0software-gpu";
    uuid[..4].copy_from_slice(&(gpu + 1).wrapping_mul(0x9E37_79B1).to_be_bytes());
    uuid
}

/// The GPU that an item of `CUDA_VISIBLE_DEVICES` names: by index, or by the start of its UUID.
fn named(item: &str, gpus: u32) -> Option<u32> {
    let Some(prefix) = item.strip_prefix("gpu-") else {
        return item.parse().ok().filter(|&gpu| gpu < gpus);
    };
    let digits = |gpu| format!("{:032x}", u128::from_be_bytes(uuid(gpu)));
    let mut matching = (0..gpus).filter(|&gpu| digits(gpu).starts_with(&prefix.replace('-', "")));
    matching.next().filter(|_| matching.next().is_none())
}

/// The list ends at its first item that names no GPU.
fn visible(gpus: u32) -> Result<Vec<u32>> {
    let visible: Vec<_> = match env::var("CUDA_VISIBLE_DEVICES") {
        Ok(list) => {
            list.split(',').map_while(|item| named(&item.trim().to_lowercase(), gpus)).collect()
        }
        Err(_) => (0..gpus).collect(),
    };
    match visible.iter().enumerate().any(|(index, gpu)| visible[..index].contains(gpu)) {
        true => Err(Status::INVALID_DEVICE),
        false if visible.is_empty() => Err(Status::NO_DEVICE),
        false => Ok(visible),
    }
}

impl Machine {
    pub fn from_environment() -> Result<Self> {
        let gpus = number("SOFTGPU_GPUS", 0)?.unwrap_or(1);
        let connections = variable("CUDA_DEVICE_MAX_CONNECTIONS").and_then(|n| n.parse().ok());
        Ok(Self {
            directory: path_variable("SOFTGPU_MACHINE"),
            visible: visible(gpus)?,
            gpus_per_node: number("SOFTGPU_GPUS_PER_NODE", 1)?.unwrap_or(gpus),
            memory_bytes: number("SOFTGPU_MEMORY", 1)?.unwrap_or(4 << 30),
            seed: number("SOFTGPU_SEED", 0)?,
            serial: is_set("SOFTGPU_SERIAL"),
            stall_limit: number("SOFTGPU_STALL_SECONDS", 1)?
                .map_or(softgpu_engine::Options::default().stall_limit, Duration::from_secs),
            trace: match variable("SOFTGPU_TRACE").as_deref() {
                None => Trace::Off,
                Some("faults") => Trace::Faults,
                Some("calls") => Trace::Calls,
                Some(_) => return Err(refuse("SOFTGPU_TRACE", "faults or calls")),
            },
            connections: connections.unwrap_or(8usize).clamp(1, 32),
            eager_loading: variable("CUDA_MODULE_LOADING").is_some_and(|mode| mode == "eager"),
            blocking_launches: is_set("CUDA_LAUNCH_BLOCKING"),
            force_ptx: is_set("CUDA_FORCE_PTX_JIT"),
        })
    }

    /// GPUs are peers within a node. The arguments are this process's device numbers.
    pub fn are_peers(&self, device: usize, other: usize) -> bool {
        let node = |device: usize| self.visible[device] / self.gpus_per_node;
        device != other && node(device) == node(other)
    }
}
