//! Asks a compiler what it is, and where the parts that belong to it are.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::request::DriverName;
use super::{conda, installer, memo, search};
use crate::model::{Family, Problem, Sanitizer, Version};
use crate::process::Spec;

/// Variables that change what a compiler finds.
const STEERING: [&str; 7] = [
    "PATH",
    "LIBRARY_PATH",
    "LD_LIBRARY_PATH",
    "COMPILER_PATH",
    "GCC_EXEC_PREFIX",
    "CCC_OVERRIDE_OPTIONS",
    "CLANG_NO_DEFAULT_CONFIG",
];

pub type Env = BTreeMap<String, String>;

#[derive(Clone, Debug)]
pub struct Compiler {
    pub family: Family,
    pub version: Version,
    pub path: PathBuf,
    /// Before its links were followed.
    found_at: PathBuf,
    /// The folder of the program that does the work, where its companions are.
    pub home: PathBuf,
    pub flags: Vec<String>,
    pub env: Env,
    /// Changes whenever its answers may.
    pub basis: String,
}

pub struct Runtime {
    /// What a program is linked with.
    pub file: PathBuf,
    pub shared: Option<PathBuf>,
}

impl Compiler {
    /// `language` is what `-x` takes.
    pub async fn identify(
        found_at: &Path,
        language: &str,
        flags: &[String],
        env: &Env,
    ) -> Result<Self, Problem> {
        let path = search::resolve(found_at);
        let real = path.canonicalize().unwrap_or_else(|_| path.clone());
        let folder = real.parent().unwrap_or(&real);
        // clang reads configuration files from its folder.
        let context = (STEERING.map(env::var_os), memo::stamp(folder));
        let is_driver = |name: &str| DriverName::of(Path::new(name)).is_some();
        let basis = memo::stamp_of_tool(&path, is_driver).map(|it| memo::digest((it, &context)));
        let spec = Spec::new(&path).envs(env).args(flags);
        let spec = spec.args(["-v", "-dM", "-E", "-x", language, "/dev/null"]);
        let read = |text: &str| Some((identity(text)?, text.to_owned()));
        let answer = memo::ask(&spec, basis.as_deref(), read).await;
        let ((family, version), text) = answer.map_err(|output| {
            Problem::new(format!("{} is not a working gcc or clang", path.display()))
                .detail(installer::tail(&output))
                .cure("repair it, or choose another with --toolchain")
        })?;
        let home = text
            .lines()
            .find_map(|line| line.strip_prefix("InstalledDir: "));
        Ok(Self {
            family,
            version,
            // A wrapper is asked on every run, and this answer stands for it in later questions.
            basis: memo::digest((memo::stamp(&real), context, &text)),
            home: home.map_or(folder, Path::new).to_owned(),
            path,
            found_at: found_at.to_owned(),
            flags: flags.to_vec(),
            env: env.clone(),
        })
    }

    pub fn command(&self) -> Spec {
        Spec::new(&self.path).envs(&self.env).args(&self.flags)
    }

    pub fn title(&self) -> String {
        format!("{} {}", self.family, self.version)
    }

    /// Whether the two share one sanitizer runtime.
    pub fn matches(&self, other: &Self) -> bool {
        self.family == other.family && self.version.major() == other.version.major()
    }

    /// The driver of the same version for the other language, which is `language`.
    pub async fn counterpart(&self, language: &str) -> Option<Self> {
        let beside = [&self.found_at, &self.path].into_iter().flat_map(|path| {
            let names = DriverName::of(path).map(DriverName::counterparts);
            names
                .into_iter()
                .flatten()
                .map(|name| path.with_file_name(name))
        });
        // A lone wrapper or link has no neighbour.
        let driver = match (self.family, language) {
            (Family::Gcc, "c") => "gcc",
            (Family::Gcc, _) => "g++",
            (Family::Clang, "c") => "clang",
            (Family::Clang, _) => "clang++",
        };
        let versioned = format!("{driver}-{}", self.version.major());
        let elsewhere = [self.home.join(driver), versioned.into(), driver.into()];
        for path in beside.chain(elsewhere).filter_map(search::compiler) {
            match Self::identify(&path, language, &self.flags, &self.env).await {
                Ok(other) if self.matches(&other) => return Some(other),
                _ => {}
            }
        }
        None
    }

    /// A program beside it, or else on the `PATH` that it runs with.
    pub fn companion(&self, name: &str) -> Option<PathBuf> {
        let path = self.env.get("PATH").map(Into::into).or(env::var_os("PATH"));
        search::program(self.home.join(name)).or_else(|| which::which_in(name, path, "/").ok())
    }

    /// The one of the same version, or the one that was installed with it from conda-forge.
    pub async fn symbolizer(&self) -> Option<(PathBuf, Version)> {
        let (name, major) = ("llvm-symbolizer", self.version.major());
        let is_ours = |path: &Path| conda::folder().is_some_and(|it| path.starts_with(it));
        let names = [name.to_owned(), format!("{name}-{major}")];
        for path in names.iter().filter_map(|name| self.companion(name)) {
            match search::version(&path, name).await {
                Ok(version) if version.major() == major || is_ours(&path) => {
                    return Some((path, version));
                }
                _ => {}
            }
        }
        None
    }

    /// The file that the linker would take for a library such as `libstdc++.so`.
    pub async fn library(&self, name: &str) -> Option<PathBuf> {
        let spec = self.command().arg(format!("-print-file-name={name}"));
        let read = |text: &str| real_library(Path::new(text.lines().next()?));
        memo::ask(&spec, Some(&self.basis), read).await.ok()
    }

    pub async fn runtime(&self, sanitizer: Sanitizer) -> Option<Runtime> {
        let name = sanitizer.runtime();
        if self.family == Family::Gcc {
            let shared = self.library(&format!("lib{name}.so")).await;
            let file = match &shared {
                Some(file) => file.clone(),
                None => self.static_only(name).await?,
            };
            return Some(Runtime { file, shared });
        }
        // Only clang knows which of its layouts it has, so read the link command that it plans.
        let spec = self.command().arg(format!("-fsanitize={sanitizer}"));
        let spec = spec.args(["-###", "-x", "c", "/dev/null"]);
        let read = |text: &str| planned_runtime(text, name).filter(|file| file.is_file());
        let file = memo::ask(&spec, Some(&self.basis), read).await.ok()?;
        let shared = Some(file.with_extension("so")).filter(|file| file.is_file());
        Some(Runtime { file, shared })
    }

    /// The archive of a gcc that was built without shared runtimes. One that has them, and has
    /// lost this one, would still try to link with it.
    async fn static_only(&self, name: &str) -> Option<PathBuf> {
        let archive = self.library(&format!("lib{name}.a")).await?;
        let shared = archive.with_extension("so").symlink_metadata();
        shared.is_err().then_some(archive)
    }
}

/// Reads the predefined macros. clang defines gcc's too.
fn identity(macros: &str) -> Option<(Family, Version)> {
    let version = |names: [&str; 3]| {
        let numbers = names.iter().map(|name| {
            let (_, rest) = macros.split_once(&format!("#define {name} "))?;
            rest.lines().next()?.trim().parse().ok()
        });
        numbers.collect::<Option<_>>().map(Version)
    };
    let clang = version(["__clang_major__", "__clang_minor__", "__clang_patchlevel__"]);
    let gcc = || version(["__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__"]);
    clang
        .map(|version| (Family::Clang, version))
        .or_else(|| Some((Family::Gcc, gcc()?)))
}

fn planned_runtime(commands: &str, name: &str) -> Option<PathBuf> {
    let stem = format!("/libclang_rt.{name}");
    let mut words = commands.lines().filter_map(shlex::split).flatten();
    let is_runtime = |word: &String| {
        word.rsplit_once(&stem).is_some_and(|(_, rest)| {
            let is_part = rest.starts_with("_static") || rest.starts_with("-preinit");
            !is_part && (rest.ends_with(".a") || rest.ends_with(".so"))
        })
    };
    words.find(is_runtime).map(PathBuf::from)
}

/// Looks through links, and through the linker scripts with which Red Hat's gcc points at
/// libraries that other packages hold.
fn real_library(path: &Path) -> Option<PathBuf> {
    // A compiler that does not find a library prints its bare name.
    let real = path.canonicalize().ok().filter(|_| path.is_absolute())?;
    if memo::is_elf(&real) || real.extension().is_some_and(|end| end == "a") {
        return Some(real);
    }
    let script = fs::read_to_string(&real).ok()?;
    let mut words = script.split(|c: char| c.is_whitespace() || "(),".contains(c));
    let target = Path::new(words.find(|word| word.starts_with('/') && word.contains(".so"))?);
    target.canonicalize().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_linker_script_counts_only_if_its_library_is_there() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path().canonicalize().unwrap();
        let (script, library) = (folder.join("libtsan.so"), folder.join("libtsan.so.2"));
        let text = format!("/* GNU ld script */\nINPUT ( {} )", library.display());
        fs::write(&script, text).unwrap();
        assert_eq!(real_library(&script), None);
        fs::write(&library, "\x7fELF").unwrap();
        assert_eq!(real_library(&script), Some(library));
    }

    #[test]
    fn the_runtime_is_told_from_its_helpers() {
        let plan = r#" "ld" "/a b/libclang_rt.asan_static.a" "/a b/libclang_rt.asan.a""#;
        let expected = PathBuf::from("/a b/libclang_rt.asan.a");
        assert_eq!(planned_runtime(plan, "asan"), Some(expected));
    }
}
