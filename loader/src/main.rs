//! The `warpshim` command.

mod compare;
mod containers;
mod doctor;
mod explain;
mod install;
mod library;
mod monitor;
mod plan;
mod poll;
mod run;
mod signals;
mod terminal;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand, ValueHint};
use clap_complete::Shell;

use terminal::conclude;

#[derive(Parser)]
#[command(version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program with the library preloaded
    Run(run::RunCommand),
    /// Time a program with and without the library, and check that its output is the same
    Compare(compare::CompareArguments),
    /// Say which of a program's kernels can go resident, and why the others cannot
    Explain(explain::ExplainArguments),
    /// Watch the jobs on each GPU: share against entitlement, waiting and memory
    Top(monitor::top::TopArguments),
    /// Print the jobs on each GPU, and the processes outside warpshim
    Status(monitor::status::StatusArguments),
    /// Print what each user's jobs have used, also those that have ended
    Usage(monitor::usage::UsageArguments),
    /// Change a running job's weight, priority or limits
    Set(monitor::set::SetArguments),
    /// Take a job off its GPUs, with its memory on the host, until it is resumed
    Suspend(monitor::suspend::SuspendArguments),
    /// Bring a suspended job back, on its GPU or on another
    Resume(monitor::suspend::ResumeArguments),
    /// Print or serve Prometheus metrics
    Metrics(monitor::metrics::MetricsArguments),
    /// Make the directory through which several users share the GPUs
    Init(monitor::init::InitArguments),
    /// Print a Container Device Interface spec that puts a whole container under the library
    Cdi(monitor::DirectoryOption),
    /// Put the Kubernetes containers that ask for warpshim/shim under the library. The Helm chart runs it
    DevicePlugin(containers::device_plugin::PluginArguments),
    /// Say which algorithm and radix suit each size of Allgather and Allreduce. Needs no GPU
    Plan(plan::PlanArguments),
    /// Check this machine, run a small workload with and without the master, and say what to mend
    Doctor(doctor::DoctorArguments),
    /// Print the library's path, for LD_PRELOAD
    Path,
    /// Copy the command and the library into a directory, without disturbing running jobs
    Install {
        #[arg(value_name = "DIR", value_hint = ValueHint::DirPath)]
        directory: PathBuf,
    },
    /// Print a shell's completions for this command
    Completions {
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

fn main() -> ExitCode {
    match Arguments::parse().command {
        Command::Run(arguments) => run::run(arguments),
        Command::Compare(arguments) => compare::compare(arguments),
        Command::Explain(arguments) => explain::explain(&arguments),
        Command::Top(arguments) => conclude(monitor::top::top(&arguments)),
        Command::Status(arguments) => conclude(monitor::status::status(&arguments)),
        Command::Usage(arguments) => conclude(monitor::usage::usage(&arguments)),
        Command::Set(arguments) => monitor::set::set(&arguments),
        Command::Suspend(arguments) => conclude(monitor::suspend::suspend(&arguments)),
        Command::Resume(arguments) => conclude(monitor::suspend::resume(&arguments)),
        Command::Metrics(arguments) => conclude(monitor::metrics::metrics(&arguments)),
        Command::Init(arguments) => conclude(monitor::init::init(&arguments)),
        Command::Cdi(place) => conclude(containers::cdi::print_spec(&place)),
        Command::DevicePlugin(arguments) => conclude(containers::device_plugin::serve(arguments)),
        Command::Plan(arguments) => conclude(plan::plan(&arguments)),
        Command::Doctor(arguments) => doctor::doctor(&arguments),
        Command::Path => conclude(install::print_path()),
        Command::Install { directory } => conclude(install::install(&directory)),
        Command::Completions { shell } => {
            conclude(install::print_completions(shell, Arguments::command()))
        }
    }
}
