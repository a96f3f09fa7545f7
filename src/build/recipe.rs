//! Every file and command of a lane's build, as plain data.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::flags::{self, Links};
use super::sccache;
use crate::matrix::Lane;
use crate::model::{Family, Sanitizer};
use crate::process::Spec;
use crate::runtime::perturb::{self, Target};
use crate::runtime::{BRIDGE, BRIDGE_VERSION, CANARY, CAPTURE, LEAKS, LIBRARY_CANARY};
use crate::toolchain::{CompilerCache, Toolchain};

/// The folder of a build tree that holds the wrappers and the runtime objects.
pub const KIT: &str = "_lanes";

const POLICY: &str = "CMAKE_POLICY_VERSION_MINIMUM";

/// How instrumented programs must be started in configure and build.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    pub variables: BTreeMap<OsString, Option<OsString>>,
    pub fixed_addresses: bool,
    pub tag: Option<u64>,
}

pub struct Recipe<'a> {
    pub lane: &'a Lane,
    pub tools: &'a Toolchain,
    pub root: &'a Path,
    /// The CMake build tree.
    pub folder: &'a Path,
}

impl Recipe<'_> {
    pub fn kit(&self) -> PathBuf {
        self.folder.join(KIT)
    }

    /// Projects that glob for sources know to leave `CMakeFiles` out.
    pub fn kit_source(&self, name: &str) -> PathBuf {
        self.kit().join("CMakeFiles").join(name)
    }

    pub fn source(&self) -> &Path {
        self.lane.build.source.as_deref().unwrap_or(self.root)
    }

    fn in_kit(&self, name: &str) -> String {
        self.kit().join(name).to_string_lossy().into_owned()
    }

    /// Each language with its real compiler.
    fn compilers(&self) -> impl Iterator<Item = (&'static str, &Path)> {
        let cxx = self.tools.cxx.as_deref().map(|cxx| ("CXX", cxx));
        std::iter::once(("C", self.tools.cc.as_path())).chain(cxx)
    }

    /// It keeps the compiler's name, which CMake and projects go by.
    pub fn wrapper(&self, language: &str) -> Option<PathBuf> {
        let (_, compiler) = self.compilers().find(|(each, _)| *each == language)?;
        let folder = self.kit().join(language.to_lowercase());
        Some(folder.join(compiler.file_name()?))
    }

    pub fn preloaded_capture(&self) -> PathBuf {
        self.kit().join("capture.so")
    }

    fn has(&self, sanitizer: Sanitizer) -> bool {
        self.lane.sanitizers.contains(&sanitizer)
    }

    fn links(&self) -> Links {
        let (family, tsan) = (self.tools.family, self.has(Sanitizer::Thread));
        let perturbation = |object, target| {
            [
                vec![self.in_kit(object)],
                perturb::link_args(target, tsan, family),
                vec![
                    "-Wl,--push-state,--as-needed".into(),
                    self.in_kit("bridge.so"),
                    "-Wl,--pop-state".into(),
                ],
            ]
            .concat()
        };
        let (mut executable, mut library) =
            (vec![self.in_kit("capture.o"), "-ldl".into()], Vec::new());
        if family == Family::Clang {
            executable.push("-Wl,--allow-multiple-definition".into());
            // clang leaves the runtime to the executable, which `--no-undefined` forbids.
            library.push("-Wl,-z,undefs".into());
            // A C program may load a C++ library, whose checks need the runtime's C++ part.
            if let Some(cxx) = self.tools.cxx_library.as_ref()
                && self.has(Sanitizer::Undefined)
            {
                executable.push("-fsanitize-link-c++-runtime".into());
                executable.push(cxx.to_string_lossy().into_owned());
            }
        }
        Links {
            executable,
            library,
            executable_perturbation: perturbation("perturb.o", Target::Executable),
            library_perturbation: perturbation("perturb_shared.o", Target::SharedLibrary),
        }
    }

    /// The kit's files with their text. A script starts with `#!`.
    pub fn files(&self) -> Vec<(PathBuf, String)> {
        let sources = [
            CAPTURE,
            LEAKS,
            BRIDGE,
            BRIDGE_VERSION,
            CANARY,
            LIBRARY_CANARY,
        ];
        let mut files: Vec<_> = sources
            .iter()
            .chain(perturb::SOURCES)
            .map(|(name, text)| (self.kit_source(name), text.to_string()))
            .collect();
        files.push((self.kit().join("pin.cmake"), self.pin()));
        let scanner = self.tools.scanner.as_deref().map(flags::scanner);
        files.extend(scanner.map(|script| (self.kit().join("scan-deps"), script)));
        let links = self.links();
        for (language, compiler) in self.compilers() {
            let wrapper = self.wrapper(language).unwrap_or_default();
            let mut inner = compiler.to_path_buf();
            if let Some(CompilerCache::Sccache(_)) = self.tools.cache {
                inner = wrapper
                    .with_file_name("cached")
                    .join(wrapper.file_name().unwrap_or_default());
                files.push((
                    inner.clone(),
                    sccache::compiler(compiler, &self.tools.version),
                ));
            }
            files.push((
                wrapper,
                flags::wrapper(compiler, &inner, self.lane, self.tools, &links),
            ));
        }
        files
    }

    /// Holds the wrappers in place against a project or toolchain file that sets a compiler.
    fn pin(&self) -> String {
        let mut text = String::from("include_guard(GLOBAL)\n");
        for (language, _) in self.compilers() {
            let wrapper = self.wrapper(language).unwrap_or_default();
            let set = format!(
                "set(CMAKE_{language}_COMPILER [==[{}]==]",
                wrapper.display()
            );
            text += &format!(
                "function(_lanes_pin_{language} variable access)
  if(access MATCHES \"MODIFIED|REMOVED\")
    {set} PARENT_SCOPE)
  endif()
endfunction()
{set})
variable_watch(CMAKE_{language}_COMPILER _lanes_pin_{language})
cmake_language(DEFER CALL set CMAKE_{language}_COMPILER [==[{0}]==] CACHE FILEPATH \"\" FORCE)
",
                wrapper.display()
            );
        }
        text
    }

    /// Compiles the runtime objects. Only the bridge is instrumented.
    pub fn kit_commands(&self) -> Vec<Spec> {
        let tsan = self.has(Sanitizer::Thread);
        let machine = self.lane.build.flags.iter().filter(|flag| {
            ["-m32", "-m64", "--target=", "--sysroot="]
                .iter()
                .any(|start| flag.starts_with(start))
        });
        let cc = Spec::new(&self.tools.cc)
            .args(self.tools.flags.iter().chain(machine))
            .args([
                "-O2",
                "-fPIC",
                "-w",
                "-fno-sanitize=all",
                "-U_FORTIFY_SOURCE",
            ])
            .envs(&self.tools.env)
            .cwd(self.kit());
        let traceable = cc
            .clone()
            .args(["-g1", "-fno-omit-frame-pointer", "-fno-builtin"]);
        let capture = traceable.clone().arg(self.kit_source(CAPTURE.0));
        let bridge = traceable
            .args(flags::bridged(self.lane).map(|each| format!("-fsanitize={each}")))
            .arg(self.kit_source(BRIDGE.0))
            .args(["-shared", "-pthread", "-o", "bridge.so", "-Xlinker"])
            .arg(format!(
                "--version-script={}",
                self.kit_source(BRIDGE_VERSION.0).display()
            ));
        let finds_leaks = self.has(Sanitizer::Address) || self.has(Sanitizer::Leak);
        let perturb = |target, object| {
            let args = perturb::compile_args(target, tsan);
            let cc = cc.clone().args(args);
            cc.arg(self.kit_source(perturb::SOURCES[0].0))
                .args(["-c", "-o", object])
        };
        vec![
            perturb(Target::Executable, "perturb.o"),
            perturb(Target::SharedLibrary, "perturb_shared.o"),
            bridge,
            capture.clone().args(["-shared", "-o", "capture.so"]),
            capture
                .args(finds_leaks.then_some("-DLANES_LEAKS"))
                .args(["-c", "-o", "capture.o"]),
        ]
    }

    /// Any tool that works on the build tree.
    pub fn tool(&self, program: &Path, environment: &Environment) -> Spec {
        let mut spec = Spec::new(program).envs(&self.tools.env).cwd(self.source());
        // An ExternalProject finds its compilers here.
        for (language, variable) in [("C", "CC"), ("CXX", "CXX")] {
            spec = spec.env_remove(format!("CMAKE_{language}_COMPILER_LAUNCHER"));
            if let Some(wrapper) = self.wrapper(language) {
                spec = spec.env(variable, wrapper);
            }
        }
        // CMake 4 refuses a project, or a dependency, that says it can do with less than 3.5.
        if self.tools.cmake_version.major() >= 4 && std::env::var_os(POLICY).is_none() {
            spec = spec.env(POLICY, "3.5");
        }
        spec.env.extend(environment.variables.clone());
        spec.fixed_addresses = environment.fixed_addresses;
        spec.tag = environment.tag;
        spec
    }

    pub fn configure(&self, environment: &Environment) -> Spec {
        let build = &self.lane.build;
        let mut defines = vec![
            format!("CMAKE_MAKE_PROGRAM={}", self.tools.ninja.display()),
            format!("CMAKE_PROJECT_INCLUDE_BEFORE={}", self.in_kit("pin.cmake")),
            "CMAKE_EXPORT_COMPILE_COMMANDS=ON".into(),
        ];
        for (language, _) in self.compilers() {
            let wrapper = self.wrapper(language).unwrap_or_default();
            defines.push(format!("CMAKE_{language}_COMPILER={}", wrapper.display()));
        }
        let kind = flags::build_type(self.lane).or(build.preset.is_none().then_some("Debug"));
        defines.extend(kind.map(|kind| format!("CMAKE_BUILD_TYPE={kind}")));
        // Linkers list the kit's objects without quoting, and Ninja would misread their paths.
        let is_plain = |c: char| c.is_alphanumeric() || "/._-+".contains(c);
        if !self.folder.to_string_lossy().chars().all(is_plain) {
            defines.push("CMAKE_LINK_DEPENDS_USE_LINKER=OFF".into());
        }
        if self.tools.scanner.is_some() {
            defines.push(format!(
                "CMAKE_CXX_COMPILER_CLANG_SCAN_DEPS={}",
                self.in_kit("scan-deps")
            ));
        }
        defines.extend(
            build
                .defines
                .iter()
                .map(|(key, value)| format!("{key}={value}")),
        );
        self.tool(&self.tools.cmake, environment)
            .args(build.preset.iter().map(|name| format!("--preset={name}")))
            .arg("-S")
            .arg(self.source())
            .arg("-B")
            .arg(self.folder)
            .args(["-G", "Ninja"])
            .args(defines.iter().map(|define| format!("-D{define}")))
    }

    /// The entries of the tree's `CMakeCache.txt`, each as its name, type and value.
    pub fn cache_entries(&self) -> Vec<[String; 3]> {
        let cache = std::fs::read(self.folder.join("CMakeCache.txt")).unwrap_or_default();
        let entry = |line: &str| {
            let (key, value) = line.split_once('=')?;
            let (name, kind) = key.split_once(':')?;
            Some([name, kind, value].map(String::from))
        };
        let cache = String::from_utf8_lossy(&cache);
        cache
            .lines()
            .filter(|line| !line.starts_with(['#', '/']))
            .filter_map(entry)
            .collect()
    }

    /// Most projects have an option for their tests, and no two call it the same.
    pub fn how_to_get_tests(&self) -> String {
        let is_off = |[name, kind, value]: &[String; 3]| {
            let (name, value) = (name.to_uppercase(), value.to_uppercase());
            let is_negative = ["DISABLE", "SKIP", "NO_"]
                .iter()
                .any(|word| name.contains(word));
            kind == "BOOL"
                && name.contains("TEST")
                && !is_negative
                && ["OFF", "0", "FALSE", "NO"].contains(&&*value)
        };
        let entries = self.cache_entries().into_iter().filter(is_off).take(5);
        let flags: Vec<_> = entries.map(|[name, ..]| format!("-D {name}=ON")).collect();
        if flags.is_empty() {
            return "check `build.targets`, and that the top CMakeLists.txt calls enable_testing()"
                .into();
        }
        format!(
            "switch them on, on the command line or in `build.defines`: {}",
            flags.join(", or ")
        )
    }

    pub fn ninja(&self, environment: &Environment) -> Spec {
        self.tool(&self.tools.ninja, environment).cwd(self.folder)
    }

    /// One command for each target, in order.
    pub fn compile(&self, environment: &Environment) -> Vec<Spec> {
        let jobs = self.lane.build.jobs.map(|jobs| format!("-j{jobs}"));
        let ninja = self.ninja(environment).args(["-k", "0"]).args(jobs);
        if self.lane.build.targets.is_empty() {
            return vec![ninja];
        }
        let targets = self.lane.build.targets.iter();
        targets
            .map(|target| ninja.clone().args(["--", target]))
            .collect()
    }
}
