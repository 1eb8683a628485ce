//! Memory that spills, lies in stripes, and is swapped. The programs check every byte themselves.

mod frameworks;
mod mapped;
mod random_memory;
mod spill;
mod swap;
mod transparency;

use std::fs;
use std::path::{Path, PathBuf};

use warpshim_tests::{Machine, Outcome, Program, Run, Running};

pub const MIB: u64 = 1 << 20;
pub const OUT_OF_MEMORY: &str = "error 2";

fn program(source: &str) -> PathBuf {
    Program::new(format!("peer/{source}")).flags(["-O2", "-lcuda"]).build()
}

/// `peer/tenant.cu`, which does as it is told.
pub struct Tenant(pub Running);

impl Tenant {
    /// A job of its own, with these `WARPSHIM_` settings.
    pub fn start(machine: &Machine, job: &str, settings: &[(&str, &str)]) -> Self {
        Self::of(Self::job(machine, job, settings))
    }

    pub fn job(machine: &Machine, job: &str, settings: &[(&str, &str)]) -> Run {
        let run = machine.job(job, program("tenant.cu")).arg("obey");
        settings.iter().fold(run, |run, (name, value)| run.env(&format!("WARPSHIM_{name}"), value))
    }

    /// One whose `cached` allocations seem to come from PyTorch's allocator.
    pub fn with_cache(machine: &Machine, job: &str, settings: &[(&str, &str)]) -> Self {
        let library = Program::new("peer/caching_allocator.c")
            .flags(["-shared", "-fPIC"])
            .output("libc10_cuda.so");
        Self::of(Self::job(machine, job, settings).env("TEST_ALLOCATOR", library.build()))
    }

    /// Without the shim, so that it sees the GPUs as they are.
    pub fn observer(machine: &Machine) -> Self {
        Self::of(machine.run(program("tenant.cu")).arg("obey"))
    }

    pub fn of(run: Run) -> Self {
        Self(run.start())
    }

    pub fn ask(&mut self, line: &str) -> String {
        self.0.ask(line)
    }

    /// Each of the orders, which semicolons part, must succeed.
    #[track_caller]
    pub fn does(&mut self, orders: &str) -> &mut Self {
        for order in orders.split("; ") {
            assert_eq!(self.ask(order), "ok", "{order}");
        }
        self
    }

    #[track_caller]
    pub fn allocates(&mut self, name: &str, mebibytes: u64) -> &mut Self {
        self.does(&format!("plain {name} {}", mebibytes * MIB))
    }

    pub fn is_refused(&mut self, mebibytes: u64) -> bool {
        self.ask(&format!("plain refused {}", mebibytes * MIB)) == OUT_OF_MEMORY
    }

    /// The free and the total bytes that it is told of.
    pub fn room(&mut self) -> (u64, u64) {
        let answer = self.ask("room");
        let (free, total) = answer.split_once(' ').unwrap();
        (free.parse().unwrap(), total.parse().unwrap())
    }

    /// Whole MiB that are in use on each of the first GPUs. For an observer.
    pub fn used<const GPUS: usize>(&mut self) -> [u64; GPUS] {
        std::array::from_fn(|gpu| {
            let (free, total) = self.does(&format!("device {gpu}")).room();
            (total - free) / MIB
        })
    }

    /// It checks all that it still holds. The shim must have said nothing.
    #[track_caller]
    pub fn finish(self) -> Outcome {
        let outcome = self.0.succeeds();
        assert!(outcome.complaints().is_empty());
        outcome
    }
}

/// A tenant that sees, in a mount namespace of its own, `directory` as a control group with that limit.
pub fn in_control_group(mebibytes: u64, directory: &Path, run: impl FnOnce(&str) -> Run) -> Run {
    fs::create_dir(directory.join("memory")).unwrap();
    for limit in ["memory.max", "memory/memory.limit_in_bytes"] {
        fs::write(directory.join(limit), format!("{}\n", mebibytes * MIB)).unwrap();
    }
    let script = r#"mount --bind "$1" /sys/fs/cgroup && exec "$2" obey"#;
    run("unshare").args(["-Urm", "sh", "-c", script, "sh"]).arg(directory).arg(program("tenant.cu"))
}

pub fn machine(gpus: u32, mebibytes: u64, options: &[&str]) -> Machine {
    let (gpus, memory) = (gpus.to_string(), format!("{mebibytes}MiB"));
    Machine::new(&[&["--gpus", &gpus, "--memory", &memory], options].concat())
}

/// A counter of the report's `memory`, in MiB.
fn counted(outcome: &Outcome, name: &str) -> u64 {
    outcome.report().count(&format!("memory.{name}_bytes")) / MIB
}
