//! Looks for everything that a lane needs, and notes what is there and what is not.

use std::path::{Path, PathBuf};

use super::compiler::Env;
use super::distro::Distro;
use super::kit::Kit;
use super::needs::{Environment, Gap, Need};
use super::provision::Backends;
use super::request::Request;
use super::{CompilerCache, Toolchain, conda, installer, search};
use crate::matrix::{Lane, Packages};
use crate::model::{Check, Outcome, Problem, Version};

#[derive(Default)]
pub struct Survey {
    pub checks: Vec<Check>,
    pub missing: Vec<Gap>,
    /// Usable only if nothing required is missing.
    pub toolchain: Option<Toolchain>,
}

pub async fn take(lane: &Lane, request: &Request, backends: &Backends) -> Result<Survey, Problem> {
    let mut survey = Survey::default();
    let kit = survey.compiler(lane, request).await?;
    let mut env = kit
        .as_ref()
        .map(|kit| kit.cc.env.clone())
        .unwrap_or_default();
    let cmake = survey.tool(Need::CMake, &["cmake"], &mut env).await?;
    let ninja = survey
        .tool(Need::Ninja, &["ninja", "ninja-build"], &mut env)
        .await?;
    let cache = survey.cache().await;
    let is_conda = kit.as_ref().is_some_and(Kit::is_from_conda);
    survey
        .packages(&lane.packages, backends, is_conda, &mut env)
        .await;

    if let (Some(kit), Some((cmake, cmake_version)), Some((ninja, _))) = (kit, cmake, ninja) {
        let scanner = kit
            .cc
            .path
            .canonicalize()
            .ok()
            .map(|cc| cc.with_file_name("clang-scan-deps"));
        survey.toolchain = Some(Toolchain {
            scanner: scanner
                .filter(|path| kit.cc.family == crate::model::Family::Clang && path.exists()),
            family: kit.cc.family,
            version: kit.cc.version,
            cc: kit.cc.path,
            cxx: kit.cxx.map(|cxx| cxx.path),
            flags: kit.cc.flags,
            link_flags: kit.link_flags,
            symbolizer: kit.symbolizer,
            shared_runtimes: kit.shared_runtimes,
            cxx_library: kit.cxx_library,
            env,
            ctest: ctest(&cmake)?,
            cmake,
            cmake_version,
            ninja,
            cache,
        });
    }
    Ok(survey)
}

impl Survey {
    pub(super) fn found(&mut self, subject: String, text: String) {
        let outcome = Outcome::Good(text);
        self.checks.push(Check { subject, outcome });
    }

    pub(super) fn lack(&mut self, need: Need, required: bool) {
        self.missing.push(Gap {
            need,
            required,
            distro: true,
            conda: true,
        });
    }

    /// The first of `names` on `PATH`, else conda-forge's, which then joins the `PATH` in `env`.
    async fn tool(
        &mut self,
        need: Need,
        names: &[&str],
        env: &mut Env,
    ) -> Result<Option<(PathBuf, Version)>, Problem> {
        let name = names[0];
        let from_conda = || {
            let folder = conda::installed(name)?.join("bin");
            conda::prepend(env, "PATH", &folder);
            search::program(folder.join(name))
        };
        let Some(path) = names.iter().find_map(search::program).or_else(from_conda) else {
            let required = need != Need::Sccache;
            self.lack(need, required);
            return Ok(None);
        };
        let version = search::version(&path, name).await.map_err(|output| {
            Problem::new(format!("{} does not work", path.display()))
                .detail(installer::tail(&output))
                .cure("reinstall it, or take it off PATH")
        })?;
        self.found(need.subject(), located(format!("{name} {version}"), &path));
        Ok(Some((path, version)))
    }

    /// sccache, else ccache. One that does not work costs only speed.
    async fn cache(&mut self) -> Option<CompilerCache> {
        match self
            .tool(Need::Sccache, &["sccache"], &mut Env::new())
            .await
        {
            Ok(Some((path, _))) => return Some(CompilerCache::Sccache(path)),
            Ok(None) => {}
            Err(problem) => self.checks.push(Check {
                subject: "sccache".into(),
                outcome: Outcome::Warning(problem),
            }),
        }
        let path = search::program("ccache")?;
        let version = search::version(&path, "ccache").await.ok()?;
        self.found(
            Need::Sccache.subject(),
            located(format!("ccache {version}"), &path),
        );
        Some(CompilerCache::Ccache(path))
    }

    /// One list is enough. A compiler from conda-forge does not see the distribution's libraries.
    async fn packages(
        &mut self,
        all: &Packages,
        backends: &Backends,
        is_conda: bool,
        env: &mut Env,
    ) {
        let mut absent = Packages::default();
        if backends.conda {
            absent.conda.clone_from(&all.conda);
        }
        if let Some(distro) = backends
            .distro
            .filter(|_| !is_conda || absent.conda.is_empty())
        {
            let (names, slot) = match distro {
                Distro::Apt => (&all.apt, &mut absent.apt),
                Distro::Dnf => (&all.dnf, &mut absent.dnf),
            };
            *slot = distro.absent(names).await;
            if slot.is_empty() && !names.is_empty() {
                return self.found("packages".into(), names.join(", "));
            }
        }
        if let Some(prefix) = conda::installed(&Environment::of_lane(&absent.conda).name) {
            conda::prepend(env, "PATH", &prefix.join("bin"));
            conda::prepend(env, "CMAKE_PREFIX_PATH", &prefix);
            conda::prepend(env, "PKG_CONFIG_PATH", &prefix.join("lib/pkgconfig"));
            self.found("packages".into(), located(all.conda.join(", "), &prefix));
        } else if absent != Packages::default() {
            self.lack(Need::Packages(absent), true);
        }
    }
}

/// The one that came with this CMake.
fn ctest(cmake: &Path) -> Result<PathBuf, Problem> {
    let real = cmake.canonicalize().unwrap_or_default();
    let places = [cmake, &real].map(|path| path.with_file_name("ctest"));
    let found = places.iter().find_map(search::program);
    found.or_else(|| search::program("ctest")).ok_or_else(|| {
        Problem::new(format!("there is no ctest beside {}", cmake.display()))
            .cure("reinstall CMake")
    })
}

pub fn located(what: impl std::fmt::Display, path: &Path) -> String {
    format!("{what}  {}", path.display())
}
