//! The simulated machines that judge the planner. They share only the rounds with it.
//!
//! They are deliberately not LogGP machines. A GPU is wired to one NIC and to each neighbour by a
//! link of its own; links differ in speed; small messages use a quicker, narrower protocol and do
//! not wait to arrive; a GPU serves only so many peers at once; distant nodes are slower to reach;
//! and every measurement has noise. The planner sees none of this but through its probes' times.
//!
//! From publications come the shapes (four A100s on NVLink, with two or one 200 Gb/s NICs) and the
//! in-node figures: L 14.7 µs, o 4.3 µs, g 13 µs and 82 GB/s. The other figures are invented.

use warpshim_plan::{Round, Schedule, Step};

pub const GPUS_PER_NODE: usize = 4;
const NODES_PER_CABINET: usize = 16;

// Times are in microseconds, and rates in bytes a microsecond.
const GROUP_LAUNCH: f64 = 4.3;
const NVLINK_LATENCY: f64 = 14.7;
const NVLINK_RATE: f64 = 82e3;
/// Between a GPU's waves of messages, and between messages to one peer.
const GAP: f64 = 13.0;
const NIC_RATE: f64 = 23e3;
const MEMORY_RATE: f64 = 1300e3;

/// The figures that no publication gave.
#[derive(Clone, Copy)]
pub struct Invented {
    step_launch: f64,
    posting: f64,
    network_latency: f64,
    between_cabinets: f64,
    nic_message: f64,
    /// Of all a cabinet's NICs together, the share that its uplinks carry.
    taper: f64,
    /// Up to this size a message takes this share of the latency, but twice its bytes.
    eager_bytes: usize,
    eager_latency: f64,
    /// How many peers a GPU serves in one wave.
    channels: usize,
}

impl Invented {
    /// The model was improved while looking at its misses on these.
    pub const FAMILIAR: Self = Self {
        step_launch: 2.5,
        posting: 0.35,
        network_latency: 24.0,
        between_cabinets: 3.0,
        nic_message: 0.8,
        taper: 0.75,
        eager_bytes: 16 << 10,
        eager_latency: 0.6,
        channels: 16,
    };

    /// Each from half to twice the familiar one.
    pub fn drawn(random: &mut fastrand::Rng) -> Self {
        let (it, mut vary) =
            (Self::FAMILIAR, |figure: f64| figure * (2.0 * random.f64() - 1.0).exp2());
        Self {
            step_launch: vary(it.step_launch),
            posting: vary(it.posting),
            network_latency: vary(it.network_latency),
            between_cabinets: vary(it.between_cabinets),
            nic_message: vary(it.nic_message),
            taper: vary(it.taper),
            eager_bytes: vary(it.eager_bytes as f64) as usize,
            eager_latency: vary(it.eager_latency).min(1.0),
            channels: vary(it.channels as f64) as usize,
        }
    }
}

pub struct Machine {
    pub ranks: usize,
    nics_per_node: usize,
    figures: Invented,
    /// Of each GPU's links, and of each NIC, against the nominal.
    gpu_speeds: Vec<f64>,
    nic_speeds: Vec<f64>,
}

/// For how long one round's messages hold each resource. The pairs are for leaving and entering.
struct Loads {
    nvlinks: Vec<f64>,
    nics: Vec<[f64; 2]>,
    uplinks: Vec<[f64; 2]>,
}

impl Machine {
    pub fn new(
        ranks: usize,
        nics_per_node: usize,
        figures: Invented,
        random: &mut fastrand::Rng,
    ) -> Self {
        let mut speeds = |count| (0..count).map(|_| 0.95 + 0.1 * random.f64()).collect();
        Self {
            ranks,
            nics_per_node,
            figures,
            gpu_speeds: speeds(ranks),
            nic_speeds: speeds(ranks / GPUS_PER_NODE * nics_per_node),
        }
    }

    pub fn run(&self, schedule: &Schedule) -> f64 {
        schedule
            .pieces()
            .map(|(piece, count)| count as f64 * self.run_rounds(|rank| piece.rounds(rank, false)))
            .sum()
    }

    pub fn run_rounds<Rounds: IntoIterator<Item = Round>>(
        &self,
        rounds_of: impl Fn(usize) -> Rounds,
    ) -> f64 {
        let mut remaining: Vec<_> =
            (0..self.ranks).map(|rank| rounds_of(rank).into_iter()).collect();
        let mut clocks = vec![0.0; self.ranks];
        while let Some(rounds) =
            remaining.iter_mut().map(Iterator::next).collect::<Option<Vec<_>>>()
        {
            for (clock, round) in clocks.iter_mut().zip(&rounds) {
                let transfers = round.sends.len() + round.receives.len();
                *clock += if transfers > 0 {
                    GROUP_LAUNCH + transfers as f64 * self.figures.posting
                } else {
                    0.0
                };
            }
            clocks = self.exchange(&rounds, &clocks);
            for (clock, round) in clocks.iter_mut().zip(&rounds) {
                *clock += round.steps.iter().map(|step| self.time_of(step)).sum::<f64>();
            }
        }
        clocks.into_iter().fold(0.0, f64::max)
    }

    /// Calls `use_it` on each resource between two ranks, with the time that a message holds it.
    fn route(
        &self,
        loads: &mut Loads,
        from: usize,
        to: usize,
        bytes: usize,
        mut use_it: impl FnMut(&mut f64, f64),
    ) {
        let bytes = if bytes <= self.figures.eager_bytes { 2 * bytes } else { bytes } as f64;
        if node(from) == node(to) {
            let rate = NVLINK_RATE * self.gpu_speeds[from].min(self.gpu_speeds[to]);
            return use_it(
                &mut loads.nvlinks[from * GPUS_PER_NODE + to % GPUS_PER_NODE],
                bytes / rate,
            );
        }
        for (way, rank) in [from, to].into_iter().enumerate() {
            let nic = rank * self.nics_per_node / GPUS_PER_NODE;
            use_it(
                &mut loads.nics[nic][way],
                self.figures.nic_message + bytes / (NIC_RATE * self.nic_speeds[nic]),
            );
            if cabinet(from) != cabinet(to) {
                let rate =
                    self.figures.taper * NIC_RATE * (NODES_PER_CABINET * self.nics_per_node) as f64;
                use_it(&mut loads.uplinks[cabinet(rank)][way], bytes / rate);
            }
        }
    }

    /// Messages share each resource fairly, and so pass when the busiest on their way has drained.
    fn exchange(&self, rounds: &[Round], posted: &[f64]) -> Vec<f64> {
        let mut loads = Loads {
            nvlinks: vec![0.0; self.ranks * GPUS_PER_NODE],
            nics: vec![[0.0; 2]; self.nic_speeds.len()],
            uplinks: vec![[0.0; 2]; cabinet(self.ranks) + 1],
        };
        for (from, round) in rounds.iter().enumerate() {
            for send in &round.sends {
                self.route(&mut loads, from, send.peer, send.span.bytes, |load, time| {
                    *load += time
                });
            }
        }
        let mut ends = posted.to_vec();
        for (from, round) in rounds.iter().enumerate() {
            for (turn, send) in round.sends.iter().enumerate() {
                let (to, eager) = (send.peer, send.span.bytes <= self.figures.eager_bytes);
                let mut draining = 0f64;
                self.route(&mut loads, from, to, send.span.bytes, |load, _| {
                    draining = draining.max(*load)
                });
                let repeats = round.sends[..turn]
                    .iter()
                    .rev()
                    .take_while(|earlier| earlier.peer == to)
                    .count();
                let start = if eager { posted[from] } else { posted[from].max(posted[to]) };
                let passed =
                    start + draining.max(GAP * (turn / self.figures.channels + repeats) as f64);
                let arrived = passed
                    + self.latency(from, to) * if eager { self.figures.eager_latency } else { 1.0 };
                ends[from] = ends[from].max(if eager { passed } else { arrived });
                ends[to] = ends[to].max(arrived);
            }
        }
        ends
    }

    fn latency(&self, from: usize, to: usize) -> f64 {
        match (node(from) == node(to), cabinet(from) == cabinet(to)) {
            (true, _) => NVLINK_LATENCY,
            (false, true) => self.figures.network_latency,
            (false, false) => self.figures.network_latency + self.figures.between_cabinets,
        }
    }

    /// Kernels reach 80% of a copy's traffic.
    fn time_of(&self, step: &Step) -> f64 {
        let traffic = match step {
            Step::Copy { to, .. } => 2.0 * to.bytes as f64,
            Step::Reduce(reduction) => ((reduction.ways + 1) * reduction.to.bytes) as f64 / 0.8,
            Step::Permute(_) => 2.0 * step.bytes_read() as f64 / 0.8,
        };
        self.figures.step_launch + traffic / MEMORY_RATE
    }
}

/// What a calibration would read: the least of three runs, each up to 3% fast or 10% slow.
pub fn measured(time: f64, random: &mut fastrand::Rng) -> f64 {
    (0..3).map(|_| time * (0.97 + 0.13 * random.f64())).fold(f64::INFINITY, f64::min)
}

fn node(rank: usize) -> usize {
    rank / GPUS_PER_NODE
}

fn cabinet(rank: usize) -> usize {
    node(rank) / NODES_PER_CABINET
}
