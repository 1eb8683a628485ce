//! NVIDIA's samples, unmodified, pass their own checks without the shim and with it.

use std::path::Path;

use warpshim_tests::{Outcome, Run, Schedule, samples};

const DEFAULT_NARROW_THREADS: &str = "4096";

/// A line of `scripts/samples list`.
struct Sample<'a> {
    name: &'a str,
    narrow_threads: &'a str,
    gpus: u32,
    arguments: Vec<&'a str>,
}

impl<'a> Sample<'a> {
    fn parse(line: &'a str) -> Self {
        let mut words = line.split(' ');
        let mut next = || words.next().expect("a sample has a name, a limit and a number of GPUs");
        let (name, narrow_threads, gpus) = (next(), next(), next().parse().unwrap());
        Self { name, narrow_threads, gpus, arguments: words.collect() }
    }

    fn is_narrow(&self) -> bool {
        self.narrow_threads == DEFAULT_NARROW_THREADS
    }

    /// Runs it without the shim, then with every eligible launch as a task.
    fn passes(&self, schedule: Schedule) -> Outcome {
        let program = Path::new(samples(&["build", self.name]).trim_end()).join(self.name);
        // Some write their results to the working directory.
        let scratch = tempfile::tempdir().unwrap();
        let run = Run::new(program).args(&self.arguments).gpus(self.gpus).directory(scratch.path());
        run.succeeds();
        let run = run.schedule(schedule).master("always");
        run.env("WARPSHIM_NARROW_THREADS", self.narrow_threads).succeeds()
    }
}

#[test]
fn all_pass_the_narrow_ones_are_resident_and_most_run_tasks() {
    let list = samples(&["list"]);
    let samples: Vec<_> = list.lines().map(Sample::parse).collect();
    assert_eq!(
        (samples.len(), samples.iter().filter(|sample| sample.is_narrow()).count()),
        (21, 7)
    );

    let mut without_tasks = Vec::new();
    for sample in &samples {
        let outcome = sample.passes(Schedule::default());
        let report = outcome.report();
        println!(
            "{}: {} tasks, native {}",
            sample.name,
            report.resident(),
            report.0["native_reasons"]
        );
        if sample.is_narrow() {
            assert!(report.resident() > 0, "{} ran no task", sample.name);
            assert_eq!(report.native(), report.native_for("compiling"), "{}", sample.name);
        } else if report.resident() == 0 {
            without_tasks.push(sample.name);
        }
    }
    assert!(samples.len() - without_tasks.len() >= 18, "these ran no task: {without_tasks:?}");
}
