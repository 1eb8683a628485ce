//! `warpshim plan`: which method the model chooses for each size of Allgather and Allreduce.

mod chart;
mod table;
mod units;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{ValueHint, value_parser};
use warpshim_common::text::counted;
use warpshim_plan::{Collective, Forecast, Model, Profile, Topology};

/// The time to plan grows with the ranks.
const MAX_RANKS: u32 = 8192;
const MAX_PROFILE_BYTES: u64 = 64 << 10;

#[derive(clap::Args)]
pub struct PlanArguments {
    /// How many nodes the job has
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_RANKS.into()))]
    nodes: u32,

    /// How many ranks each node has, one for each GPU
    #[arg(long, value_name = "M", value_parser = value_parser!(u32).range(1..=MAX_RANKS.into()))]
    gpus_per_node: u32,

    /// The machine's costs, as WARPSHIM_COLLECTIVES_PROFILE saves them [default: nominal figures
    /// for A100s on NVLink, with two 200 Gb/s NICs a node]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    profile: Option<PathBuf>,

    /// Also draw predicted time against size
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    svg: Option<PathBuf>,
}

struct Plan {
    ranks: usize,
    /// The machine and the source of its costs, in a line.
    title: String,
    /// For each collective, a forecast for each size, smallest first.
    forecasts: [Vec<Forecast>; Collective::SCHEDULED.len()],
}

impl Plan {
    fn output_bytes(&self, forecast: &Forecast) -> usize {
        forecast.collective.output_bytes(forecast.bytes, self.ranks)
    }
}

pub fn plan(arguments: &PlanArguments) -> Result<()> {
    let &PlanArguments { nodes, gpus_per_node, .. } = arguments;
    let ranks = nodes * gpus_per_node;
    ensure!((2..=MAX_RANKS).contains(&ranks), "a plan is for 2 to {MAX_RANKS} ranks, not {ranks}");
    let topology = Topology::uniform(nodes as usize, gpus_per_node as usize);
    let (profile, source) = match &arguments.profile {
        Some(path) => (
            read(path, &topology).with_context(|| format!("cannot use {}", path.display()))?,
            "the given profile",
        ),
        None => (Profile::NOMINAL, "nominal figures that were not measured"),
    };

    let model = Model::new(&topology, &profile);
    let shape = format!(
        "{} of {}",
        counted(nodes as usize, "node"),
        counted(gpus_per_node as usize, "GPU")
    );
    let plan = Plan {
        ranks: topology.ranks(),
        title: format!("{shape}, predicted from {source}"),
        forecasts: Collective::SCHEDULED.map(|collective| Forecast::by_size(&model, collective)),
    };
    if let Some(path) = &arguments.svg {
        fs::write(path, chart::draw(&plan)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(table::print(&plan, &mut io::stdout().lock())?)
}

fn read(path: &Path, topology: &Topology) -> Result<Profile> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_PROFILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_PROFILE_BYTES, "it is too large for a profile");
    let profile = Profile::from_json(str::from_utf8(&bytes).context("it is not UTF-8 text")?)?;
    profile.covers(topology)?;
    Ok(profile)
}
