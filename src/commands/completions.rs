//! `lanes completions`.

use clap::CommandFactory;

use crate::model::{Exit, Failure};
use crate::report::console;

#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> Result<Exit, Failure> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::Cli::command(), "lanes", &mut script);
    console::data(&String::from_utf8_lossy(&script))?;
    Ok(Exit::Clean)
}
