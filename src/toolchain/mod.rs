//! Discovers, provisions and probes the tools that a lane needs.

mod compiler;
mod conda;
mod distro;
mod installer;
mod kit;
mod linker;
mod locate;
mod machine;
mod memo;
mod needs;
mod provision;
mod request;
mod search;
mod shadowing;
mod survey;
mod tools;

pub use shadowing::shadowing;
pub use tools::*;

use crate::matrix::{Lane, ToolchainSpec};
use crate::model::{Check, Emit, Facts, Failure, Outcome};
use crate::process;
use request::Request;

/// Asks the compiler what it is. Where it is not installed, goes by its name.
pub async fn facts(spec: &ToolchainSpec) -> Facts {
    let (compiler, version) = match Request::from_environment(spec) {
        Ok(request) => match locate::compiler(&request).await {
            Ok(Some(found)) => (Some(found.family), Some(found.version)),
            _ => request.guess(),
        },
        Err(_) => (None, None),
    };
    Facts {
        compiler,
        version,
        os: machine::os(),
        arch: std::env::consts::ARCH.into(),
        gpu: machine::has_gpu(),
    }
}

/// Finds every tool of a lane. With `install`, first installs those that are missing. There is
/// a row for each tool that was found or that the lane can do without.
pub async fn inspect(
    lane: &Lane,
    install: bool,
    emit: Emit<'_>,
) -> (Vec<Check>, Result<Toolchain, Failure>) {
    let mut checks = Vec::new();
    let toolchain = async {
        let request = Request::from_environment(&lane.toolchain)?;

        let backends = provision::Backends::of_machine()?;
        let mut survey = survey::take(lane, &request, &backends).await?;
        if install && !survey.missing.is_empty() {
            let _lock = provision::lock(emit).await?;
            // Whoever held the lock may have installed the same things.
            survey = survey::take(lane, &request, &backends).await?;
            let mut tried = Vec::new();
            // A new compiler can bring a need to light, such as that of its version's runtime.
            while survey.missing.iter().any(|gap| !tried.contains(gap)) {
                survey.missing.retain(|gap| !tried.contains(gap));
                provision::install(&survey.missing, &backends, emit).await?;
                tried.append(&mut survey.missing);
                survey = survey::take(lane, &request, &backends).await?;
            }
        }
        checks = survey.checks;
        let (required, optional): (Vec<_>, Vec<_>) =
            survey.missing.into_iter().partition(|gap| gap.required);
        for gap in optional {
            let (subject, outcome) = (gap.need.subject(), Outcome::Warning(gap.advice()));
            // ccache stands in for sccache.
            if !checks.iter().any(|check| check.subject == subject) {
                checks.push(Check { subject, outcome });
            }
        }
        match survey.toolchain {
            Some(toolchain) if required.is_empty() => Ok(toolchain),
            _ if install => Err(provision::still_missing(&required).into()),
            _ => Err(provision::explain(&required, &backends).await.into()),
        }
    }
    .await;
    // A tool that was cut short looks like one that is missing.
    match process::interrupted() {
        Some(signal) => (checks, Err(Failure::Interrupted(signal))),
        None => (checks, toolchain),
    }
}
