//! The `warpshim` command.

mod explain;
mod run;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program with the library preloaded
    Run(run::Arguments),
    /// Say which of a program's kernels can go resident, and why the others cannot
    Explain(explain::Arguments),
}

fn main() -> ExitCode {
    match Arguments::parse().command {
        Command::Run(arguments) => run::run(arguments),
        Command::Explain(arguments) => explain::explain(&arguments),
    }
}
