//! Proves that a lane can fail: a clean program is clean, and each planted bug is caught.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Capture, Evidence, Options, Tuning};
use crate::build::{Environment, Recipe, digest, run_step};
use crate::findings::FaultKind;
use crate::matrix::{Map, nearest};
use crate::model::{Check, Failure, Outcome, Problem, Sanitizer};
use crate::process::{self, Capped, Ending, Spec};
use crate::record;
use crate::runtime::{CANARY, LIBRARY_CANARY};

const LIMIT: Duration = Duration::from_secs(30);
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

pub struct Prover<'a> {
    pub recipe: &'a Recipe<'a>,
    pub capture: &'a Capture,
    pub options: &'a Options,
}

struct Run {
    ending: Ending,
    output: String,
    evidence: Evidence,
}

fn good(subject: impl Into<String>, text: impl Into<String>) -> Check {
    let (subject, outcome) = (subject.into(), Outcome::Good(text.into()));
    Check { subject, outcome }
}

impl Run {
    fn is_clean(&self) -> bool {
        let Evidence {
            findings, faults, ..
        } = &self.evidence;
        self.ending.is_success() && findings.is_empty() && faults.is_empty()
    }

    fn problem(&self, cause: String, cure: &str) -> Problem {
        match self.evidence.faults.first() {
            Some(fault) => fault.problem.clone(),
            None if self.output.is_empty() => Problem::new(cause).cure(cure),
            None => Problem::new(cause)
                .detail(self.output.trim_end())
                .cure(cure),
        }
    }

    fn into_clean(self) -> Result<(), Failure> {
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
    fn canary(&self) -> PathBuf {
        self.recipe.kit().join("canary")
    }

    /// Starts a program as a test would be started.
    async fn run(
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

    async fn compile(&self, language: &str, source: &str, program: &Path) -> Result<(), Failure> {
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
            .arg(self.recipe.kit().join(source))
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
    async fn compile_canary(&self) -> Result<(), Failure> {
        match self.compile("C", CANARY.0, &self.canary()).await {
            Err(Failure::Broken(first)) => {
                let second = self.compile("CXX", CANARY.0, &self.canary()).await;
                let cure = "check `build.flags`, and run `lanes doctor`";
                second.map_err(|_| first.cure(cure).into())
            }
            other => other,
        }
    }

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

    /// The options that a program's runtimes list. UBSan starts only at its first report.
    async fn option_names(&self, program: &Path, fixed: bool) -> Result<BTreeSet<String>, Failure> {
        let variables = Sanitizer::ALL.map(|each| (each.options_variable(), "help=1"));
        let mut spec = Spec::new(program)
            .arg("undefined")
            .envs(&self.recipe.tools.env)
            .envs(variables);
        spec.fixed_addresses = fixed;
        let output = process::output(&spec, Some(LIMIT)).await;
        let output = output
            .map_err(|error| Problem::io("run", program, error))?
            .stderr;
        let names = output.lines().filter_map(|line| line.strip_prefix('\t'));
        Ok(names
            .filter(|name| !name.contains([' ', '\t']))
            .map(String::from)
            .collect())
    }

    /// Those of the compiler's other sanitizers, which `defaults` may set for other lanes.
    async fn other_option_names(&self, fixed: bool) -> Result<BTreeSet<String>, Failure> {
        let (tools, mut names) = (self.recipe.tools, BTreeSet::new());
        let program = self
            .recipe
            .kit()
            .join(format!("other.{}", self.capture.run()));
        for other in Sanitizer::ALL
            .into_iter()
            .filter(|s| !self.options.runtimes().contains(s))
        {
            let spec = (Spec::new(&tools.cc).envs(&tools.env).cwd(self.recipe.kit()))
                .args(tools.flags.iter().chain(&tools.link_flags))
                .args([
                    &format!("-fsanitize={other}"),
                    "-w",
                    "-pthread",
                    CANARY.0,
                    "-o",
                ])
                .arg(&program);
            if run_step("compiling", &spec, |_| {}).await.is_ok() {
                names.extend(self.option_names(&program, fixed).await?);
            }
        }
        record::remove_file(&program)?;
        Ok(names)
    }

    /// The runtimes ignore a misspelt option in silence.
    async fn check_options(&self, proof: &mut Proof) -> Result<(), Failure> {
        let (lane, fixed) = (self.recipe.lane, proof.fixed_addresses);
        let overrides = lane.test.overrides.iter().map(|each| &each.options);
        let overrides: Vec<&Map> = overrides.filter(|options| !options.is_empty()).collect();
        let mut unknown: BTreeSet<_> = lane.options.keys().collect();
        unknown.extend(overrides.iter().flat_map(|options| options.keys()));
        if unknown.is_empty() {
            return Ok(());
        }
        if unknown.iter().any(|name| *name == "suppressions") {
            let problem = Problem::new("`suppressions` is not to be set among `options`");
            return Err(Failure::Usage(
                problem.cure("list the file under the lane's `suppressions`"),
            ));
        }
        let known = self.option_names(&self.canary(), fixed).await?;
        unknown.retain(|name| !known.contains(*name));
        let others = match unknown.is_empty() {
            true => BTreeSet::new(),
            false => self.other_option_names(fixed).await?,
        };
        for name in unknown {
            if !others.contains(name) {
                let cause = format!(
                    "lane `{}` sets the unknown runtime option `{name}`",
                    lane.name
                );
                let cure = match nearest(name, known.iter().map(String::as_str)) {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => "run any instrumented program with help=1 in its options for the list"
                        .into(),
                };
                return Err(Failure::Usage(Problem::new(cause).cure(cure)));
            }
            proof.warnings.push(format!(
                "the option `{name}` is another sanitizer's, and does nothing here"
            ));
        }
        for options in overrides {
            let tuning = Tuning {
                tolerant: false,
                options: options.clone(),
            };
            self.run(Spec::new(self.canary()), &tuning, fixed)
                .await?
                .into_clean()?;
        }
        Ok(())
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
