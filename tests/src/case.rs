//! The builds in `tests/programs/builds.json`, and the cases that each lists.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use serde::Deserialize;

use crate::expectation::Expectation;
use crate::machine::Machine;
use crate::program::{Program, programs};
use crate::report::Report;
use crate::run::Run;

/// A program made with `tests/programs/cases.h`, and its flags.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Build {
    pub name: String,
    source: String,
    #[serde(default)]
    flags: Vec<String>,
}

impl Build {
    pub fn all() -> Vec<Self> {
        let text = fs::read_to_string(programs().join("builds.json")).expect("read builds.json");
        serde_json::from_str(&text).expect("builds.json is a list of builds")
    }

    pub fn named(name: &str) -> Self {
        let found = Self::all().into_iter().find(|build| build.name == name);
        found.unwrap_or_else(|| panic!("builds.json has no {name}"))
    }

    /// Its cases, or those whose name contains `TEST_CASE`.
    pub fn cases(&self) -> Vec<Case> {
        Case::chosen_of(&self.compile())
    }

    pub fn case(&self, name: &str) -> Case {
        let found = Case::all_of(&self.compile()).into_iter().find(|case| case.name == name);
        found.unwrap_or_else(|| panic!("{} has no case {name}", self.name))
    }

    fn compile(&self) -> PathBuf {
        Program::new(&self.source).flags(&self.flags).output(&self.name).build()
    }
}

/// One line of a program's `--list`, as `tests/programs/expectation.h` prints it.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    #[serde(skip)]
    program: PathBuf,
    #[serde(rename = "case")]
    pub name: String,
    /// The mode in which the report must be as expected.
    pub master: String,
    gpus: u32,
    launch_cost: Option<String>,
    env: BTreeMap<String, String>,
    #[serde(flatten)]
    expectation: Expectation,
}

impl Case {
    /// The cases of a compiled program, or those whose name contains `TEST_CASE`.
    pub fn chosen_of(program: &Path) -> Vec<Self> {
        let filter = env::var("TEST_CASE").unwrap_or_default();
        let mut cases = Self::all_of(program);
        cases.retain(|case| case.name.contains(&filter));
        assert!(!cases.is_empty(), "{program:?} has no case whose name contains {filter:?}");
        cases
    }

    fn all_of(program: &Path) -> Vec<Self> {
        let list = Run::new(program).arg("--list").succeeds();
        let parse = |line| Self {
            program: program.into(),
            ..serde_json::from_str(line).expect("each line describes a case")
        };
        list.stdout.lines().map(parse).collect()
    }

    /// The case under the shim with the master in this mode, or without the shim.
    pub fn run(&self, master: Option<&str>) -> Run {
        let run = Run::new(&self.program).arg(&self.name).gpus(self.gpus);
        let run = self.launch_cost.as_deref().into_iter().fold(run, Run::launch_cost);
        let run = master.into_iter().fold(run, Run::master);
        self.env.iter().fold(run, |run, (name, value)| run.env(name, value))
    }

    /// The case as a job on that machine, beside whatever else runs there.
    pub fn on(&self, machine: &Machine) -> Run {
        let run = machine.job(&self.name, &self.program).arg(&self.name);
        self.env.iter().fold(run, |run, (name, value)| run.env(name, value))
    }

    /// A line for each way in which `report` is not as expected.
    pub fn unmet(&self, report: &Report) -> Vec<String> {
        self.expectation.unmet(report)
    }
}
