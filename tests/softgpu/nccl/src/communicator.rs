//! One rank of a communicator, from its making to its end.

use std::collections::{BTreeMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread;

use softgpu_abi::Handle;
use softgpu_abi::attribute::device::PCI_BUS_ID;

use crate::arithmetic::DataType;
use crate::costs::Costs;
use crate::error::{Code, Result};
use crate::kernel::{Request, Staging};
use crate::mesh::Mesh;
use crate::operation::{Kind, Operation, Scalar};
use crate::proxy::Proxy;
use crate::wire::{Message, Topic};
use crate::{lock, setting};

static LIVING: Mutex<BTreeMap<usize, Arc<Communicator>>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy)]
pub struct Gpu {
    pub device: i32,
    context: Handle,
}

impl Gpu {
    pub fn primary(device: i32) -> Result<Self> {
        driver!(cuInit(0u32))?;
        Ok(Self { device, context: fetch!(Handle, cuDevicePrimaryCtxRetain(device))? })
    }

    /// The one that the runtime would use.
    pub fn current() -> Result<Self> {
        driver!(cuInit(0u32))?;
        match fetch!(Handle, cuCtxGetCurrent())? {
            0 => Self::primary(0),
            context => Ok(Self { device: fetch!(i32, cuCtxGetDevice(context))?, context }),
        }
    }

    /// Runs `body` in its context, where no capture of the program's forbids a call.
    pub fn enter<T>(self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        const RELAXED: u32 = 2;
        let mut mode = RELAXED;
        driver!(cuCtxPushCurrent(self.context))?;
        driver!(cuThreadExchangeStreamCaptureMode(&raw mut mode))?;
        let result = body();
        driver!(cuThreadExchangeStreamCaptureMode(&raw mut mode))?;
        fetch!(Handle, cuCtxPopCurrent())?;
        result
    }

    /// Its index in the machine, whichever GPUs this process sees.
    fn index(self) -> Result<u8> {
        Ok((fetch!(i32, cuDeviceGetAttribute(PCI_BUS_ID, self.device))? - 1) as u8)
    }
}

struct Joined {
    clique: u64,
    staging: Arc<Staging>,
    costs: Arc<Costs>,
}

#[derive(Default)]
pub struct State {
    /// What `ncclCommGetAsyncError` gives, unless all is well.
    pub trouble: Option<Code>,
    pub finalized: bool,
    pub pre_multipliers: Vec<Option<(DataType, Scalar)>>,
    connected: HashSet<(usize, Topic)>,
    children: u64,
}

pub struct Communicator {
    pub gpu: Gpu,
    pub blocking: bool,
    pub mesh: Arc<Mesh>,
    pub state: Mutex<State>,
    joined: OnceLock<Joined>,
    /// Held while the staging is made, used or freed.
    busy: Mutex<()>,
}

impl Communicator {
    /// It has a handle at once, and is in progress until it has joined.
    pub fn new(gpu: Gpu, rank: usize, ranks: usize, blocking: bool) -> Arc<Self> {
        let state = Mutex::new(State { trouble: Some(Code::InProgress), ..State::default() });
        let mesh = Mesh::new(rank, ranks);
        let made = Arc::new(Self {
            gpu,
            blocking,
            mesh,
            state,
            joined: OnceLock::new(),
            busy: Mutex::default(),
        });
        lock(&LIVING).insert(made.handle(), made.clone());
        made
    }

    pub fn handle(&self) -> usize {
        std::ptr::from_ref(self) as usize
    }

    pub fn find(handle: usize) -> Result<Arc<Self>> {
        let found = lock(&LIVING).get(&handle).cloned();
        found.ok_or_else(|| {
            Code::InvalidArgument.because("the communicator is NULL, or has been destroyed")
        })
    }

    /// One that has neither failed nor an earlier call in progress.
    pub fn ready(handle: usize) -> Result<Arc<Self>> {
        let found = Self::find(handle)?;
        let trouble = lock(&found.state).trouble;
        match trouble {
            Some(Code::InProgress) => {
                Err(Code::InvalidArgument.because("the communicator's last call is in progress"))
            }
            Some(code) => Err(code),
            None => Ok(found),
        }
    }

    /// Ends what was in progress. The first failure stays.
    pub fn complete(&self, result: Result) {
        let trouble = &mut lock(&self.state).trouble;
        if matches!(trouble, None | Some(Code::InProgress)) {
            *trouble = result.err();
        }
    }

    pub fn join(self: &Arc<Self>, clique: u64, parent: Option<&Self>) -> Result {
        let _busy = lock(&self.busy);
        let host = std::env::var("NCCL_HOSTID").unwrap_or_default();
        let (mesh, hello) =
            (&self.mesh, [&[self.gpu.index()?, self.has_slot().into()], host.as_bytes()].concat());
        mesh.join(clique, parent.map(|parent| &*parent.mesh))?;
        let hellos = mesh.exchange(
            Topic::Setup,
            &format!("a communicator of {} ranks", mesh.ranks),
            |_| &hello,
        )?;
        let gpus: Vec<usize> = hellos.iter().map(|hello| hello.payload[0].into()).collect();
        let places = hellos.iter().map(|hello| (hello.payload[0], &hello.payload[2..]));
        if places.collect::<HashSet<_>>().len() < gpus.len() {
            return Err(Code::InvalidUsage.because("two ranks are on one GPU"));
        }
        if hellos.iter().any(|hello| hello.payload[1] == 0) {
            return Err(Code::Cuda.because("a GPU has no multicast slot left"));
        }
        let (requests, queue) = mpsc::channel();
        let (costs, staging) = (
            Costs::new(&gpus, mesh.rank)?.into(),
            self.gpu.enter(|| Staging::new(self.gpu.device, requests))?,
        );
        self.joined.get_or_init(|| Joined { clique, staging, costs });
        let this = self.clone();
        thread::Builder::new().name("softnccl-proxy".into()).spawn(move || this.serve(queue))?;
        Ok(())
    }

    fn has_slot(&self) -> bool {
        let holds_one =
            |it: &&Arc<Self>| it.gpu.device == self.gpu.device && it.joined.get().is_some();
        setting("SOFTGPU_NCCL_SLOTS")
            .is_none_or(|slots| (lock(&LIVING).values().filter(holds_one).count() as i32) < slots)
    }

    fn joined(&self) -> &Joined {
        self.joined.get().expect("only a ready communicator is used")
    }

    /// The same at all its ranks.
    pub fn clique(&self) -> u64 {
        self.joined().clique
    }

    fn serve(&self, requests: mpsc::Receiver<Request>) {
        let proxy = Proxy { mesh: &self.mesh, costs: &self.joined().costs };
        let mut failed = false;
        for (operations, inputs) in requests {
            // After a failure the ranks no longer agree on which message is next.
            let outputs = if failed { Ok(Vec::new()) } else { proxy.run(&operations, &inputs) };
            if let (Err(code), false) = (&outputs, self.mesh.is_halted()) {
                failed = true;
                self.complete(Err(*code));
            }
            self.joined().staging.finish(outputs.unwrap_or_default());
        }
    }

    /// Names the clique of a child, alike on all ranks that give the same `members`.
    pub fn next_clique(&self, members: impl Hash) -> u64 {
        let mut state = lock(&self.state);
        state.children += 1;
        let mut hasher = DefaultHasher::new();
        (self.joined().clique, state.children, members).hash(&mut hasher);
        hasher.finish()
    }

    /// NCCL connects on the host at first use, and waits there for the peer to do so too. This makes
    /// the offers, and returns the wait.
    pub fn connect<'a>(&'a self, operations: &'a [Operation]) -> impl FnOnce() -> Result + 'a {
        let mut awaited = Vec::new();
        for operation in operations {
            let (offer, answer) = match operation.kind {
                Kind::Send => (Topic::WillSend, Topic::WillReceive),
                Kind::Recv => (Topic::WillReceive, Topic::WillSend),
                _ => (Topic::WillCollect, Topic::WillCollect),
            };
            for peer in self
                .mesh
                .peers()
                .filter(|&peer| operation.is_collective() || peer == operation.root)
            {
                if lock(&self.state).connected.insert((peer, offer)) {
                    self.mesh.post(peer, offer, &Message::default());
                    awaited.push(((peer, answer), operation));
                }
            }
        }
        move || {
            awaited.into_iter().try_for_each(|(key, operation)| {
                self.mesh.take(&[key], |_| operation.name()).map(drop)
            })
        }
    }

    pub fn launch(&self, operations: Vec<Operation>) -> Result {
        let _busy = lock(&self.busy);
        if self.mesh.is_halted() {
            return Err(Code::Internal);
        }
        self.gpu.enter(|| self.joined().staging.launch(operations, self.mesh.rank, self.mesh.ranks))
    }

    pub fn estimate_ns(&self, operation: &Operation) -> u64 {
        let (laps, bytes) = operation.ring_load(self.mesh.ranks);
        self.joined().costs.ring(laps, bytes)
    }

    pub fn wait_for_kernels(&self) -> Result {
        let _busy = lock(&self.busy);
        self.gpu.enter(|| self.joined().staging.wait_for_kernels())
    }

    pub fn free(&self) -> Result {
        let _busy = lock(&self.busy);
        lock(&LIVING).remove(&self.handle());
        let Some(Joined { staging, .. }) = self.joined.get() else {
            self.mesh.close();
            return Ok(());
        };
        // Peers learn of it before the free, which may wait for their kernels.
        let flushed = self.gpu.enter(|| staging.wait_for_kernels());
        self.mesh.close();
        flushed.and_then(|()| self.gpu.enter(|| staging.free()))
    }
}
