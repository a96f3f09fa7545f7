//! One short file for each command, wiring the stages together.

mod args;
mod completions;
mod doctor;
mod folder;
mod hunt;
mod init;
mod lane;
mod pipeline;
mod plan;
mod planning;
mod report;
mod run;
mod script;

use clap::{Parser, Subcommand};

use crate::model::{Exit, Failure, Problem};
use crate::process;
use crate::report::console;
use crate::suite::ctest::shim;

/// Runs a CMake project's tests under sanitizers, the same way in CI and on a laptop
#[derive(Parser)]
#[command(name = "lanes", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    project: args::ProjectArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Check the toolchain, build, test, repeat and report
    Run(run::Args),
    /// Show what would run and why, and change nothing
    Plan(plan::Args),
    /// Prove that each lane can catch its bug on this machine
    Doctor(doctor::Args),
    /// Stress tests under changing thread schedules until one fails
    Hunt(hunt::Args),
    /// Merge the results of lanes and shards, and render them
    Report(report::Args),
    /// Write a short matrix and a CI workflow for this project
    Init(init::Args),
    /// Print the JSON Schema of the matrix, for editors
    Schema,
    /// Print a script that completes `lanes` in a shell
    Completions(completions::Args),
}

pub fn main() -> Exit {
    let words: Vec<_> = std::env::args_os().collect();
    if words.get(1).is_some_and(|word| word == shim::COMMAND) {
        shim::run(&words[2..]);
        return Exit::Usage;
    }
    let outcome = match process::supervise(dispatch(Cli::parse())) {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(signal)) => Err(Failure::Interrupted(signal)),
        Err(error) => Err(Problem::new(format!("cannot supervise processes: {error}")).into()),
    };
    outcome.unwrap_or_else(|failure| {
        console::failure(&failure);
        failure.exit()
    })
}

async fn dispatch(cli: Cli) -> Result<Exit, Failure> {
    let project = cli.project.locate()?;
    match cli.command {
        Command::Run(args) => run::run(&project, args).await,
        Command::Hunt(args) => hunt::run(&project, args).await,
        Command::Plan(args) => plan::run(&project, args).await,
        Command::Doctor(args) => doctor::run(&project, args).await,
        Command::Report(args) => report::run(&project, args).await,
        Command::Init(args) => init::run(&project, args).await,
        Command::Schema => console::data(&crate::matrix::schema()).map(|()| Exit::Clean),
        Command::Completions(args) => completions::run(args),
    }
}
