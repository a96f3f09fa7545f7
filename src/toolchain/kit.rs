//! The part of a survey that covers the compiler: its drivers, runtimes, symbolizer and linker.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::compiler::Compiler;
use super::linker::{self, Choice};
use super::locate;
use super::needs::{Gap, Need, Part};
use super::request::{Release, Request};
use super::survey::{Survey, located};
use crate::matrix::Lane;
use crate::model::{Family, Problem, Sanitizer};

/// A compiler, and what belongs to it.
pub struct Kit {
    pub cc: Compiler,
    pub cxx: Option<Compiler>,
    pub symbolizer: Option<PathBuf>,
    pub shared_runtimes: BTreeMap<Sanitizer, PathBuf>,
    pub cxx_library: Option<PathBuf>,
    pub link_flags: Vec<String>,
}

impl Kit {
    pub fn is_from_conda(&self) -> bool {
        self.cc.home.with_file_name("conda-meta").is_dir()
    }
}

impl Survey {
    /// Starts the survey. `None` if the compiler, or a part that the lane requires, is missing.
    pub async fn compiler(
        &mut self,
        lane: &Lane,
        request: &Request,
    ) -> Result<Option<Kit>, Problem> {
        let cc = locate::compiler(request).await?;
        let family = cc.as_ref().map(|cc| cc.family).or(request.guess().0);
        if family == Some(Family::Gcc) && lane.sanitizers.contains(&Sanitizer::Memory) {
            return Err(Problem::new("gcc has no MemorySanitizer; only clang has")
                .cure("pass `--toolchain clang`, or give the lane `toolchain: clang`"));
        }
        let Some(cc) = cc else {
            return self.lack_compiler(lane, request).map(|()| None);
        };
        let release = Release::Plain(cc.family, Some(cc.version.major()));
        let mut kit = self.kit(cc, lane, request).await?;
        // A user who cannot complete the system's compiler gets conda-forge's of that version.
        if self.missing.iter().any(|gap| gap.conda)
            && let Some(cc) = locate::from_conda(release).await?
        {
            *self = Self::default();
            kit = self.kit(cc, lane, request).await?;
        }
        if self.missing.iter().any(|gap| gap.required) {
            return Ok(None);
        }
        kit.link_flags.extend(self.linker(&kit.cc, lane).await?);
        kit.cxx_library = cxx_library(&kit, lane).await;
        // clang links its runtimes in, unless it is told not to.
        let shares = kit.cc.family == Family::Gcc
            || flags(&kit.cc, lane).any(|flag| flag.starts_with("-shared-lib"));
        let runtimes = kit.shared_runtimes.values().filter(|_| shares);
        kit.link_flags
            .extend(linker::rpaths(runtimes.chain(&kit.cxx_library)));
        Ok(Some(kit))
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
            cxx_library: None,
            link_flags: Vec::new(),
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

fn flags<'a>(cc: &'a Compiler, lane: &'a Lane) -> impl Iterator<Item = &'a String> {
    cc.flags.iter().chain(&lane.build.flags)
}

/// Whether it is the distribution's, so that the distribution has its other parts.
fn is_packaged(cc: &Compiler) -> bool {
    let is_under = |folder| cc.home.starts_with(folder);
    (is_under("/usr") && !is_under("/usr/local")) || is_under("/opt/rh")
}

fn not_found(name: &Path, source: &str) -> Problem {
    Problem::new(format!("cannot find the compiler {}", name.display())).cure(format!(
        "install it, correct {source}, or choose another with --toolchain"
    ))
}
