//! Checks a lane's runtime options against what the real runtimes know.

use std::collections::BTreeSet;
use std::path::Path;

use super::canary::{LIMIT, Prover};
use super::{Proof, Tuning};
use crate::build::run_step;
use crate::matrix::{Map, nearest};
use crate::model::{Failure, Problem, Sanitizer};
use crate::process::{self, Spec};
use crate::record;
use crate::runtime::CANARY;

impl Prover<'_> {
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
                .args([&format!("-fsanitize={other}"), "-w", "-pthread"])
                .arg(self.recipe.kit_source(CANARY.0))
                .arg("-o")
                .arg(&program);
            if run_step("compiling", &spec, |_| {}).await.is_ok() {
                names.extend(self.option_names(&program, fixed).await?);
            }
        }
        record::remove_file(&program)?;
        Ok(names)
    }

    /// The runtimes ignore a misspelt option in silence.
    pub(super) async fn check_options(&self, proof: &mut Proof) -> Result<(), Failure> {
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
}
