//! Proves that a lane can fail: a clean program is clean, and each planted bug is caught.

use std::fs;

use serde::{Deserialize, Serialize};

use super::Tuning;
use super::canary::{Prover, Run};
use crate::build::digest;
use crate::model::{Check, Failure, Outcome, Problem, Sanitizer};
use crate::process::Spec;
use crate::record;
use crate::runtime::LIBRARY_CANARY;

/// With too many random bits in its addresses, ASan fails in only one start of five or ten.
const CLEAN_RUNS: usize = 24;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Proof {
    /// A digest of all that the proof depends on.
    key: String,
    pub fixed_addresses: bool,
    pub warnings: Vec<String>,
    /// What was shown. Empty if an earlier proof still holds.
    #[serde(skip)]
    pub checks: Vec<Check>,
}

fn good(subject: impl Into<String>, text: impl Into<String>) -> Check {
    let (subject, outcome) = (subject.into(), Outcome::Good(text.into()));
    Check { subject, outcome }
}

impl Prover<'_> {
    fn key(&self) -> String {
        let (lane, tools) = (self.recipe.lane, self.recipe.tools);
        let options = self.options.variables(&Tuning::default());
        let suppressions: Vec<_> = self
            .options
            .suppressions
            .values()
            .map(|(_, text)| text)
            .collect();
        let overrides: Vec<_> = lane
            .test
            .overrides
            .iter()
            .map(|each| &each.options)
            .collect();
        let loader = ["LD_PRELOAD", "LD_LIBRARY_PATH"].map(std::env::var_os);
        let machine = ["/proc/sys/kernel/random/boot_id", "/proc/self/personality"];
        let machine = machine.map(|file| fs::read_to_string(file).ok());
        let files = tools.shared_runtimes.values().chain(&tools.symbolizer);
        let files: Vec<_> = files
            .map(|file| fs::metadata(file).and_then(|m| m.modified()).ok())
            .collect();
        let inputs = (
            options,
            suppressions,
            overrides,
            &lane.test.env,
            loader,
            machine,
            files,
        );
        digest(format!("{inputs:?}").replace(&*self.capture.folder().to_string_lossy(), ""))
    }

    /// An earlier proof of this build tree is reused, if the clean program is still clean.
    pub async fn prove(&self) -> Result<Proof, Failure> {
        let path = self.recipe.kit().join("proof.json");
        let (key, plain) = (self.key(), Tuning::default());
        let earlier = fs::read(&path)
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok());
        if let Some(earlier) =
            earlier.filter(|proof: &Proof| proof.key == key && self.canary().exists())
            && self
                .run(Spec::new(self.canary()), &plain, earlier.fixed_addresses)
                .await?
                .is_clean()
        {
            return Ok(earlier);
        }
        record::remove_file(&path)?;
        if !self.canary().exists() {
            self.compile_canary().await?;
        }
        let mut proof = Proof {
            key,
            ..Proof::default()
        };
        self.prove_clean(&mut proof).await?;
        self.check_options(&mut proof).await?;
        for &sanitizer in self.options.runtimes() {
            if sanitizer != Sanitizer::Leak || !self.options.is_off("detect_leaks") {
                let caught = self.prove_caught(sanitizer, proof.fixed_addresses).await?;
                proof
                    .checks
                    .push(good(format!("planted {sanitizer} bug"), caught));
            }
        }
        record::replace_file(&path, serde_json::to_vec(&proof).unwrap_or_default())?;
        Ok(proof)
    }

    /// The first run that is not clean, or else the last.
    async fn run_clean(&self, fixed_addresses: bool) -> Result<Run, Failure> {
        let has_shadow = self.options.runtimes() != [Sanitizer::Undefined];
        let mut left = if has_shadow && !fixed_addresses {
            CLEAN_RUNS
        } else {
            1
        };
        loop {
            let run = self
                .run(
                    Spec::new(self.canary()),
                    &Tuning::default(),
                    fixed_addresses,
                )
                .await?;
            left -= 1;
            if left == 0 || !run.is_clean() {
                return Ok(run);
            }
        }
    }

    async fn prove_clean(&self, proof: &mut Proof) -> Result<(), Failure> {
        let mut run = self.run_clean(false).await?;
        // A runtime that finds its addresses taken may also just crash or spin.
        if !run.is_clean()
            && let Ok(fixed) = self.run_clean(true).await
            && fixed.is_clean()
        {
            (run, proof.fixed_addresses) = (fixed, true);
            let note = "address-space randomisation is off for this lane's processes, \
                        since the sanitizer cannot start with this machine's layout";
            proof.warnings.push(note.into());
        }
        run.into_clean()?;
        proof.checks.push(good("clean program", "no report"));
        Ok(())
    }

    async fn prove_caught(&self, sanitizer: Sanitizer, fixed: bool) -> Result<String, Failure> {
        let spec = Spec::new(self.canary()).arg(sanitizer.name());
        let run = self.run(spec, &Tuning::default(), fixed).await?;
        let Some(sighted) = run.evidence.findings.values().next() else {
            let cause = format!("the lane does not catch a planted {sanitizer} bug");
            let cure = "look for a flag, option or suppression of the lane that switches it off";
            return Err(run.problem(cause, cure).into());
        };
        if !run.evidence.instrumented {
            let cause = "reports from child processes cannot reach lanes on this machine";
            let cure = "let tests use /tmp, Unix sockets and setrlimit";
            return Err(Problem::new(cause).cure(cure).into());
        }
        let mut frames = sighted
            .finding
            .stacks
            .iter()
            .flat_map(|stack| &stack.frames);
        let is_named = frames.any(|frame| {
            frame.line.is_some()
                && frame
                    .function
                    .as_ref()
                    .is_some_and(|f| f.contains("planted_"))
        });
        if !is_named {
            let cure = "install the symbolizer (`lanes doctor --fix`), and leave `symbolize` and \
                        debug information on: suppressions and ids need function names";
            let cause = "the lane's reports have no function names or line numbers".into();
            return Err(run.problem(cause, cure).into());
        }
        Ok(format!("caught and symbolised: {}", sighted.finding.kind))
    }

    /// MSan fails correct code that uses a C++ library which was built without it.
    pub async fn prove_cxx_library(&self, proof: &Proof) -> Result<(), Failure> {
        let program = self.recipe.kit().join("canary_library");
        if !program.exists() {
            self.compile("CXX", LIBRARY_CANARY.0, &program).await?;
        }
        let run = self
            .run(
                Spec::new(program),
                &Tuning::default(),
                proof.fixed_addresses,
            )
            .await?;
        if run.is_clean() {
            return Ok(());
        }
        let cause = "MSan cannot check C++ here: the C++ library is not instrumented, \
                     so correct code fails";
        let cure = "build libc++ with -DLLVM_USE_SANITIZER=MemoryWithOrigins, and point \
                    `build.flags` at it (-stdlib=libc++, -isystem, -L, -Wl,-rpath)";
        Err(Problem::new(cause).cure(cure).into())
    }
}
