//! What a person sees while a command runs.

use std::io::Write;

use crate::model::Failure;

/// Says on stderr why a command stopped.
pub fn failure(failure: &Failure) {
    if let Failure::Usage(problem) | Failure::Broken(problem) = failure {
        let detail = problem.detail.as_deref().unwrap_or_default();
        let cure = problem.cure.as_deref().unwrap_or_default();
        let _ = writeln!(
            std::io::stderr(),
            "error: {}\n{detail}\n{cure}",
            problem.cause
        );
    }
}

/// Says on stderr what the user should know, outside any lane.
pub fn warning(text: &str) {
    let _ = writeln!(std::io::stderr(), "warning: {text}");
}

/// Writes a command's data to stdout, as it is.
pub fn data(text: &str) -> Result<(), Failure> {
    std::io::stdout()
        .write_all(text.as_bytes())
        .map_err(|error| {
            crate::model::Problem::new(format!("cannot write to stdout: {error}")).into()
        })
}
