//! Making and ending communicators.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use softgpu_abi::{In, Out};

use super::Comm;
use crate::communicator::{Communicator, Gpu};
use crate::error::{Code, Result, not_null, require};
use crate::group::{self, Group};
use crate::lock;
use crate::mesh::Halt;
use crate::wire::Topic;

const UNDEFINED: i32 = i32::MIN;
const NO_COLOUR: i32 = -1;
const SHRINK_ABORT: i32 = 1;

/// `ncclUniqueId`.
#[derive(Clone, Copy)]
#[repr(C)]
struct UniqueId([[u8; 8]; 16]);

impl UniqueId {
    const MAGIC: [u8; 8] = *b"softnccl";

    fn new() -> Self {
        let mut words = [Self::MAGIC; 16];
        words[0] = RandomState::new()
            .hash_one((std::process::id(), softgpu_machine::host_ns()))
            .to_ne_bytes();
        Self(words)
    }

    fn clique(self) -> Result<u64> {
        require(
            self.0[1..] == [Self::MAGIC; 15],
            "the id did not come whole from ncclGetUniqueId",
        )?;
        Ok(u64::from_ne_bytes(self.0[0]))
    }
}

/// The start of `ncclConfig_t`. The rest changes no result.
#[derive(Clone, Copy)]
#[repr(C)]
struct Config {
    size: usize,
    magic: u32,
    version: u32,
    blocking: i32,
}

/// Where the program wants a handle, which a job on another thread may write.
struct Destination(Out<Comm>);

// SAFETY: the program keeps it valid until the call has completed, whichever thread completes it.
unsafe impl Send for Destination {}

fn is_blocking(config: In<Config>, by_default: bool) -> Result<bool> {
    let forced = crate::setting("NCCL_COMM_BLOCKING").map(|it| it == 1);
    let Ok(config) = config.get() else { return Ok(forced.unwrap_or(by_default)) };
    require(config.magic == 0xcafe_beef, "ncclConfig_t was not made by NCCL_CONFIG_INITIALIZER")?;
    require(matches!(config.blocking, 0 | 1 | UNDEFINED), "blocking is neither 0 nor 1")?;
    Ok(forced.unwrap_or(if config.blocking == UNDEFINED {
        by_default
    } else {
        config.blocking == 1
    }))
}

/// The handle is written at the call, so that another thread can abort it.
fn init(
    group: &mut Group,
    comm: Out<Comm>,
    gpu: Gpu,
    [rank, ranks]: [i32; 2],
    id: UniqueId,
    config: In<Config>,
) -> Result {
    not_null(comm.set(0))?;
    require(
        (0..ranks).contains(&rank) && ranks <= 255,
        "the rank is not below a count of 1 to 255",
    )?;
    let clique = id.clique()?;
    let made = Communicator::new(gpu, rank as usize, ranks as usize, is_blocking(config, true)?);
    not_null(comm.set(made.handle()))?;
    group.add_job(&made.clone(), move || made.join(clique, None))
}

/// Makes a child of the parent's ranks that `choose` lists, if any. Its handle is written at the end.
fn derive(
    group: &mut Group,
    parent: Comm,
    child: Out<Comm>,
    config: In<Config>,
    choose: impl FnOnce(&Communicator) -> Result<Vec<usize>> + Send + 'static,
) -> Result {
    let parent = Communicator::ready(parent)?;
    not_null(child.set(0))?;
    let (blocking, destination) = (is_blocking(config, parent.blocking)?, Destination(child));
    group.add_job(&parent.clone(), move || {
        let members = choose(&parent)?;
        let clique = parent.next_clique(&members);
        let Some(rank) = members.iter().position(|&member| member == parent.mesh.rank) else {
            return Ok(());
        };
        let child = Communicator::new(parent.gpu, rank, members.len(), blocking);
        child.join(clique, Some(&parent)).or_else(|code| child.free().and(Err(code)))?;
        child.complete(Ok(()));
        not_null({ destination }.0.set(child.handle()))
    })
}

/// The ranks of the same colour, by key and then by rank.
fn same_colour(parent: &Communicator, colour: i32, key: i32) -> Result<Vec<usize>> {
    let own = [colour, key].map(i32::to_ne_bytes);
    let all = parent.mesh.exchange(Topic::Setup, "ncclCommSplit", |_| own.as_flattened())?;
    let word =
        |rank: usize, index: usize| i32::from_ne_bytes(all[rank].payload.as_chunks().0[index]);
    let mut members: Vec<_> =
        (0..all.len()).filter(|&rank| colour != NO_COLOUR && word(rank, 0) == colour).collect();
    members.sort_by_key(|&rank| word(rank, 1));
    Ok(members)
}

/// NCCL does not say that a child is in progress. Its parent does.
fn call_deriving(add: impl FnOnce(&mut Group) -> Result) -> Result {
    group::call(add).or_else(|code| if code == Code::InProgress { Ok(()) } else { Err(code) })
}

/// Ending no communicator is no error.
fn end(comm: Comm, add: impl FnOnce(&mut Group) -> Result) -> Result {
    if comm == 0 { Ok(()) } else { group::call(add) }
}

fn flush(group: &mut Group, communicator: Arc<Communicator>) -> Result {
    require(
        !std::mem::replace(&mut lock(&communicator.state).finalized, true),
        "it is already finalized or revoked",
    )?;
    group.add_job(&communicator.clone(), move || communicator.wait_for_kernels())
}

api! {
    fn ncclGetUniqueId(id: Out<UniqueId>) {
        not_null(id.set(UniqueId::new()))
    }

    fn ncclCommInitRank(comm: Out<Comm>, ranks: i32, id: UniqueId, rank: i32) {
        group::call(|group| init(group, comm, Gpu::current()?, [rank, ranks], id, In::default()))
    }

    fn ncclCommInitRankConfig(comm: Out<Comm>, ranks: i32, id: UniqueId, rank: i32, config: In<Config>) {
        group::call(|group| init(group, comm, Gpu::current()?, [rank, ranks], id, config))
    }

    fn ncclCommInitRankScalable(comm: Out<Comm>, ranks: i32, rank: i32, count: i32, ids: In<UniqueId>, config: In<Config>) {
        group::call(|group| {
            require((1..=ranks).contains(&count), "there must be from one id to one for each rank")?;
            init(group, comm, Gpu::current()?, [rank, ranks], not_null(ids.get())?, config)
        })
    }

    fn ncclCommInitAll(comms: Out<Comm>, ranks: i32, devices: In<i32>) {
        group::call(|group| {
            require((0..=255).contains(&ranks), "the count of devices is not 0 to 255")?;
            let devices: Vec<_> = (0..ranks).map(|rank| devices.at(rank as usize).unwrap_or(rank)).collect();
            let gpu = |&device| Gpu::primary(device).map_err(|_| Code::InvalidArgument.because("no such device"));
            let (gpus, id) = (devices.iter().map(gpu).collect::<Result<Vec<_>>>()?, UniqueId::new());
            let mut gpus = gpus.into_iter().zip(0..);
            gpus.try_for_each(|(gpu, rank)| init(group, comms.at(rank as usize), gpu, [rank, ranks], id, In::default()))
        })
    }

    fn ncclCommSplit(comm: Comm, colour: i32, key: i32, child: Out<Comm>, config: In<Config>) {
        call_deriving(|group| derive(group, comm, child, config, move |parent| same_colour(parent, colour, key)))
    }

    fn ncclCommShrink(comm: Comm, excluded: In<i32>, count: i32, child: Out<Comm>, config: In<Config>, flags: i32) {
        call_deriving(|group| {
            require(count > 0, "no rank is excluded")?;
            let excluded = not_null(excluded.slice(count as usize))?.to_vec();
            require(!excluded.contains(&(Communicator::ready(comm)?.mesh.rank as i32)), "an excluded rank must not call")?;
            derive(group, comm, child, config, move |parent| {
                if flags & SHRINK_ABORT != 0 {
                    parent.mesh.halt(Halt::Kernels);
                    parent.wait_for_kernels()?;
                }
                Ok((0..parent.mesh.ranks).filter(|&rank| !excluded.contains(&(rank as i32))).collect())
            })
        })
    }

    // Here every rank gives the id.
    fn ncclCommGrow(comm: Comm, ranks: i32, id: In<UniqueId>, rank: i32, grown: Out<Comm>, config: In<Config>) {
        group::call(|group| {
            let rank = if comm == 0 { rank } else { Communicator::ready(comm)?.mesh.rank as i32 };
            init(group, grown, Gpu::current()?, [rank, ranks], not_null(id.get())?, config)
        })
    }

    fn ncclCommSuspend(comm: Comm, _flags: i32) {
        Communicator::ready(comm)?.wait_for_kernels()
    }

    fn ncclCommResume(comm: Comm) {
        Communicator::ready(comm).map(drop)
    }

    fn ncclCommFinalize(comm: Comm) {
        end(comm, |group| flush(group, Communicator::ready(comm)?))
    }

    fn ncclCommRevoke(comm: Comm, flags: i32) {
        end(comm, |group| {
            require(flags == 0, "the flags must be 0")?;
            let communicator = Communicator::ready(comm)?;
            communicator.mesh.halt(Halt::Kernels);
            flush(group, communicator)
        })
    }

    fn ncclCommDestroy(comm: Comm) {
        end(comm, |group| Communicator::ready(comm).map(|communicator| group.add_free(communicator)))
    }

    // Kernels and blocked calls end at the call. The wait and the free are the group's.
    fn ncclCommAbort(comm: Comm) {
        end(comm, |group| {
            let communicator = Communicator::find(comm)?;
            communicator.mesh.halt(Halt::Everything);
            group.add_free(communicator);
            Ok(())
        })
    }
}
