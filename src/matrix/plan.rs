//! Chooses the jobs to run, and says why.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexMap;

use super::changes::{Changes, Verdict};
use super::file::Member;
use super::job::Job;
use super::load::{Matrix, Variant};
use super::mistake::Mistake;
use super::read::one;
use crate::model::Problem;

const DEFAULT_WORKFLOW: &str = "pr";

/// What the command line asks for.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub lanes: Vec<String>,
    pub workflow: Option<String>,
    pub toolchain: Option<String>,
    pub defines: Vec<(String, String)>,
    pub repeat: Option<u64>,
    pub changes: Option<Changes>,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub jobs: Vec<Job>,
    /// The lanes that were chosen, but that no change concerns.
    pub dropped: Vec<Dropped>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dropped {
    pub lane: String,
    pub reason: String,
}

#[derive(Clone)]
struct Choice<'a> {
    variant: &'a Variant,
    member: Option<&'a Member>,
    reason: String,
}

/// By the variant's name, so that none is chosen twice.
type Choices<'a> = IndexMap<&'a str, Choice<'a>>;

impl Matrix {
    pub fn plan(self: &Arc<Self>, request: &Request) -> Result<Plan, Problem> {
        let plan = self.try_plan(request);
        plan.map_err(|mistake| self.source.problem(mistake))
    }

    fn try_plan(self: &Arc<Self>, request: &Request) -> Result<Plan, Mistake> {
        let mut plan = Plan::default();
        let jobs = self.jobs(self.choose(request)?, request)?;
        plan.warnings = self.warnings(&jobs, request);
        let Some(changes) = &request.changes else {
            return Ok(Plan { jobs, ..plan });
        };
        for (verdict, mut job) in changes.judge(&jobs)?.into_iter().zip(jobs) {
            match verdict {
                Verdict::Run(why) => {
                    job.reason = format!("{}; {why}", job.reason);
                    plan.jobs.push(job);
                }
                Verdict::Drop(reason) => {
                    let lane = job.name;
                    plan.dropped.push(Dropped { lane, reason });
                }
            }
        }
        Ok(plan)
    }

    fn choose(&self, request: &Request) -> Result<Choices<'_>, Mistake> {
        let mut named = Vec::new();
        for name in &request.lanes {
            named.push((name, self.asked(name, request.toolchain.as_deref())?));
        }
        let Some(workflow) = &request.workflow else {
            return if !named.is_empty() {
                let variants = named.into_iter().flat_map(|(_, variants)| variants);
                Ok(choices(variants, None, "named on the command line"))
            } else if self.file.workflows.contains_key(DEFAULT_WORKFLOW) {
                self.workflow(DEFAULT_WORKFLOW)
            } else {
                let reason = "every lane runs, as the matrix has no workflow `pr`";
                Ok(choices(self.variants(), None, reason))
            };
        };
        let members = self.workflow(workflow)?;
        if named.is_empty() {
            return Ok(members);
        }
        let mut chosen = Choices::new();
        for (name, variants) in named {
            let found = variants.iter();
            let found = found.filter_map(|variant| members.get_key_value(variant.name.as_str()));
            let found: Vec<_> = found
                .map(|(name, choice)| (*name, choice.clone()))
                .collect();
            if found.is_empty() {
                let cause = format!("lane `{name}` is not in the workflow `{workflow}`");
                let cure = "add it to the workflow, or leave out --workflow";
                let place = self.file.workflows[workflow].place;
                return Err(Mistake::new(cause).cure(cure).at(place));
            }
            chosen.extend(found);
        }
        Ok(chosen)
    }

    /// Also takes the name that `--toolchain` gives a lane with a list of toolchains.
    fn asked(&self, name: &str, toolchain: Option<&str>) -> Result<&[Variant], Mistake> {
        self.named(name).or_else(|mistake| {
            let lane = toolchain.and_then(|t| name.strip_suffix(t)?.strip_suffix('-'));
            let variants = lane.and_then(|lane| self.names.get(lane));
            let variants = variants.filter(|variants| variants.len() > 1);
            variants.map(Vec::as_slice).ok_or(mistake)
        })
    }

    fn variants(&self) -> impl Iterator<Item = &Variant> {
        self.file.lanes.keys().flat_map(|key| &self.names[key])
    }

    fn workflow(&self, name: &str) -> Result<Choices<'_>, Mistake> {
        let workflows = &self.file.workflows;
        let unknown = || Mistake::unknown("workflow", name, workflows.keys().map(String::as_str));
        let reason = format!("in the workflow `{name}`");
        let mut chosen = Choices::new();
        for member in &workflows.get(name).ok_or_else(unknown)?.value.0 {
            let variants = self.named(&member.lane.get()?.0)?;
            chosen.extend(choices(variants, Some(member), &reason));
        }
        Ok(chosen)
    }

    fn jobs(self: &Arc<Self>, chosen: Choices, request: &Request) -> Result<Vec<Job>, Mistake> {
        let mut jobs = IndexMap::<String, Job>::new();
        for choice in chosen.into_values() {
            let (variant, member) = (choice.variant, choice.member);
            let name = match &request.toolchain {
                Some(toolchain) if self.names[&variant.lane].len() > 1 => {
                    format!("{}-{toolchain}", variant.lane)
                }
                _ => variant.name.clone(),
            };
            match jobs.get(&name) {
                Some(other) if other.key != variant.lane => {
                    let cause = format!("with --toolchain, two lanes are named `{name}`");
                    return Err(Mistake::new(cause).cure("run them one at a time"));
                }
                // Of those that fall together, the one that already had this toolchain counts.
                Some(_) if name != variant.name => continue,
                _ => {}
            }
            let toolchain = match &request.toolchain {
                Some(name) => Some(name.clone()),
                None => one(&variant.toolchain)?.map(String::from),
            };
            let toolchain = toolchain.map(|name| self.toolchain(&name)).transpose()?;
            let repeat = || member.map_or(Ok(None), |member| one(&member.repeat));
            let shards = member.map_or(Ok(None), |member| one(&member.shards))?;
            let job = Job {
                name: name.clone(),
                toolchain: toolchain.unwrap_or_default(),
                reason: choice.reason,
                shards: shards.unwrap_or(1) as u32,
                repeat: request.repeat.map_or_else(repeat, |n| Ok(Some(n)))?,
                matrix: self.clone(),
                key: variant.lane.clone(),
                defines: request.defines.clone(),
            };
            jobs.insert(name, job);
        }
        Ok(jobs.into_values().collect())
    }

    /// What is in the matrix, but would never run in CI.
    fn warnings(&self, jobs: &[Job], request: &Request) -> Vec<String> {
        let (mut scheduled, mut repeated) = (HashSet::new(), HashSet::new());
        for member in self.file.workflows.values().flat_map(|list| &list.value.0) {
            let Some(name) = member.lane.known() else {
                continue;
            };
            for variant in &self.names[&name.0] {
                scheduled.insert(&variant.name);
                repeated.extend(member.repeat.as_ref().map(|_| &variant.lane));
            }
        }
        let mut warnings = Vec::new();
        if self.path.is_some() && request.lanes.is_empty() && !self.file.workflows.is_empty() {
            let names = self.variants().map(|variant| &variant.name);
            warnings.extend(names.filter(|name| !scheduled.contains(name)).map(|name| {
                format!("lane `{name}` is in no workflow, so it runs only when it is named")
            }));
        }
        for job in jobs {
            let mut steps = job.every_setting().flat_map(|settings| &settings.stress.0);
            if job.repeat.is_none()
                && !repeated.contains(&job.key)
                && steps.any(|step| step.repeat.is_none() && step.r#for.is_none())
            {
                warnings.push(format!(
                    "a stress step of lane `{}` runs only with --repeat: \
                     it has no `repeat` or `for`, and no workflow gives it a count",
                    job.name
                ));
            }
        }
        warnings
    }
}

fn choices<'a>(
    variants: impl IntoIterator<Item = &'a Variant>,
    member: Option<&'a Member>,
    reason: &str,
) -> Choices<'a> {
    let choice = |variant| Choice {
        variant,
        member,
        reason: reason.into(),
    };
    let variants = variants.into_iter();
    variants.map(|v| (v.name.as_str(), choice(v))).collect()
}
