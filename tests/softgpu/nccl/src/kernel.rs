//! What stands in a stream for NCCL's kernel, out of calls that a graph can capture.
//!
//! Inputs leave the device through a window of pinned memory, a host function starts the proxy, the
//! stream waits for the proxy's flag, and outputs return through the window. One window serves,
//! because an event keeps a communicator's kernels in order whatever their streams, as NCCL does.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use softgpu_abi::{Access, Address, AllocationProperties, Handle, Location};

use crate::error::{Code, Result};
use crate::lock;
use crate::operation::{Operation, Region};

const WINDOW_BYTES: usize = 1 << 20;
/// The window, and its flag.
const MAPPED_BYTES: usize = 2 << 20;
const READ_WRITE: u32 = 3;
const DISABLE_TIMING: u32 = 2;
const WAIT_UNTIL_EQUAL: u32 = 1;

/// A kernel's operations and their inputs.
pub type Request = (Arc<[Operation]>, Vec<u8>);

pub struct Staging {
    /// The flag follows the window.
    window: Address,
    latest_kernel: Handle,
    junction: Handle,
    /// The running kernel's inputs so far, and later its outputs.
    data: Mutex<Vec<u8>>,
    /// `None` once the communicator has been freed.
    proxy: Mutex<Option<mpsc::Sender<Request>>>,
}

impl Staging {
    pub fn new(device: i32, proxy: mpsc::Sender<Request>) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            window: map_window(device)?,
            latest_kernel: fetch!(Handle, cuEventCreate(DISABLE_TIMING))?,
            junction: fetch!(Handle, cuEventCreate(DISABLE_TIMING))?,
            data: Mutex::default(),
            proxy: Mutex::new(Some(proxy)),
        }))
    }

    pub fn wait_for_kernels(&self) -> Result {
        if lock(&self.proxy).is_none() {
            return Ok(());
        }
        Ok(driver!(cuEventSynchronize(self.latest_kernel))?)
    }

    /// Like NCCL's, the free waits for all else that the context has queued.
    pub fn free(&self) -> Result {
        self.wait_for_kernels()?;
        if lock(&self.proxy).take().is_some() {
            driver!(cuEventDestroy(self.latest_kernel))?;
            driver!(cuEventDestroy(self.junction))?;
            driver!(cuMemFreeHost(fetch!(Address, cuMemHostAlloc(1usize, 0u32))?))?;
            driver!(cuMemUnmap(self.window, MAPPED_BYTES))?;
            driver!(cuMemAddressFree(self.window, MAPPED_BYTES))?;
        }
        Ok(())
    }

    fn flag_address(&self) -> Address {
        self.window + WINDOW_BYTES as Address
    }

    /// Runs `use_it` unless the window has been freed, which a graph may outlive.
    fn with_window(&self, use_it: impl FnOnce(&mut [u8], &AtomicU32, &mpsc::Sender<Request>)) {
        let Some(proxy) = &*lock(&self.proxy) else { return };
        // SAFETY: the lock keeps the allocation alive and the slice unique among the host's threads,
        // and the stream's copies are ordered before and after each use.
        let (window, flag) = unsafe {
            let window = std::slice::from_raw_parts_mut(self.window as *mut u8, WINDOW_BYTES);
            (window, AtomicU32::from_ptr(self.flag_address() as *mut u32))
        };
        use_it(window, flag, proxy);
    }

    /// Lets the stream go on. A kernel that failed has no outputs, and writes whatever is in the window.
    pub fn finish(&self, outputs: Vec<u8>) {
        *lock(&self.data) = outputs;
        // Release: pairs with the acquire of the stream's wait.
        self.with_window(|_, flag, _| flag.store(1, Ordering::Release));
    }

    /// Queues the collectives, and then the sends and receives, in the first operation's stream. That waits for the
    /// other streams, and they for it.
    pub fn launch(
        self: &Arc<Self>,
        operations: Vec<Operation>,
        rank: usize,
        ranks: usize,
    ) -> Result {
        let first = operations[0].stream;
        let mut others: Vec<_> = operations
            .iter()
            .map(|operation| operation.stream)
            .filter(|&other| other != first)
            .collect();
        others.sort_unstable();
        others.dedup();
        let capture = capture_of(first)?;
        for &other in &others {
            if capture_of(other)? != capture {
                return Err(Code::InvalidUsage
                    .because("a group's streams must all be in one capture, or in none"));
            }
            self.order(other, first)?;
        }
        let stream = Stream { staging: self, handle: first, captured: capture.is_some() };
        // In a capture these are nodes, so that each replay takes its place among the other kernels.
        let external = u32::from(stream.captured);
        driver!(cuStreamWaitEvent(first, self.latest_kernel, external))?;
        let (sends, collectives): (Vec<_>, _) =
            operations.into_iter().partition(Operation::is_made_of_sends);
        let mut kernels = [collectives, sends].into_iter().filter(|it| !it.is_empty());
        let ended = kernels.try_for_each(|operations| {
            let regions: Vec<_> = operations.iter().map(|it| it.regions(rank, ranks)).collect();
            stream.start(
                operations.into(),
                regions.iter().flat_map(|&[input, scalar, _]| [input, scalar]),
            )?;
            stream.end(regions.iter().map(|&[.., output]| output))
        });
        driver!(cuEventRecordWithFlags(self.latest_kernel, first, external))?;
        ended.and_then(|()| others.into_iter().try_for_each(|other| self.order(first, other)))
    }

    fn order(&self, earlier: Handle, later: Handle) -> Result {
        driver!(cuEventRecord(self.junction, earlier))?;
        Ok(driver!(cuStreamWaitEvent(later, self.junction, 0u32))?)
    }
}

/// Unlike pinning, this does not wait for the context. Nor does NCCL when it makes a communicator.
fn map_window(device: i32) -> Result<Address> {
    let (on_host, on_device) =
        (Location { kind: Location::HOST, id: 0 }, Location { kind: Location::DEVICE, id: device });
    let properties = AllocationProperties {
        kind: 1,
        handle_types: 0,
        location: on_host,
        windows_security: 0,
        flags: [0; 8],
    };
    let grants = [on_host, on_device].map(|location| Access { location, flags: READ_WRITE });
    let window = fetch!(Address, cuMemAddressReserve(MAPPED_BYTES, 0usize, 0u64, 0u64))?;
    let memory = fetch!(Handle, cuMemCreate(MAPPED_BYTES, &raw const properties, 0u64))?;
    driver!(cuMemMap(window, MAPPED_BYTES, 0usize, memory, 0u64))?;
    driver!(cuMemRelease(memory))?;
    driver!(cuMemSetAccess(window, MAPPED_BYTES, grants.as_ptr(), grants.len()))?;
    Ok(window)
}

fn capture_of(stream: Handle) -> Result<Option<u64>> {
    let (mut status, mut id, unwanted) = (0u32, 0u64, 0usize);
    driver!(cuStreamGetCaptureInfo(
        stream,
        &raw mut status,
        &raw mut id,
        unwanted,
        unwanted,
        unwanted,
        unwanted
    ))?;
    Ok((status != 0).then_some(id))
}

/// One windowful of regions that lie end to end.
#[derive(Default)]
struct Load {
    /// Each with its offset in the window.
    parts: Vec<(Region, usize)>,
    range: Range<usize>,
}

/// There is always a first, which may be empty.
fn loads(regions: impl Iterator<Item = Region>) -> Vec<Load> {
    let (mut full, mut load) = (Vec::new(), Load::default());
    for Region { mut address, mut bytes } in regions {
        while bytes > 0 {
            if load.range.len() == WINDOW_BYTES {
                let next = Load { parts: Vec::new(), range: load.range.end..load.range.end };
                full.push(std::mem::replace(&mut load, next));
            }
            let part = Region { address, bytes: bytes.min(WINDOW_BYTES - load.range.len()) };
            load.parts.push((part, load.range.len()));
            load.range.end += part.bytes;
            (address, bytes) = (address.wrapping_add(part.bytes as Address), bytes - part.bytes);
        }
    }
    full.push(load);
    full
}

struct Stream<'a> {
    staging: &'a Arc<Staging>,
    handle: Handle,
    captured: bool,
}

impl Stream<'_> {
    fn start(&self, operations: Arc<[Operation]>, inputs: impl Iterator<Item = Region>) -> Result {
        let mut loads = loads(inputs).into_iter().peekable();
        while let Some(Load { parts, range }) = loads.next() {
            for (Region { address, bytes }, offset) in parts {
                driver!(cuMemcpyAsync(
                    self.staging.window + offset as Address,
                    address,
                    bytes,
                    self.handle
                ))?;
            }
            let to_start = loads.peek().is_none().then(|| operations.clone());
            self.call(move |staging| {
                staging.with_window(|window, flag, proxy| {
                    let mut data = lock(&staging.data);
                    data.truncate(range.start);
                    data.extend(&window[..range.len()]);
                    if let Some(operations) = &to_start {
                        // Relaxed: the stream's order and the channel publish it.
                        flag.store(0, Ordering::Relaxed);
                        proxy
                            .send((operations.clone(), std::mem::take(&mut data)))
                            .expect("the proxy outlives its sender");
                    }
                });
            })?;
        }
        Ok(())
    }

    fn end(&self, outputs: impl Iterator<Item = Region>) -> Result {
        driver!(cuStreamWaitValue32(
            self.handle,
            self.staging.flag_address(),
            1u32,
            WAIT_UNTIL_EQUAL
        ))?;
        for Load { parts, range } in
            loads(outputs).into_iter().filter(|load| !load.range.is_empty())
        {
            self.call(move |staging| {
                staging.with_window(|window, _, _| {
                    if let Some(bytes) = lock(&staging.data).get(range.clone()) {
                        window[..bytes.len()].copy_from_slice(bytes);
                    }
                });
            })?;
            for (Region { address, bytes }, offset) in parts {
                driver!(cuMemcpyAsync(
                    address,
                    self.staging.window + offset as Address,
                    bytes,
                    self.handle
                ))?;
            }
        }
        Ok(())
    }

    fn call(&self, function: impl Fn(&Staging) + Send + Sync + 'static) -> Result {
        struct HostCall {
            function: Box<dyn Fn() + Send + Sync>,
            /// A graph may call it any number of times, so it is never freed.
            captured: bool,
        }

        extern "C" fn run(call: *mut HostCall) {
            // SAFETY: it was boxed below, and is freed only here, by its one call.
            unsafe {
                ((*call).function)();
                if !(*call).captured {
                    drop(Box::from_raw(call));
                }
            }
        }

        let staging = self.staging.clone();
        let call = Box::into_raw(Box::new(HostCall {
            function: Box::new(move || function(&staging)),
            captured: self.captured,
        }));
        Ok(driver!(cuLaunchHostFunc(self.handle, run as extern "C" fn(_), call))?)
    }
}
