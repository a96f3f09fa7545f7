//! Turns the command's result into an exit code.

use std::process::ExitCode;

use lanes::model::Exit;

fn main() -> ExitCode {
    // Only a bug panics. It must not pass for a finding in the user's code.
    let _ = color_eyre::install();
    let exit = std::panic::catch_unwind(lanes::commands::main).unwrap_or(Exit::Broken);
    ExitCode::from(exit.code())
}
