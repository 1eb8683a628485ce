//! Runs the workload on each GPU, without the library and on the master, and compares the two.

use std::env;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Output};

use anyhow::{Context, Result, bail};
use serde_json::Value;
use warpshim_common::settings::bad_setting;
use warpshim_common::{LEAST_GAIN, NativeReason};

use super::findings::Findings;
use super::hardware::UsableGpu;
use super::workload::{LAUNCHES, TIME_LIMIT_SECONDS};
use crate::run::preload;

/// What a run of the workload printed.
struct WorkloadRun {
    microseconds: f64,
    /// Null without the library.
    report: Value,
    warnings: Vec<String>,
}

pub fn check(findings: &mut Findings, library: Option<&Path>, gpus: &[UsableGpu]) -> Result<()> {
    findings.section("Workload")?;
    let Some(library) = library.filter(|_| !gpus.is_empty()) else {
        return findings.note("not run: it needs the library and a GPU");
    };
    findings.note(format_args!("{LAUNCHES} dependent narrow launches, checked against the CPU"))?;
    findings.progress.inc_length(2 * gpus.len() as u64);
    gpus.iter().try_for_each(|gpu| check_on(findings, library, gpu.ordinal))
}

fn check_on(findings: &mut Findings, library: &Path, gpu: i32) -> Result<()> {
    let progress = findings.progress.clone();
    let attempt = |library, how| {
        progress.inc(1);
        progress.set_message(format!("The workload on GPU {gpu}, {how}"));
        run(library, gpu).with_context(|| format!("GPU {gpu}: it fails {how}"))
    };
    let native = match attempt(None, "without warpshim") {
        Ok(native) => native,
        Err(cause) => {
            let remedy = "See in nvidia-smi that the GPU is healthy and has memory free.";
            return findings.problem(format_args!("{cause:#}"), remedy);
        }
    };
    match attempt(Some(library), "on the master") {
        Ok(shimmed) => compare(findings, gpu, &native, &shimmed),
        Err(cause) => findings.problem(
            format_args!("{cause:#}"),
            "Set WARPSHIM_MASTER=off on this machine, and report this output as a bug.",
        ),
    }
}

fn compare(
    findings: &mut Findings,
    gpu: i32,
    native: &WorkloadRun,
    shimmed: &WorkloadRun,
) -> Result<()> {
    let resident = shimmed.report["launches"]["resident"].as_u64().unwrap_or(0);
    let (before, after) = (native.microseconds, shimmed.microseconds);
    if resident * 2 > LAUNCHES.into() {
        findings.fine(format_args!(
            "GPU {gpu}: right both ways, {resident} resident; \
             a launch takes {before:.1} us without the master and {after:.1} us with it"
        ))?;
        findings.forecast(match before / after {
            gain if gain > 1.0 / (1.0 - LEAST_GAIN) => format!(
                "On GPU {gpu}, `auto` will run a loop like the workload on the master: {gain:.1} times as fast."
            ),
            gain => format!(
                "On GPU {gpu}, `auto` will leave a loop like the workload to the driver: \
                 the master took {:.1} times as long.",
                1.0 / gain
            ),
        });
    } else {
        let count = |why: &&NativeReason| shimmed.report["native_reasons"][why.name()].as_u64();
        let why = *NativeReason::ALL.iter().max_by_key(count).context("there are no reasons")?;
        findings.warning(
            format_args!("GPU {gpu}: right, but only {resident} resident: {}", why.meaning()),
            remedy_for(why),
        )?;
    }
    shimmed.warnings.iter().try_for_each(|line| findings.note(line))
}

fn remedy_for(reason: NativeReason) -> &'static str {
    match reason {
        NativeReason::MasterOff => "Clear the clashes above, and run under no debugger or strace.",
        NativeReason::Unsupported => "See the warnings above, or run with WARPSHIM_LOG=info.",
        NativeReason::Unreadable => "Allow process_vm_readv in the container's seccomp profile.",
        NativeReason::CompileFailed | NativeReason::Compiling => {
            "See that the driver's libnvidia-ptxjitcompiler.so.1 is there."
        }
        _ => "Run again with WARPSHIM_LOG=debug, and report that output as a bug.",
    }
}

fn run(library: Option<&Path>, gpu: i32) -> Result<WorkloadRun> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["doctor", "--workload", &gpu.to_string()]);
    // The other settings could keep the master off, or write over a job's report.
    let kept = ["WARPSHIM_CACHE", "WARPSHIM_DIR", "WARPSHIM_LOG"];
    let is_kept = |name: &str| kept.contains(&name) && bad_setting().is_none();
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("WARPSHIM_") && !is_kept(name)) {
            command.env_remove(name);
        }
    }
    // A scheduler's variables would otherwise apply, and a bad one would be blamed on the master.
    command.envs([("WARPSHIM_MEMORY_LIMIT", "none"), ("WARPSHIM_COMPUTE_LIMIT", "none")]);
    match library {
        None => preload::keep_out(&mut command),
        Some(library) => command.env("LD_PRELOAD", preload::with_first(library)).envs([
            ("WARPSHIM_MASTER", "always"),
            ("WARPSHIM_REPORT", "/dev/stdout"),
            ("WARPSHIM_JOB", "warpshim-doctor"),
        ]),
    };
    read(&command.output()?)
}

fn read(Output { status, stdout, stderr }: &Output) -> Result<WorkloadRun> {
    let warnings: Vec<_> = String::from_utf8_lossy(stderr).lines().map(String::from).collect();
    match (status.signal(), warnings.last()) {
        _ if status.success() => {}
        (Some(libc::SIGALRM), _) => bail!("it has not ended after {TIME_LIMIT_SECONDS} s"),
        (None, Some(last)) => bail!("{}", last.trim_start_matches("warpshim: ")),
        _ => bail!("{status}"),
    }
    let mut values = serde_json::Deserializer::from_slice(stdout).into_iter::<Value>().flatten();
    let microseconds = values.next().and_then(|it| it.as_f64()).context("it printed no time")?;
    Ok(WorkloadRun { microseconds, report: values.next().unwrap_or_default(), warnings })
}
