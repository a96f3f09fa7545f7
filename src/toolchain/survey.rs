//! Looks for everything that a lane needs, and notes what is there and what is not.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::compiler::{Compiler, Env};
use super::distro::Distro;
use super::linker::{self, Choice};
use super::needs::{Environment, Gap, Need, Part};
use super::provision::Backends;
use super::request::{Release, Request};
use super::{CompilerCache, Toolchain, conda, installer, locate, search};
use crate::matrix::{Lane, Packages};
use crate::model::{Check, Family, Outcome, Problem, Sanitizer, Version};

#[derive(Default)]
pub struct Survey {
    pub checks: Vec<Check>,
    pub missing: Vec<Gap>,
    /// Usable only if nothing required is missing.
    pub toolchain: Option<Toolchain>,
}

/// A compiler, and what belongs to it.
struct Kit {
    cc: Compiler,
    cxx: Option<Compiler>,
    symbolizer: Option<PathBuf>,
    shared_runtimes: BTreeMap<Sanitizer, PathBuf>,
}

pub async fn take(lane: &Lane, request: &Request, backends: &Backends) -> Result<Survey, Problem> {
    let cc = locate::compiler(request).await?;
    let family = cc.as_ref().map(|cc| cc.family).or(request.guess().0);
    if family == Some(Family::Gcc) && lane.sanitizers.contains(&Sanitizer::Memory) {
        return Err(Problem::new("gcc has no MemorySanitizer; only clang has")
            .cure("pass `--toolchain clang`, or give the lane `toolchain: clang`"));
    }
    let mut survey = Survey::default();
    let mut kit = None;
    if let Some(cc) = cc {
        let release = Release::Plain(cc.family, Some(cc.version.major()));
        kit = Some(survey.kit(cc, lane, request).await?);
        // A user who cannot complete the system's compiler gets conda-forge's of that version.
        if survey.missing.iter().any(|gap| gap.conda)
            && let Some(cc) = locate::from_conda(release).await?
        {
            survey = Survey::default();
            kit = Some(survey.kit(cc, lane, request).await?);
        }
    } else {
        survey.lack_compiler(lane, request)?;
    }
    let linker = match &kit {
        Some(kit) if !survey.missing.iter().any(|gap| gap.required) => {
            survey.linker(&kit.cc, lane).await?
        }
        _ => None,
    };

    let mut env = kit
        .as_ref()
        .map(|kit| kit.cc.env.clone())
        .unwrap_or_default();
    let cmake = survey.tool(Need::CMake, &["cmake"], &mut env).await?;
    let ninja = survey
        .tool(Need::Ninja, &["ninja", "ninja-build"], &mut env)
        .await?;
    let cache = survey.cache().await;
    let is_conda = kit.as_ref().is_some_and(|kit| is_from_conda(&kit.cc));
    survey
        .packages(&lane.packages, backends, is_conda, &mut env)
        .await;

    if let (Some(kit), Some((cmake, cmake_version)), Some((ninja, _))) = (kit, cmake, ninja) {
        let cxx_library = cxx_library(&kit, lane).await;
        // clang links its runtimes in, unless it is told not to.
        let shares = kit.cc.family == Family::Gcc
            || flags(&kit.cc, lane).any(|flag| flag.starts_with("-shared-lib"));
        let runtimes = kit.shared_runtimes.values().filter(|_| shares);
        let rpaths = linker::rpaths(runtimes.chain(&cxx_library));
        survey.toolchain = Some(Toolchain {
            family: kit.cc.family,
            version: kit.cc.version,
            cc: kit.cc.path,
            cxx: kit.cxx.map(|cxx| cxx.path),
            flags: kit.cc.flags,
            link_flags: linker.into_iter().chain(rpaths).collect(),
            symbolizer: kit.symbolizer,
            shared_runtimes: kit.shared_runtimes,
            cxx_library,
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
    fn found(&mut self, subject: String, text: String) {
        let outcome = Outcome::Good(text);
        self.checks.push(Check { subject, outcome });
    }

    fn lack(&mut self, need: Need, required: bool) {
        self.missing.push(Gap {
            need,
            required,
            distro: true,
            conda: true,
        });
    }

    fn lack_compiler(&mut self, lane: &Lane, request: &Request) -> Result<(), Problem> {
        let release = match request {
            Request::Given {
                cc, cxx, source, ..
            } => {
                let name = cc
                    .as_ref()
                    .or(cxx.as_ref())
                    .expect("one of the two is given");
                return Err(not_found(name, source));
            }
            Request::Named(release) => *release,
            Request::Any if lane.sanitizers.contains(&Sanitizer::Memory) => {
                Release::Plain(Family::Clang, None)
            }
            Request::Any => Release::Plain(Family::Gcc, None),
        };
        let runtimes = lane.sanitizers.iter().copied().map(Part::Runtime);
        let symbolizer = (release.family() == Family::Clang).then_some(Part::Symbolizer);
        for part in [Part::Cc, Part::Cxx]
            .into_iter()
            .chain(runtimes)
            .chain(symbolizer)
        {
            self.lack(Need::Part(part, release), true);
        }
        Ok(())
    }

    async fn kit(&mut self, cc: Compiler, lane: &Lane, request: &Request) -> Result<Kit, Problem> {
        let release = match request {
            Request::Named(toolset @ Release::Toolset(_)) => *toolset,
            _ => Release::Plain(cc.family, Some(cc.version.major())),
        };
        let distro = is_packaged(&cc);
        let conda = distro && !matches!(request, Request::Given { .. });
        let mut note = |part: Part, text: Option<String>, required: bool| match text {
            Some(text) => self.found(part.subject(), text),
            None => self.missing.push(Gap {
                need: Need::Part(part, release),
                required,
                distro,
                conda,
            }),
        };
        let describe = |it: &Compiler| located(it.title(), &it.path);
        note(Part::Cc, Some(describe(&cc)), true);
        let cxx = cxx(&cc, request).await?;
        note(Part::Cxx, cxx.as_ref().map(describe), false);

        let mut shared_runtimes = BTreeMap::new();
        for &sanitizer in &lane.sanitizers {
            let runtime = cc.runtime(sanitizer).await;
            let text = runtime.as_ref().map(|it| it.file.display().to_string());
            note(Part::Runtime(sanitizer), text, true);
            shared_runtimes.extend(runtime.and_then(|it| Some((sanitizer, it.shared?))));
        }
        let mut symbolizer = None;
        if cc.family == Family::Clang {
            symbolizer = cc.symbolizer().await;
            let text = symbolizer
                .as_ref()
                .map(|(path, version)| located(version, path));
            // A vendor's clang may have none to be had. The planted bug shows if another will do.
            note(Part::Symbolizer, text, distro);
        }
        Ok(Kit {
            cc,
            cxx,
            symbolizer: symbolizer.map(|(path, _)| path),
            shared_runtimes,
        })
    }

    /// The flag that selects it.
    async fn linker(&mut self, cc: &Compiler, lane: &Lane) -> Result<Option<String>, Problem> {
        match linker::choose(cc, &lane.sanitizers, lane.toolchain.linker.as_deref()).await? {
            Choice::Default => self.found("linker".into(), "the compiler's own choice".into()),
            Choice::Missing(name) if name == "mold" => self.lack(Need::Mold, true),
            Choice::Missing(_) => {
                let major = is_packaged(cc).then(|| cc.version.major());
                self.lack(Need::Lld(Release::Plain(cc.family, major)), true);
            }
            Choice::Use(name) => {
                let flag = linker::flag(&name);
                self.found("linker".into(), name);
                return Ok(Some(flag));
            }
        }
        Ok(None)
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

    async fn cache(&mut self) -> Option<CompilerCache> {
        if let Some(path) = search::program("ccache")
            && search::program("sccache").is_none()
            && conda::installed("sccache").is_none()
            && let Ok(version) = search::version(&path, "ccache").await
        {
            self.found(
                Need::Sccache.subject(),
                located(format!("ccache {version}"), &path),
            );
            return Some(CompilerCache::Ccache(path));
        }
        match self
            .tool(Need::Sccache, &["sccache"], &mut Env::new())
            .await
        {
            Ok(found) => found.map(|(path, _)| CompilerCache::Sccache(path)),
            Err(problem) => {
                let (subject, outcome) = (Need::Sccache.subject(), Outcome::Warning(problem));
                self.checks.push(Check { subject, outcome });
                None
            }
        }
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

async fn cxx(cc: &Compiler, request: &Request) -> Result<Option<Compiler>, Problem> {
    let Request::Given {
        cxx: Some(name),
        source,
        ..
    } = request
    else {
        return Ok(cc.counterpart("c++").await);
    };
    let cxx = locate::given(request, name, "c++").await?;
    let cxx = cxx.ok_or_else(|| not_found(name, source))?;
    if !cc.matches(&cxx) {
        let (c, cxx) = (cc.title(), cxx.title());
        let cause = format!(
            "the C compiler is {c} and the C++ compiler is {cxx}, whose sanitizer runtimes do not mix"
        );
        return Err(
            Problem::new(cause).cure(format!("name one version of one compiler in {source}"))
        );
    }
    Ok(Some(cxx))
}

async fn cxx_library(kit: &Kit, lane: &Lane) -> Option<PathBuf> {
    let name = match flags(&kit.cc, lane).any(|flag| flag == "-stdlib=libc++") {
        true => "libc++.so.1",
        false => "libstdc++.so",
    };
    kit.cxx.as_ref()?.library(name).await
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

fn flags<'a>(cc: &'a Compiler, lane: &'a Lane) -> impl Iterator<Item = &'a String> {
    cc.flags.iter().chain(&lane.build.flags)
}

/// Whether it is the distribution's, so that the distribution has its other parts.
fn is_packaged(cc: &Compiler) -> bool {
    let is_under = |folder| cc.home.starts_with(folder);
    (is_under("/usr") && !is_under("/usr/local")) || is_under("/opt/rh")
}

fn is_from_conda(cc: &Compiler) -> bool {
    cc.home.with_file_name("conda-meta").is_dir()
}

fn located(what: impl std::fmt::Display, path: &Path) -> String {
    format!("{what}  {}", path.display())
}

fn not_found(name: &Path, source: &str) -> Problem {
    Problem::new(format!("cannot find the compiler {}", name.display())).cure(format!(
        "install it, correct {source}, or choose another with --toolchain"
    ))
}
