//! Chooses who installs each missing thing, then installs it or says how to.

use std::fs::{self, File, TryLockError};
use std::time::Duration;

use super::distro::{self, Distro};
use super::needs::{Environment, Gap};
use super::{conda, installer, machine, search};
use crate::model::{Emit, Event, Failure, Problem};

const MICROMAMBA: &str = "put micromamba on PATH, to install from conda-forge without root";

/// The package managers that may be used.
pub struct Backends {
    pub distro: Option<Distro>,
    pub conda: bool,
}

impl Backends {
    pub fn of_machine() -> Result<Self, Failure> {
        let (distro, conda) = match &*std::env::var("LANES_BACKEND").unwrap_or_default() {
            "" => (Distro::detect(&machine::os()), true),
            "apt" => (Some(Distro::Apt), false),
            "dnf" => (Some(Distro::Dnf), false),
            "conda" => (None, true),
            other => {
                let problem = Problem::new(format!("LANES_BACKEND names no back end: `{other}`"));
                return Err(Failure::Usage(
                    problem.cure("use apt, dnf or conda, or unset it"),
                ));
            }
        };
        Ok(Self { distro, conda })
    }

    fn packages(&self, gap: &Gap) -> Option<(Distro, Vec<String>)> {
        let distro = self.distro.filter(|_| gap.distro)?;
        Some((distro, distro.names(&gap.need))).filter(|(_, names)| !names.is_empty())
    }

    fn environments(&self, gap: &Gap) -> Vec<Environment> {
        let mut all = gap.need.conda();
        all.retain(|it| self.conda && gap.conda && conda::installed(&it.name).is_none());
        all
    }
}

/// Who installs what.
#[derive(Default)]
struct Order {
    packages: Vec<String>,
    environments: Vec<Environment>,
    /// What no back end has.
    stranded: Vec<Gap>,
}

impl Order {
    /// `distro_has` tells whether the distribution can install these packages.
    async fn new(
        gaps: &[Gap],
        backends: &Backends,
        mut distro_has: impl AsyncFnMut(Distro, &[String]) -> bool,
    ) -> Self {
        let mut order = Self::default();
        // The parts of one compiler must come from one place.
        for group in gaps.chunk_by(|a, b| a.need.is_part_with(&b.need)) {
            let offers: Option<Vec<_>> = group.iter().map(|gap| backends.packages(gap)).collect();
            if let (Some(distro), Some(offers)) = (backends.distro, offers) {
                let names: Vec<_> = offers.into_iter().flat_map(|(_, names)| names).collect();
                if distro_has(distro, &names).await {
                    for name in names {
                        if !order.packages.contains(&name) {
                            order.packages.push(name);
                        }
                    }
                    continue;
                }
            }
            match backends.environments(&group[0]) {
                none if none.is_empty() => order.stranded.extend_from_slice(group),
                environments => order.environments.extend(environments),
            }
        }
        order
    }
}

/// Waits until no other `lanes` of this user is installing. Without a cache folder there is no
/// lock and no need of one: apt and dnf have their own, and conda has nowhere to write.
pub async fn lock(emit: Emit<'_>) -> Result<Option<File>, Failure> {
    let open = |folder: std::path::PathBuf| {
        fs::create_dir_all(&folder).ok()?;
        File::create(folder.join("install.lock")).ok()
    };
    let Some(file) = machine::cache_folder().and_then(open) else {
        return Ok(None);
    };
    let is_held = || matches!(file.try_lock(), Err(TryLockError::WouldBlock));
    if is_held() {
        emit(Event::Note(
            "waiting for another `lanes` to finish installing",
        ));
        while is_held() {
            installer::pause(Duration::from_millis(200)).await?;
        }
    }
    Ok(Some(file))
}

/// Failing to install what the lane can do without is only a warning.
pub async fn install(gaps: &[Gap], backends: &Backends, emit: Emit<'_>) -> Result<(), Failure> {
    // Any part of a compiler comes with those that are required.
    let is_essential = |gap: &Gap| {
        gap.required
            || gaps
                .iter()
                .any(|other| other.required && other.need.is_part_with(&gap.need))
    };
    let (essential, extras): (Vec<_>, Vec<_>) = gaps.iter().cloned().partition(is_essential);
    install_all(&essential, backends, emit).await?;
    for gap in extras.into_iter().filter(|gap| gap.distro || gap.conda) {
        let title = gap.need.title();
        match install_all(&[gap], backends, emit).await {
            Err(Failure::Broken(problem)) => {
                emit(Event::Warning(&format!(
                    "going on without {title}: {}",
                    problem.cause
                )));
            }
            other => other?,
        }
    }
    Ok(())
}

async fn install_all(gaps: &[Gap], backends: &Backends, emit: Emit<'_>) -> Result<(), Failure> {
    let wants_distro = gaps.iter().any(|gap| backends.packages(gap).is_some());
    let privileged = wants_distro && distro::is_privileged().await;
    let mut refreshed = None;
    let order = Order::new(gaps, backends, async |distro, names| {
        if !privileged || distro.offers(names).await {
            return privileged;
        }
        if refreshed.is_none() {
            refreshed = Some(distro.refresh(emit).await);
        }
        distro.offers(names).await
    })
    .await;

    let folder = conda::folder().filter(|_| search::program("micromamba").is_some());
    if !order.stranded.is_empty() || (folder.is_none() && !order.environments.is_empty()) {
        // An index that could not be fetched explains more than the names that it lacks.
        refreshed.transpose()?;
        let mut problem = Problem::new(format!("cannot install {}", titles(gaps)));
        if wants_distro && !privileged {
            problem.cause += ": this user is not root, and has no sudo without a password";
        }
        return Err(problem.cure(commands(gaps, backends).await.0).into());
    }
    if let Some(distro) = backends.distro.filter(|_| !order.packages.is_empty()) {
        distro.install(&order.packages, emit).await?;
    }
    for environment in &order.environments {
        conda::create(folder.as_ref().expect("checked above"), environment, emit).await?;
    }
    Ok(())
}

/// Says what is missing, and the command that installs it.
pub async fn explain(gaps: &[Gap], backends: &Backends) -> Problem {
    let (mut cure, is_installable) = commands(gaps, backends).await;
    if is_installable {
        cure += "\nor let `lanes doctor --fix` or `lanes run --provision` install it";
    }
    Problem::new(format!("this machine lacks {}", titles(gaps))).cure(cure)
}

/// What a person would run, and whether that covers everything.
async fn commands(gaps: &[Gap], backends: &Backends) -> (String, bool) {
    let order = Order::new(gaps, backends, async |distro, names| {
        distro.offers(names).await || !distro.has_index().await
    })
    .await;
    let mut lines = Vec::new();
    if let Some(distro) = backends.distro.filter(|_| !order.packages.is_empty()) {
        let sudo = if distro::is_root() { "" } else { "sudo " };
        let update = match distro.has_index().await {
            true => String::new(),
            false => format!("{sudo}apt-get update && "),
        };
        let install = distro.command(&order.packages).command_line();
        lines.push(format!("run `{update}{sudo}{install}`"));
    }
    if !order.environments.is_empty() && search::program("micromamba").is_none() {
        lines.push(MICROMAMBA.into());
    }
    for environment in &order.environments {
        lines.push(match conda::folder() {
            Some(folder) => format!(
                "run `{}`",
                conda::command(&folder, environment).command_line()
            ),
            None => "set XDG_CACHE_HOME to a writable folder".into(),
        });
    }
    if !order.stranded.is_empty() {
        lines.push(stranded(&order.stranded, backends));
    }
    (lines.join("\n"), order.stranded.is_empty())
}

fn stranded(gaps: &[Gap], backends: &Backends) -> String {
    let names = |distro: Distro| {
        let helped = gaps.iter().filter(|gap| gap.distro);
        let mut names: Vec<_> = helped.flat_map(|gap| distro.names(&gap.need)).collect();
        names.dedup();
        names
    };
    let (apt, dnf) = (names(Distro::Apt), names(Distro::Dnf));
    match backends.distro {
        Some(distro) if !names(distro).is_empty() => format!(
            "{} has no package for some of {}: correct the name, or add a repository that has it",
            distro.program(),
            names(distro).join(" ")
        ),
        _ if apt.is_empty() && !dnf.is_empty() => format!(
            "this toolchain needs the packages {}, and dnf is not this machine's package manager: \
             use Enterprise Linux, or choose another toolchain with --toolchain",
            dnf.join(" ")
        ),
        _ => format!(
            "no package manager here can install {}: do so by hand",
            titles(gaps)
        ),
    }
}

pub fn still_missing(gaps: &[Gap]) -> Problem {
    Problem::new(format!(
        "the packages are installed, yet this machine lacks {}",
        titles(gaps)
    ))
    .cure("check that PATH holds the folder that they install into, or reinstall them")
}

/// A missing compiler stands for all of its parts.
fn titles(gaps: &[Gap]) -> String {
    let groups = gaps.chunk_by(|a, b| a.need.is_part_with(&b.need));
    let named = groups.flat_map(|group| match group[0].need.is_compiler() {
        true => &group[..1],
        false => group,
    });
    named
        .map(|gap| gap.need.title())
        .collect::<Vec<_>>()
        .join(", ")
}
