//! Gives a new communicator what schedules need: its scratch, its duplicate and that one's connections.

use std::env;
use std::sync::mpsc;

use warpshim_common::warn;
use warpshim_plan::{Collective, GRANULE, Method, SCRATCH_LIMIT, Schedule, Topology};

use super::stream::SetupStream;
use crate::collective::duplicate::DuplicateRoom;
use crate::collective::runner::CollectiveRunner;
use crate::collective::teardown::spawn_abort;
use crate::driver::nccl::{Comm, UniqueId};
use crate::driver::{MappedBlock, Result};
use crate::sync::with_thread_builder;
use crate::tuning::collective::DUPLICATE_TIMEOUT;

/// Says whether every rank has them.
pub fn prepare(
    stream: &SetupStream,
    runner: &mut CollectiveRunner,
    needs_scratch: bool,
) -> Result<bool> {
    let complain = |why: String| warn!("a communicator keeps NCCL's own collectives: {why}");
    let reserved = reserve(stream, needs_scratch).map_err(complain).ok();
    let (true, Some((room, scratch))) = (stream.vote(reserved.is_some())?, reserved) else {
        return Ok(false);
    };
    let id = (stream.rank == 0).then(UniqueId::new).and_then(|it| it.ok());
    let id = stream.gather(id.unwrap_or(UniqueId::NONE))?[0];
    let made = (id != UniqueId::NONE).then(|| make_duplicate(stream, id).map_err(complain).ok());
    runner.duplicate = made.flatten().map(|comm| room.fill(comm));
    runner.scratch = scratch;
    let is_everywhere = stream.vote(runner.duplicate.is_some())?;
    if let Some(duplicate) = runner.duplicate.take_if(|_| !is_everywhere) {
        // NCCL's frees may wait for the GPU.
        _ = spawn_abort(stream.context, move || _ = duplicate.comm.abort());
    }
    Ok(is_everywhere)
}

fn reserve(
    stream: &SetupStream,
    needs_scratch: bool,
) -> std::result::Result<(DuplicateRoom, Option<MappedBlock>), String> {
    if env::var_os("NCCL_COMM_ID").is_some() {
        return Err("NCCL_COMM_ID leaves its duplicate no id of its own".into());
    }
    let room =
        DuplicateRoom::on(stream.device.0).ok_or("its GPU has as many duplicates as it may")?;
    let scratch = needs_scratch.then(|| MappedBlock::create(stream.device, SCRATCH_LIMIT as u64));
    Ok((room, scratch.transpose().map_err(|cause| cause.to_string())?))
}

/// If it fails at one rank, NCCL may leave the others waiting for ever, and such a call cannot be aborted.
fn make_duplicate(stream: &SetupStream, id: UniqueId) -> std::result::Result<Comm, String> {
    let (sender, receiver) = mpsc::sync_channel(0);
    let (context, options, rank, ranks) =
        (stream.context, stream.program.options.clone(), stream.rank, stream.ranks);
    let make = move || {
        if let Err(mpsc::SendError(Ok(unwanted))) =
            sender.send(Comm::join(id, rank, ranks, &options))
        {
            _ = unwanted.abort();
        }
    };
    with_thread_builder("warpshim-join", |it| it.spawn(move || context.while_current(make)))
        .map_err(|it| it.to_string())?;
    let made =
        receiver.recv_timeout(DUPLICATE_TIMEOUT).or(Err("its duplicate was not made in time"))?;
    made.map_err(|cause| format!("its duplicate cannot be made: {cause}"))
}

/// NCCL connects two ranks at their first message, and waits for both to do so. That is safe only
/// during set-up, which every rank is known to be in.
pub fn connect(
    stream: &SetupStream,
    runner: &mut CollectiveRunner,
    topology: &Topology,
    method: Method,
) -> Result<()> {
    // Large rounds inside a node go as messages too.
    let links = runner.links.take();
    // At these sizes every rank has a part.
    let sizes = [(Collective::Allgather, GRANULE), (Collective::Allreduce, GRANULE * stream.ranks)];
    let mut schedules = sizes
        .into_iter()
        .filter_map(|(collective, bytes)| Schedule::new(topology, collective, method, bytes));
    let connected = schedules
        .try_for_each(|it| stream.run(runner, &it))
        .and_then(|()| stream.wait(Some(runner)));
    runner.links = links;
    connected
}

/// Whether a schedule of this method may use scratch.
pub fn needs_scratch(topology: &Topology, method: Method) -> bool {
    let mut schedules = Collective::SCHEDULED
        .into_iter()
        .filter_map(|it| Schedule::new(topology, it, method, GRANULE));
    schedules.any(|it| it.scratch_bytes() > 0)
}
