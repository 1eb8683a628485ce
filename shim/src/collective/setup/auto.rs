//! `auto`: finds the method for each size, or takes what an earlier run on the same machines found.

use std::env;
use std::time::SystemTime;

use warpshim_common::{ForwardReason, debug, settings};
use warpshim_plan::{Method, MethodTable, Topology};

use super::peer_info::digest;
use super::stream::SetupStream;
use super::{calibration, links, schedules};
use crate::cache::{self, Key};
use crate::collective::runner::CollectiveRunner;
use crate::driver::{self, Result, nccl};
use crate::tuning::collective::TABLE_LIFETIME;

pub type Chosen = std::result::Result<MethodTable, ForwardReason>;

pub fn choose(
    stream: &mut SetupStream,
    runner: &mut CollectiveRunner,
    topology: &Topology,
) -> Result<Chosen> {
    let is_linked = links::connect(stream, runner, topology)?;
    let (key, wants_profile) = identify(stream, topology, is_linked)?;
    let known = if wants_profile { None } else { agreed_table(stream, &key)? };
    // Inside one node, NCCL's own collectives beat any schedule of its sends.
    let needs_schedules = match &known {
        Some(table) => table.methods().iter().any(|&it| it != Method::DIRECT),
        None => topology.nodes() > 1 || wants_profile,
    };
    if needs_schedules && !schedules::prepare(stream, runner, true)? {
        return Ok(Err(ForwardReason::Unprepared));
    }
    let table = match known {
        Some(table) => table,
        None => match calibration::measure(stream, runner, topology, is_linked)? {
            Ok(table) => {
                cache::store_value(&key, &table);
                table
            }
            refusal => return Ok(refusal),
        },
    };
    for method in table.methods().into_iter().filter(|&it| it != Method::DIRECT) {
        schedules::connect(stream, runner, topology, method)?;
    }
    Ok(match table.is_empty() {
        true if topology.nodes() == 1 && !is_linked => Err(ForwardReason::NoPeerAccess),
        true => Err(ForwardReason::NoGain),
        false => Ok(table),
    })
}

/// Names all that the table depends on, at every rank, and says whether any rank wants a profile.
fn identify(stream: &SetupStream, topology: &Topology, is_linked: bool) -> Result<(Key, bool)> {
    let is_nccls = |name: &str| name.starts_with("NCCL_") && !name.starts_with("NCCL_DEBUG");
    let mut variables =
        Vec::from_iter(env::vars_os().filter(|it| it.0.to_str().is_some_and(is_nccls)));
    variables.sort();
    let (gpu, options) = (stream.device.uuid().ok(), &stream.program.options);
    let own = digest((gpu, driver::version().ok(), nccl::version(), options, variables));
    let all = stream.gather([own, settings().collectives_profile.is_some().into()])?;

    let period =
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / TABLE_LIFETIME.as_secs();
    let ranks =
        Vec::from_iter(all.iter().enumerate().map(|(rank, it)| (it[0], topology.node_of(rank))));
    Ok((
        Key::new("collectives").with_value(&(ranks, is_linked, period)),
        all.iter().any(|it| it[1] != 0),
    ))
}

/// `None` unless every rank has the same one.
fn agreed_table(stream: &SetupStream, key: &Key) -> Result<Option<MethodTable>> {
    let own: Option<MethodTable> = cache::load_value(key);
    let digests = stream.gather(digest(&own))?;
    let agreed = own.filter(|_| digests.iter().all(|&it| it == digests[0]));
    Ok(agreed.inspect(|_| {
        _ = (stream.rank == 0).then(|| debug!("a communicator's methods come from the cache"))
    }))
}
