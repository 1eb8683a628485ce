//! Measures the links, lets the model propose a method for each size, and keeps those that measure faster
//! than NCCL's own collective.
//!
//! Every time is the slowest rank's and is known to all, so each rank works out the same table.

use std::sync::atomic::Ordering::Relaxed;

use warpshim_common::{ForwardReason, debug, error, output_file, settings, warn};
use warpshim_plan::{
    Buffer, Calibration, DirectCost, Forecast, MethodTable, Model, NodeExchange, Profile, Proposal,
    Round, Schedule, Topology, Trial, TrialTime,
};

use super::auto::Chosen;
use super::peer_info::digest;
use super::stream::SetupStream;
use crate::collective::collectives;
use crate::collective::runner::CollectiveRunner;
use crate::driver::{Result, Room};
use crate::share::limits;
use crate::tuning::collective::{DIRECT_PROBE_BYTES, FREE_MEMORY_PER_TRIAL_BYTE};

/// The size of the trials' buffer. A larger output than fits in it stays with NCCL.
fn buffer_bytes(stream: &SetupStream) -> Result<usize> {
    let real = Room { free: stream.context.free_memory()?, total: stream.device.total_memory()? };
    // The program's other threads, and other jobs, may be allocating meanwhile.
    let spare = limits::room(stream.device, real).free as usize / FREE_MEMORY_PER_TRIAL_BYTE;
    Ok(spare.clamp(Proposal::ALWAYS_TRIED, Forecast::LARGEST_OUTPUT))
}

/// The runner has a duplicate if there are several nodes, or a profile is wanted.
pub fn measure(
    stream: &mut SetupStream,
    runner: &CollectiveRunner,
    topology: &Topology,
    is_linked: bool,
) -> Result<Chosen> {
    let has_schedules = runner.duplicate.is_some();
    let bytes = if has_schedules { buffer_bytes(stream) } else { Ok(Proposal::LARGEST_DIRECT) };
    let has_buffer = bytes.and_then(|it| stream.enlarge(it)).is_ok();
    if !stream.vote(has_buffer)? {
        return Ok(Err(ForwardReason::Unprepared));
    }
    let profile = has_schedules.then(|| calibrate(stream, runner, topology)).transpose()?;
    profile.iter().filter(|_| stream.rank == 0).for_each(|it| save(it, stream.ranks));
    let proposal = match profile.filter(|_| topology.nodes() > 1) {
        Some(profile) => {
            let direct = is_linked.then(|| time_direct(stream, runner, topology)).transpose()?;
            Proposal::new(&Model::new(topology, &profile).with_direct(direct))
        }
        None if is_linked => Proposal::of_direct(stream.ranks),
        None => return Ok(Ok(MethodTable::default())),
    };
    // Ranks that ran different trials would hang, so the model's arithmetic is not taken on trust.
    let trials =
        Vec::from_iter(proposal.trials().iter().map(|it| (it.collective, it.method, it.bytes)));
    let digests = stream.gather(digest(trials))?;
    if digests.iter().any(|&it| it != digests[0]) {
        warn!(
            "the ranks of a communicator drew different plans from one profile, so it keeps NCCL's own collectives"
        );
        return Ok(Err(ForwardReason::Disagreement));
    }
    let room = stream.gather(stream.bytes())?.into_iter().min().unwrap_or(0);
    proposal.try_out(room, |trial| time(stream, runner, topology, trial)).map(Ok)
}

fn time_direct(
    stream: &SetupStream,
    runner: &CollectiveRunner,
    topology: &Topology,
) -> Result<DirectCost> {
    let members = topology.members(topology.node_of(stream.rank)).len();
    let microseconds = |bytes: usize| {
        let parts = (0..members).map(|it| it * bytes..(it + 1) * bytes).collect();
        let in_node = Some(NodeExchange { reduces: false, source: Buffer::Output, parts });
        let round = [Round { in_node, ..Round::default() }];
        stream.time(runner, || stream.run_rounds(runner, &round)).map(|seconds| seconds * 1e6)
    };
    let (latency_us, large) = (microseconds(1)?, microseconds(DIRECT_PROBE_BYTES)?);
    Ok(DirectCost {
        latency_us,
        us_per_byte: (large - latency_us).max(0.0) / DIRECT_PROBE_BYTES as f64,
    })
}

fn calibrate(
    stream: &SetupStream,
    runner: &CollectiveRunner,
    topology: &Topology,
) -> Result<Profile> {
    let calibration = Calibration::new(topology);
    assert!(calibration.buffer_bytes() <= stream.bytes());
    let seconds = calibration.probes().iter().map(|probe| {
        let rounds = probe.rounds(stream.rank);
        stream.time(runner, || stream.run_rounds(runner, &rounds))
    });
    Ok(calibration.fit(&seconds.collect::<Result<Vec<_>>>()?))
}

fn time(
    stream: &SetupStream,
    runner: &CollectiveRunner,
    topology: &Topology,
    trial: Trial,
) -> Result<TrialTime> {
    let Trial { collective, method, bytes } = trial;
    let run_ours = || match Schedule::new(topology, collective, method, bytes) {
        Some(schedule) => stream.run(runner, &schedule),
        None => stream.run_direct(runner, collective, bytes),
    };
    let time_both = || -> Result<_> {
        let nccl = stream.time(runner, || stream.run_nccls_own(collective, bytes))?;
        Ok((stream.time(runner, run_ours)?, nccl))
    };
    let (mut ours, mut nccl) = time_both()?;
    // One disturbance must not pass for a gain, so a win has to repeat.
    if ours < nccl {
        let again = time_both()?;
        (ours, nccl) = (ours.max(again.0), nccl.min(again.1));
    }
    if stream.rank == 0 {
        debug!(
            "{collective} of {bytes} bytes: {:.1} µs by {method}, {:.1} µs by NCCL",
            ours * 1e6,
            nccl * 1e6
        );
    }
    Ok(TrialTime { ours, nccl })
}

/// Of a process's communicators, the one with the most ranks has seen the most of the machine.
fn save(profile: &Profile, ranks: usize) {
    let Some(pattern) = &settings().collectives_profile else { return };
    if collectives().profiled_ranks.fetch_max(ranks, Relaxed) < ranks {
        let path = pattern.for_process(std::process::id());
        if let Err(cause) = output_file::write(&path, |file: &mut dyn std::io::Write| {
            file.write_all(profile.to_json().as_bytes())
        }) {
            error!("cannot write the profile to {}: {cause}", path.display());
        }
    }
}
