//! A GPU: compute capability 9.0.

use std::sync::Arc;

use softgpu_abi::attribute::device::*;
use softgpu_abi::{Handle, Result, Status, say};
use softgpu_engine::limits::{self, REGISTERS_PER_SM, RESERVED_SHARED};
use softgpu_engine::{Gpu, Options};
use softgpu_machine::{Counters, Machine, Slices, Usage, pci_bus};

use crate::memory::{Heap, Pool};
use crate::process::settings;
use crate::state::State;

pub const SM: u32 = 90;
pub const SHARED_PER_BLOCK: u32 = 48 * 1024;
pub const SHARED_PER_BLOCK_OPT_IN: u32 = limits::SHARED_PER_SM - RESERVED_SHARED;
pub const GREATEST_PRIORITY: i32 = -5;

pub struct Device {
    /// Its index in the machine, whatever `CUDA_VISIBLE_DEVICES` says.
    pub gpu: u32,
    pub shared: Gpu,
    pub heap: Arc<Heap>,
    /// What it held when the process was last checkpointed.
    pub checkpointed_bytes: u64,
    pub primary: Handle,
    pub primary_retains: usize,
    pub default_pool: Handle,
    pub current_pool: Handle,
    /// Holds the memory of allocation nodes. No program has its handle.
    pub graph_pool: Handle,
}

pub fn sm_count() -> u32 {
    settings().machine.sms
}

impl State {
    pub fn add_device(&mut self, machine: &Machine, gpu: u32) -> Result {
        let join = || -> std::io::Result<_> {
            let (slices, counters) = (Slices::open(machine, gpu)?, Counters::open(machine, gpu)?);
            Ok((Gpu { slices, counters }, Usage::open(machine, gpu)?.join()?))
        };
        let (shared, tenancy) = join().map_err(|error| {
            say(format_args!("cannot open the files of GPU {gpu}: {error}"));
            Status::OPERATING_SYSTEM
        })?;
        let device = self.devices.len();
        let (primary, heap) = (self.add_context(device), Arc::new(Heap::new(tenancy)?));
        let [pool, graph_pool] =
            [(); 2].map(|()| self.pools.insert(Pool::new(device, heap.clone(), 0)));
        self.pools[graph_pool].release_threshold = u64::MAX;
        self.devices.push(Device {
            gpu,
            shared,
            heap,
            checkpointed_bytes: 0,
            primary,
            primary_retains: 0,
            default_pool: pool,
            current_pool: pool,
            graph_pool,
        });
        Ok(())
    }

    /// Checks a `CUdevice`.
    pub fn device(&self, device: i32) -> Result<usize> {
        let device = usize::try_from(device).ok();
        device.filter(|&device| device < self.devices.len()).ok_or(Status::INVALID_DEVICE)
    }
}

impl Device {
    /// What runs the kernels of a new context.
    pub fn new_engine(&self) -> softgpu_engine::Device {
        softgpu_engine::Device::new(Options {
            gpu: Some(self.shared),
            seed: settings().seed.map(|seed| seed.wrapping_add(u64::from(self.gpu) << 32)),
            costs: crate::work::model::costs(),
            serial: settings().serial,
            stall_limit: settings().stall_limit,
            sm_count: sm_count(),
            watchdog: settings().machine.watchdog,
            frozen_timer: settings().machine.frozen_timer,
        })
    }

    /// Whatever is not listed, such as textures, the device has none of.
    pub fn attribute(&self, attribute: u32) -> Result<i32> {
        let value = match attribute {
            MAX_THREADS_PER_BLOCK | MAX_BLOCK_DIM_X | MAX_BLOCK_DIM_Y => limits::THREADS_PER_BLOCK,
            MAX_BLOCK_DIM_Z => 64,
            MAX_GRID_DIM_X | MAX_PITCH => i32::MAX as u32,
            MAX_GRID_DIM_Y | MAX_GRID_DIM_Z => 65535,
            WARP_SIZE => limits::WARP_SIZE,
            MULTIPROCESSOR_COUNT => sm_count(),
            MAX_THREADS_PER_MULTIPROCESSOR => limits::THREADS_PER_SM,
            MAX_BLOCKS_PER_MULTIPROCESSOR => limits::BLOCKS_PER_SM,
            MAX_REGISTERS_PER_BLOCK | MAX_REGISTERS_PER_MULTIPROCESSOR => REGISTERS_PER_SM,
            MAX_SHARED_MEMORY_PER_BLOCK => SHARED_PER_BLOCK,
            MAX_SHARED_MEMORY_PER_BLOCK_OPTIN => SHARED_PER_BLOCK_OPT_IN,
            MAX_SHARED_MEMORY_PER_MULTIPROCESSOR => limits::SHARED_PER_SM,
            RESERVED_SHARED_MEMORY_PER_BLOCK => RESERVED_SHARED,
            TOTAL_CONSTANT_MEMORY => 65536,
            COMPUTE_CAPABILITY_MAJOR => SM / 10,
            COMPUTE_CAPABILITY_MINOR => SM % 10,
            CLOCK_RATE | MEMORY_CLOCK_RATE => 1_000_000,
            GLOBAL_MEMORY_BUS_WIDTH => 64,
            L2_CACHE_SIZE => 1 << 20,
            TEXTURE_ALIGNMENT => 512,
            TEXTURE_PITCH_ALIGNMENT => 32,
            PCI_BUS_ID => pci_bus(self.gpu),
            ASYNC_ENGINE_COUNT | SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO => 2,
            MPS_ENABLED => settings().machine.mps.into(),
            KERNEL_EXEC_TIMEOUT => settings().machine.watchdog.is_some().into(),
            NUMA_ID => return Ok(-1),
            CAN_MAP_HOST_MEMORY
            | CAN_USE_64_BIT_STREAM_MEM_OPS
            | CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM
            | CAN_USE_STREAM_WAIT_VALUE_NOR
            | CLUSTER_LAUNCH
            | COMPUTE_PREEMPTION_SUPPORTED
            | CONCURRENT_KERNELS
            | CONCURRENT_MANAGED_ACCESS
            | COOPERATIVE_LAUNCH
            | DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED
            | GLOBAL_L1_CACHE_SUPPORTED
            | GPU_OVERLAP
            | HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED
            | HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
            | HOST_REGISTER_SUPPORTED
            | HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
            | IPC_EVENT_SUPPORTED
            | LOCAL_L1_CACHE_SUPPORTED
            | MANAGED_MEMORY
            | MEM_SYNC_DOMAIN_COUNT
            | MEMORY_POOLS_SUPPORTED
            | READ_ONLY_HOST_REGISTER_SUPPORTED
            | STREAM_PRIORITIES_SUPPORTED
            | UNIFIED_ADDRESSING
            | VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED => 1,
            1..=LAST => 0,
            _ => return Err(Status::INVALID_VALUE),
        };
        Ok(value as i32)
    }
}
