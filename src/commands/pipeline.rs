//! The stages of a lane, in order: toolchain, proof, configure, build, audit and tests.

use std::path::Path;

use super::args::Project;
use super::lane::Order;
use crate::build::{self, Environment, Recipe, Tree};
use crate::capture::{self, Capture, Options, Proof, Prover, Suppression, Tuning};
use crate::findings::Placer;
use crate::matrix::{Job, Lane};
use crate::model::{
    Check, Emit, Event, Failure, Outcome, Problem, Results, Sanitizer, Stage, Stages,
};
use crate::suite::Session;
use crate::toolchain::{self, Toolchain};

/// The lane as it is on this machine, and its tools. `checks` gets a row for each tool.
pub async fn resolve(
    job: &Job,
    install: bool,
    emit: Emit<'_>,
    checks: &mut Vec<Check>,
) -> Result<(Lane, Toolchain), Failure> {
    let mut facts = toolchain::facts(&job.toolchain).await;
    loop {
        let lane = job.lane(&facts).map_err(Failure::Usage)?;
        let (rows, tools) = toolchain::inspect(&lane, install, emit).await;
        // A compiler that was just installed can turn a `when` condition, and bring more packages.
        if install {
            let before = std::mem::replace(&mut facts, toolchain::facts(&job.toolchain).await);
            if before != facts {
                continue;
            }
        }
        checks.extend(rows);
        let tools = tools?;
        checks.extend(toolchain::shadowing(&tools, &lane.sanitizers));
        return Ok((lane, tools));
    }
}

fn listen(recipe: &Recipe, suppressions: &[Suppression]) -> Result<(Capture, Options), Problem> {
    let placer = Placer::new(recipe.root, &[recipe.folder.into()], &recipe.lane.wrappers);
    let capture = Capture::open(recipe.root, placer)?;
    let symbolizer = recipe.tools.symbolizer.as_deref();
    let options = Options::new(recipe.lane, symbolizer, suppressions, &capture.folder());
    for (path, text) in options.suppressions.values() {
        capture.write(
            &path.file_name().unwrap_or_default().to_string_lossy(),
            text,
        )?;
    }
    capture.publish(&options, &Tuning::default())?;
    Ok((capture, options))
}

/// The proof alone, in a throwaway folder, for `lanes doctor`.
pub async fn proof_checks(
    project: &Project,
    lane: &Lane,
    tools: &Toolchain,
) -> Result<Vec<Check>, Failure> {
    let suppressions = capture::suppressions(lane, &project.root).map_err(Failure::Usage)?;
    let scratch =
        tempfile::tempdir().map_err(|e| Problem::io("write in", &std::env::temp_dir(), e))?;
    let mut tree = Tree::claim(scratch.path(), &|_| {}).await?;
    let folder = &tree.folder.clone();
    let recipe = &Recipe {
        lane,
        tools,
        root: &project.root,
        folder,
    };
    let (capture, options) = &listen(recipe, &suppressions)?;
    let prove = async {
        build::equip(recipe, &mut tree).await?;
        let prover = Prover {
            recipe,
            capture,
            options,
        };
        let mut proof = prover.prove().await?;
        let mut doubts: Vec<_> = proof
            .warnings
            .iter()
            .map(|text| ("proof", Problem::new(text)))
            .collect();
        if lane.sanitizers.contains(&Sanitizer::Memory)
            && let Err(Failure::Broken(problem)) = prover.prove_cxx_library(&proof).await
        {
            doubts.push(("C++ library", problem));
        }
        proof
            .checks
            .extend(doubts.into_iter().map(|(subject, problem)| Check {
                subject: subject.into(),
                outcome: Outcome::Warning(problem),
            }));
        Ok(proof.checks)
    };
    capture.serve(prove).await
}

pub struct Pipeline<'a> {
    pub order: &'a Order<'a>,
    pub stages: &'a Stages<'a>,
}

impl Pipeline<'_> {
    fn warn(&self, text: &str) {
        (self.stages.emit)(Event::Warning(text));
    }

    pub async fn run(&self, results: &mut Results) -> Result<(), Failure> {
        let (order, stages, root) = (self.order, self.stages, &self.order.project.root);
        stages.start(Stage::Toolchain);
        let (lane, tools) = &self.toolchain().await?;
        results.sanitizers = lane.sanitizers.clone();
        results.toolchain = tools.to_string();
        let suppressions = &capture::suppressions(lane, root).map_err(Failure::Usage)?;
        let folder = order.build_dir.clone().unwrap_or(order.folder().build());
        let mut tree = match order.build.no_build {
            true => Tree::reuse(&folder, &lane.sanitizers, &results.toolchain, stages.emit).await?,
            false => {
                require_project(lane.build.source.as_deref().unwrap_or(root))?;
                Tree::claim(&folder, stages.emit).await?
            }
        };
        stages.finish(true, &results.toolchain);

        let folder = &tree.folder.clone();
        let recipe = &Recipe {
            lane,
            tools,
            root,
            folder,
        };
        let (capture, options) = &listen(recipe, suppressions)?;
        order.folder().mark(capture.run())?;
        let prover = Prover {
            recipe,
            capture,
            options,
        };
        let work = async {
            let proof = self.prove(&prover, &mut tree).await?;
            let tuning = Tuning::for_build(lane);
            let environment = &Environment {
                variables: options.variables(&tuning),
                fixed_addresses: proof.fixed_addresses,
                tag: Some(capture.tag(capture.publish(options, &tuning)?)),
            };
            if !order.build.no_build {
                self.build(recipe, &mut tree, environment, results).await?;
            }
            self.audit(&prover, &proof, &mut tree, results).await?;
            let Some(request) = order.request else {
                return Ok(());
            };
            let session = Session {
                recipe,
                environment,
                capture,
                options,
                suppressions,
                baseline: order.baseline,
                reproduce: &order.reproduce(),
                request,
                history: &order.folder().history(),
                folder: &order.folder().results(),
                stages,
            };
            session.run(results).await
        };
        capture.serve(work).await
    }

    async fn toolchain(&self) -> Result<(Lane, Toolchain), Failure> {
        let (order, mut checks) = (self.order, Vec::new());
        let found = resolve(
            order.job,
            order.build.provision,
            self.stages.emit,
            &mut checks,
        )
        .await?;
        for check in checks {
            match check.outcome {
                Outcome::Bad(problem) => return Err(problem.into()),
                Outcome::Warning(problem) => (self.stages.emit)(Event::Note(&problem.cause)),
                Outcome::Good(_) => {}
            }
        }
        let ambient = capture::ambient();
        if !ambient.is_empty() {
            let names = ambient.join(", ");
            self.warn(&format!(
                "{names} from the environment ignored: set `options` in the matrix"
            ));
        }
        Ok(found)
    }

    /// Comes before the build, whose own programs need what it finds out about the machine.
    async fn prove(&self, prover: &Prover<'_>, tree: &mut Tree) -> Result<Proof, Failure> {
        self.stages.start(Stage::Proof);
        if !self.order.build.no_build {
            build::equip(prover.recipe, tree).await?;
        }
        let proof = prover.prove().await?;
        proof.warnings.iter().for_each(|text| self.warn(text));
        let summary = if proof.checks.is_empty() {
            "still holds"
        } else {
            "planted bugs caught"
        };
        self.stages.finish(true, summary);
        Ok(proof)
    }

    async fn build(
        &self,
        recipe: &Recipe<'_>,
        tree: &mut Tree,
        environment: &Environment,
        results: &mut Results,
    ) -> Result<(), Failure> {
        let (stages, folder) = (self.stages, self.order.folder());
        stages.start(Stage::Configure);
        let ran = build::configure(
            recipe,
            tree,
            environment,
            &folder.log("configure.log"),
            stages.emit,
        )
        .await?;
        stages.finish(true, if ran { "" } else { "unchanged" });

        stages.start(Stage::Build);
        let built = build::compile(
            recipe,
            tree,
            environment,
            &folder.log("build.log"),
            stages.emit,
        )
        .await?;
        let summary = match &built.cache {
            Some(cache) => format!(
                "{}: {} hits, {} misses",
                cache.tool, cache.hits, cache.misses
            ),
            None if built.worked => String::new(),
            None => "up to date".into(),
        };
        stages.finish(true, &summary);
        results.cache = built.cache;
        Ok(())
    }

    async fn audit(
        &self,
        prover: &Prover<'_>,
        proof: &Proof,
        tree: &mut Tree,
        results: &mut Results,
    ) -> Result<(), Failure> {
        self.stages.start(Stage::Audit);
        let audit = results
            .audit
            .insert(build::audit(prover.recipe, tree).await?);
        if audit.cxx_library {
            prover.prove_cxx_library(proof).await?;
        }
        let summary = format!(
            "{} of {} translation units instrumented",
            audit.instrumented, audit.total
        );
        self.stages.finish(true, &summary);
        for source in &audit.allocators {
            self.warn(&format!(
                "{source} defines malloc, so the heap of any program that links it is not checked"
            ));
        }
        if !audit.missing.is_empty() {
            let (shown, rest) = audit.missing.split_at(audit.missing.len().min(20));
            let more = if rest.is_empty() {
                String::new()
            } else {
                format!(" and {} more", rest.len())
            };
            self.warn(&format!("not instrumented: {}{more}", shown.join(", ")));
        }
        Ok(())
    }
}

fn require_project(source: &Path) -> Result<(), Failure> {
    if source.join("CMakeLists.txt").exists() {
        return Ok(());
    }
    let problem = Problem::new(format!("{} has no CMakeLists.txt", source.display()));
    Err(problem
        .cure("name the project with -C, or set `build.source` in the matrix")
        .into())
}
