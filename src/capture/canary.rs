//! Compiles and runs the small programs that a proof is made of.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Capture, Evidence, Options, Tuning};
use crate::build::{Environment, Recipe, run_step};
use crate::findings::FaultKind;
use crate::model::{Failure, Problem};
use crate::process::{self, Capped, Ending, Spec};
use crate::runtime::CANARY;

pub const LIMIT: Duration = Duration::from_secs(30);

pub struct Prover<'a> {
    pub recipe: &'a Recipe<'a>,
    pub capture: &'a Capture,
    pub options: &'a Options,
}

pub struct Run {
    pub ending: Ending,
    pub output: String,
    pub evidence: Evidence,
}

impl Run {
    pub(super) fn is_clean(&self) -> bool {
        let Evidence {
            findings, faults, ..
        } = &self.evidence;
        self.ending.is_success() && findings.is_empty() && faults.is_empty()
    }

    pub(super) fn problem(&self, cause: String, cure: &str) -> Problem {
        match self.evidence.faults.first() {
            Some(fault) => fault.problem.clone(),
            None if self.output.is_empty() => Problem::new(cause).cure(cure),
            None => Problem::new(cause)
                .detail(self.output.trim_end())
                .cure(cure),
        }
    }

    pub(super) fn into_clean(self) -> Result<(), Failure> {
        if self.is_clean() {
            return Ok(());
        }
        let cause = format!("a correct program {} under this lane", self.ending);
        let problem = self.problem(cause, "run `lanes doctor`, and check the lane's flags");
        match self.evidence.faults.first().map(|fault| fault.kind) {
            Some(FaultKind::Options | FaultKind::Suppressions) => Err(Failure::Usage(problem)),
            _ => Err(problem.into()),
        }
    }
}

impl Prover<'_> {
    pub(super) fn canary(&self) -> PathBuf {
        self.recipe.kit().join("canary")
    }

    /// Starts a program as a test would be started.
    pub(super) async fn run(
        &self,
        spec: Spec,
        tuning: &Tuning,
        fixed_addresses: bool,
    ) -> Result<Run, Failure> {
        let listener = self.capture.listen(0);
        let environment = Environment {
            variables: self.options.variables(tuning),
            fixed_addresses,
            tag: Some(listener.tag),
        };
        let test_env = &self.recipe.lane.test.env;
        let mut start = self.recipe.tool(&spec.program, &environment).envs(test_env);
        for &runtime in self.options.runtimes() {
            let name = runtime.options_variable();
            let own = test_env.get(&name).map(String::as_str);
            start = start.env(&name, self.options.text(runtime, tuning, own));
        }
        let start = start.args(&spec.args).cwd(self.recipe.kit());
        let mut output = Capped::new(2000);
        let ending = process::run(&start, Some(LIMIT), |bytes| {
            listener.output(bytes);
            output.push(bytes);
        });
        let ending = ending
            .await
            .map_err(|error| Problem::io("run", &spec.program, error))?;
        if let Some(signal) = process::interrupted() {
            return Err(Failure::Interrupted(signal));
        }
        let (output, evidence) = (output.to_text(), listener.harvest(true));
        Ok(Run {
            ending,
            output,
            evidence,
        })
    }

    pub(super) async fn compile(
        &self,
        language: &str,
        source: &str,
        program: &Path,
    ) -> Result<(), Failure> {
        let Some(wrapper) = self.recipe.wrapper(language) else {
            return Err(Problem::new("the toolchain has no C++ compiler").into());
        };
        // Runs that share a build tree may compile at the same time.
        let fresh = program.with_extension(self.capture.run().to_string());
        let spec = (self.recipe.tool(&wrapper, &Environment::default()))
            .args([
                "-w",
                "-pthread",
                "-x",
                if language == "C" { "c" } else { "c++" },
            ])
            .arg(self.recipe.kit_source(source))
            .arg("-o")
            .arg(&fresh)
            .cwd(self.recipe.folder);
        run_step(
            "compiling a small program with the lane's flags",
            &spec,
            |_| {},
        )
        .await?;
        Ok(fs::rename(&fresh, program).map_err(|error| Problem::io("write", program, error))?)
    }

    /// The lane's flags may suit only C++.
    pub(super) async fn compile_canary(&self) -> Result<(), Failure> {
        match self.compile("C", CANARY.0, &self.canary()).await {
            Err(Failure::Broken(first)) => {
                let second = self.compile("CXX", CANARY.0, &self.canary()).await;
                let cure = "check `build.flags`, and run `lanes doctor`";
                second.map_err(|_| first.cure(cure).into())
            }
            other => other,
        }
    }
}
