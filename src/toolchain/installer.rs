//! Runs a package manager, and tries again after a failure that may pass.

use std::time::Duration;

use crate::model::{Emit, Event, Failure, Problem};
use crate::process::{self, Spec};

/// Seconds to wait before each further attempt.
const PAUSES: [u64; 5] = [1, 2, 4, 8, 16];
const LIMIT: Duration = Duration::from_secs(60 * 60);

/// What apt, dnf and micromamba say about a lock or the network, in lower case.
const PASSING: [&str; 16] = [
    "could not get lock",
    "failed to obtain the transaction lock",
    "can't create transaction lock",
    "could not set lock",
    "failed to fetch",
    "temporary failure",
    "could not resolve",
    "couldn't resolve",
    "connection reset",
    "timeout was reached",
    "curl error",
    "failed to download",
    "error downloading packages",
    "download error",
    "transfer finalized, status: 5",
    "not loaded",
];

const UNKNOWN: [&str; 7] = [
    "unable to locate package",
    "has no installation candidate",
    "' was not found",
    "no match for argument",
    "unable to find a match",
    "does not exist (perhaps",
    "nothing provides",
];

fn says(output: &str, phrases: &[&str]) -> bool {
    let output = output.to_lowercase();
    phrases.iter().any(|phrase| output.contains(phrase))
}

pub fn may_pass(output: &str) -> bool {
    says(output, &PASSING)
}

/// With its index out of reach, a package manager knows no package at all.
pub fn is_unknown_package(output: &str) -> bool {
    says(output, &UNKNOWN) && !may_pass(output)
}

/// The last lines of a tool's output, where its errors are.
pub fn tail(output: &str) -> String {
    let lines: Vec<_> = output.lines().filter(|it| !it.trim().is_empty()).collect();
    lines[lines.len().saturating_sub(12)..].join("\n")
}

pub struct Attempt {
    pub succeeded: bool,
    pub output: String,
}

pub async fn attempt(spec: &Spec) -> Result<Attempt, Failure> {
    let mut output = Vec::new();
    let english = spec.clone().env("LC_ALL", "C");
    let ending = process::run(&english, Some(LIMIT), |bytes| output.extend(bytes)).await;
    let ending = ending.map_err(|error| Problem::io("run", &spec.program, error))?;
    if let Some(signal) = process::interrupted() {
        return Err(Failure::Interrupted(signal));
    }
    Ok(Attempt {
        succeeded: ending.is_success(),
        output: String::from_utf8_lossy(&output).into_owned(),
    })
}

/// Repeats `attempt`, which runs `spec` and is told why the one before it failed.
pub async fn persist(
    spec: &Spec,
    emit: Emit<'_>,
    attempt: impl AsyncFn(String) -> Result<Attempt, Failure>,
) -> Result<(), Failure> {
    let command = spec.command_line();
    emit(Event::Note(&format!("running {command}")));
    let mut pauses = PAUSES.iter();
    let mut output = String::new();
    loop {
        let last = attempt(output).await?;
        if last.succeeded {
            return Ok(());
        }
        output = last.output;
        let Some(&seconds) = pauses.next().filter(|_| may_pass(&output)) else {
            break;
        };
        let reason = output
            .lines()
            .find(|line| may_pass(line))
            .unwrap_or_default();
        emit(Event::Note(&format!(
            "trying again in {seconds}s: {}",
            reason.trim()
        )));
        pause(Duration::from_secs(seconds)).await?;
    }
    let cure = if is_unknown_package(&output) {
        "correct the package's name or the toolchain's version, or add a repository that has it"
    } else if may_pass(&output) {
        "check the network, and that no other package manager is running"
    } else {
        "run that command by hand to see the whole error"
    };
    let problem = Problem::new(format!("`{command}` failed"));
    Err(problem.detail(tail(&output)).cure(cure).into())
}

pub async fn pause(time: Duration) -> Result<(), Failure> {
    tokio::select! {
        () = tokio::time::sleep(time) => Ok(()),
        signal = process::interruption() => Err(Failure::Interrupted(signal)),
    }
}
