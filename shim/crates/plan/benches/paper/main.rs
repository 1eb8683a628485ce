//! The experiment of Liu et al. (MASCOTS 2025), on simulated machines shaped like Polaris and Delta:
//! what the best radix gains over the fixed algorithms, and how much of that the planner's choice gets.
//!
//! Every time that counts comes from [`machine`], never from the planner's model. The best is found
//! by running more radices there than the planner considers. A number is the seed,
//! `--cells` also prints each size, and `--familiar` takes the figures that the model was developed on.

mod machine;

use machine::{GPUS_PER_NODE, Invented, Machine, measured};
use warpshim_plan::{
    Algorithm, Calibration, Collective, Forecast, Method, Model, Profile, Schedule, Topology,
};

const MACHINES: [(&str, usize); 2] = [("Polaris", 2), ("Delta", 1)];
const RANKS: [usize; 9] = [8, 12, 16, 32, 40, 64, 96, 128, 256];
/// How often each machine is calibrated, with fresh noise. The choices of all count alike.
const CALIBRATIONS: usize = 5;
const TARGET: f64 = 0.98;

/// One size on one machine. Times are the machine's, in microseconds.
struct Cell {
    machine: &'static str,
    collective: Collective,
    times: Vec<(Method, f64)>,
    forecasts: Vec<Forecast>,
}

/// The machine's times for a baseline, for the best method, and for one that was picked.
#[derive(Clone, Copy)]
struct Contest {
    fixed: f64,
    best: f64,
    picked: f64,
}

impl Cell {
    fn least(&self, eligible: impl Fn(Method) -> bool) -> f64 {
        self.times
            .iter()
            .filter(|(method, _)| eligible(*method))
            .map(|&(_, time)| time)
            .fold(f64::INFINITY, f64::min)
    }

    /// Any method, against the best of the fixed ones at this size.
    fn overall(&self, picked: Method) -> Contest {
        Contest {
            fixed: self.least(Method::is_fixed),
            best: self.least(|_| true),
            picked: self.least(|it| it == picked),
        }
    }

    /// As in the paper: an algorithm's radices against its own fixed form.
    fn within(&self, algorithm: Algorithm, forecast: &Forecast) -> Option<Contest> {
        if algorithm == Algorithm::Ring || !self.collective.algorithms().contains(&algorithm) {
            return None;
        }
        let fixed = Method::new(
            if algorithm == Algorithm::KRing { Algorithm::Ring } else { algorithm },
            Some(2),
        );
        let in_family = |method: Method| method == fixed || method.algorithm == algorithm;
        let picked = forecast.best_of(in_family)?.method;
        Some(Contest {
            fixed: self.least(|it| it == fixed),
            best: self.least(in_family),
            picked: self.least(|it| it == picked),
        })
    }
}

fn calibrate(machine: &Machine, topology: &Topology, random: &mut fastrand::Rng) -> Profile {
    let calibration = Calibration::new(topology);
    let times =
        calibration.probes().iter().map(|probe| machine.run_rounds(|rank| probe.rounds(rank)));
    calibration.fit(&times.map(|time| measured(time, random) / 1e6).collect::<Vec<_>>())
}

/// Every radix to 16, larger ones up to all ranks at once, and whatever the planner considers.
fn methods(forecast: &Forecast, ranks: usize) -> Vec<Method> {
    let radices =
        || (2..=16).chain([24, 32, 48, 64, 128, ranks]).filter(move |&radix| radix <= ranks);
    let of = |&algorithm| radices().map(move |radix| Method::new(algorithm, Some(radix)));
    let mut methods: Vec<_> = forecast.collective.algorithms().iter().flat_map(of).collect();
    methods.extend(forecast.predictions.iter().map(|prediction| prediction.method));
    methods.sort_by_key(|method| (method.algorithm, method.radix));
    methods.dedup();
    methods
}

fn cells_of(
    name: &'static str,
    machine: &Machine,
    random: &mut fastrand::Rng,
    verbose: bool,
) -> Vec<Cell> {
    let topology = Topology::uniform(machine.ranks / GPUS_PER_NODE, GPUS_PER_NODE);
    let profiles = [(); CALIBRATIONS].map(|()| calibrate(machine, &topology, random));
    let models = profiles.map(|profile| Model::new(&topology, &profile));
    let cell = |(collective, power): (Collective, u32)| {
        let bytes = (1 << power) / collective.output_bytes(1, machine.ranks);
        let forecasts: Vec<_> =
            models.iter().map(|model| Forecast::new(model, collective, bytes)).collect();
        let run = |method| {
            Some((method, machine.run(&Schedule::new(&topology, collective, method, bytes)?)))
        };
        let times = methods(&forecasts[0], machine.ranks).into_iter().filter_map(run).collect();
        let cell = Cell { machine: name, collective, times, forecasts };
        if verbose {
            let chosen = cell.forecasts[0].best();
            let Contest { fixed, best, picked } = cell.overall(chosen.method);
            let (winner, _) =
                cell.times.iter().find(|&&(_, time)| time == best).expect("one is the best");
            println!(
                "{name} {:>3} ranks {collective} 2^{power}: fixed {fixed:.0} µs, best {winner} {best:.0}, chosen {} {picked:.0} (predicted {:.0})",
                machine.ranks, chosen.method, chosen.microseconds
            );
        }
        cell
    };
    Collective::SCHEDULED
        .into_iter()
        .flat_map(|collective| (10..=30).map(move |power| (collective, power)))
        .map(cell)
        .collect()
}

/// Gains are geometric means of the speed-up, less one. Returns the share captured.
fn print_row(label: &str, contests: impl Iterator<Item = Contest>) -> f64 {
    let contests: Vec<_> = contests.collect();
    let gain = |time: fn(&Contest) -> f64| {
        (contests.iter().map(|it| (it.fixed / time(it)).ln()).sum::<f64>() / contests.len() as f64)
            .exp_m1()
    };
    let (possible, captured) = (gain(|it| it.best), gain(|it| it.picked));
    let worst = contests.iter().map(|it| it.picked / it.best - 1.0).fold(0.0, f64::max);
    let [possible_in_100, captured_in_100, share, worst] =
        [possible, captured, captured / possible, worst].map(|it| 100.0 * it);
    println!(
        "{label:<26} {possible_in_100:>9.1}% {captured_in_100:>9.1}% {share:>9.1}% {worst:>11.1}%"
    );
    captured / possible
}

fn print_table(title: &str, cells: &[Cell], contests: impl Fn(&Cell, &Forecast) -> Vec<Contest>) {
    println!(
        "\n{title}\n{:<26} {:>10} {:>10} {:>10} {:>12}",
        "", "best gain", "chosen", "captured", "worst choice"
    );
    let of = |cell: &Cell| {
        cell.forecasts.iter().flat_map(|forecast| contests(cell, forecast)).collect::<Vec<_>>()
    };
    for ((name, _), collective) in
        MACHINES.into_iter().flat_map(|machine| Collective::SCHEDULED.map(|it| (machine, it)))
    {
        let cells =
            cells.iter().filter(|cell| cell.machine == name && cell.collective == collective);
        print_row(&format!("{name} {collective}"), cells.flat_map(of));
    }
    let share = print_row("All", cells.iter().flat_map(of));
    println!(
        "Target {:.0}% captured: {}",
        100.0 * TARGET,
        if share >= TARGET { "met" } else { "MISSED" }
    );
}

fn main() {
    let [verbose, familiar] =
        ["--cells", "--familiar"].map(|flag| std::env::args().any(|argument| argument == flag));
    let seed = std::env::args().find_map(|argument| argument.parse().ok());
    println!(
        "SIMULATED, on no GPU: {RANKS:?} ranks, outputs of 1 KiB to 1 GiB, {CALIBRATIONS} calibrations of each machine."
    );
    let mut random = fastrand::Rng::with_seed(seed.unwrap_or(1));
    let mut cells = Vec::new();
    for ((name, nics), ranks) in
        MACHINES.into_iter().flat_map(|machine| RANKS.map(|ranks| (machine, ranks)))
    {
        let figures = if familiar { Invented::FAMILIAR } else { Invented::drawn(&mut random) };
        let machine = Machine::new(ranks, nics, figures, &mut random);
        cells.extend(cells_of(name, &machine, &mut random, verbose));
    }
    let each_algorithm = |cell: &Cell, forecast: &Forecast| {
        Algorithm::ALL.iter().filter_map(|&algorithm| cell.within(algorithm, forecast)).collect()
    };
    print_table("Each algorithm's radices, against its fixed form", &cells, each_algorithm);
    let choices = || {
        cells.iter().flat_map(|cell| cell.forecasts.iter().map(move |forecast| (cell, forecast)))
    };
    for &algorithm in
        Algorithm::ALL.iter().filter(|it| ![Algorithm::Ring, Algorithm::Direct].contains(it))
    {
        print_row(
            &format!("Of which {}", algorithm.name()),
            choices().filter_map(|(cell, it)| cell.within(algorithm, it)),
        );
    }

    print_table("Any method, against the best fixed one at each size", &cells, |cell, it| {
        vec![cell.overall(it.best().method)]
    });
    // What simpler rules would get, to show that the measure tells good choices from bad.
    let always = Method::new(Algorithm::Hierarchical, Some(4));
    print_row(&format!("Always {always}"), cells.iter().map(|cell| cell.overall(always)));
    let at_radix_4 =
        |cell: &Cell| Contest { picked: cell.least(|it| it.radix == 4), ..cell.overall(always) };
    print_row("The best with radix 4", cells.iter().map(at_radix_4));
}
