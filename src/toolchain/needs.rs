//! What a lane can lack, and the packages that hold it. Pure.

use super::memo;
use super::request::Release;
use crate::matrix::Packages;
use crate::model::{Family, Problem, Sanitizer};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    /// A part of a compiler.
    Part(Part, Release),
    CMake,
    Ninja,
    Sccache,
    Mold,
    Lld(Release),
    /// The lane's own. The lists are alternatives, and hold only what is not installed.
    Packages(Packages),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Cc,
    Cxx,
    Runtime(Sanitizer),
    Symbolizer,
}

/// A need that this machine does not meet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    pub need: Need,
    /// Whether the lane cannot run without it.
    pub required: bool,
    /// Whether the distribution's packages would help, and whether conda-forge's would.
    pub distro: bool,
    pub conda: bool,
}

impl Gap {
    /// For one that is not required.
    pub fn advice(&self) -> Problem {
        let effect = match self.need {
            Need::Part(Part::Cxx, _) => "only C can be built",
            Need::Part(..) => "reports may lack names and lines",
            _ => "every new build folder compiles from scratch",
        };
        let problem = Problem::new(format!("{} is missing, so {effect}", self.need.title()));
        problem.cure(if self.distro || self.conda {
            "run `lanes doctor --fix`"
        } else {
            "install it beside the compiler"
        })
    }
}

/// A conda-forge environment. It is made whole, and never changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Environment {
    pub name: String,
    pub packages: Vec<String>,
}

impl Environment {
    fn new(name: String, packages: &[&str], pin: &str) -> Self {
        let packages = packages.iter().map(|name| format!("{name}{pin}")).collect();
        Self { name, packages }
    }

    /// The symbolizer and lld of a clang's version, or else the last before it: a channel can
    /// have a clang and lack either. Apart, neither holds the other back.
    pub fn beside_clang(clang: Release) -> [Self; 2] {
        let pin = clang
            .major()
            .map(|major| format!("<{}", major.saturating_add(1)));
        let pin = pin.unwrap_or_default();
        ["llvm-tools", "lld"].map(|name| Self::new(format!("{clang}-{name}"), &[name], &pin))
    }

    pub fn of_lane(packages: &[String]) -> Self {
        let mut packages = packages.to_vec();
        packages.sort();
        packages.dedup();
        let name = format!("packages-{}", memo::digest(&packages));
        Self { name, packages }
    }
}

impl Need {
    pub fn is_compiler(&self) -> bool {
        matches!(self, Self::Part(Part::Cc, _))
    }

    /// Whether both are parts of a compiler. A lane has only one.
    pub fn is_part_with(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Part(..), Self::Part(..)))
    }

    /// Heads its row in `lanes doctor`.
    pub fn subject(&self) -> String {
        match self {
            Self::Part(part, _) => part.subject(),
            Self::CMake => "CMake".into(),
            Self::Ninja => "Ninja".into(),
            Self::Sccache => "compiler cache".into(),
            Self::Mold | Self::Lld(_) => "linker".into(),
            Self::Packages(_) => "packages".into(),
        }
    }

    /// Names it in a sentence.
    pub fn title(&self) -> String {
        match self {
            Self::Part(Part::Cc, release) => release.to_string(),
            Self::Part(part, release) => format!("the {} of {release}", part.subject()),
            Self::CMake | Self::Ninja => self.subject(),
            Self::Sccache => "sccache".into(),
            Self::Mold => "mold".into(),
            Self::Lld(_) => "lld".into(),
            Self::Packages(Packages { apt, dnf, conda }) => {
                let list = [apt, dnf, conda].into_iter().find(|list| !list.is_empty());
                list.map(|list| list.join(", ")).unwrap_or_default()
            }
        }
    }

    /// Empty where apt has no such thing.
    pub fn apt(&self) -> Vec<String> {
        let versioned = |stem: &str, release: &Release| match release.major() {
            Some(major) => format!("{stem}-{major}"),
            None => stem.to_owned(),
        };
        vec![match self {
            Self::Part(_, Release::Toolset(_)) => return Vec::new(),
            Self::Part(part, release) => match (release.family(), part) {
                // Without recommended packages, gcc comes with no C library to build against.
                (Family::Gcc, Part::Cc) => return vec![release.to_string(), "libc6-dev".into()],
                (Family::Gcc, Part::Cxx) => versioned("g++", release),
                (Family::Gcc, _) if release.major().is_none() => release.to_string(),
                (Family::Gcc, _) => versioned("libgcc", release) + "-dev",
                (Family::Clang, Part::Cc | Part::Cxx) => release.to_string(),
                (Family::Clang, Part::Runtime(_)) => versioned("libclang-rt", release) + "-dev",
                (Family::Clang, Part::Symbolizer) => versioned("llvm", release),
            },
            Self::CMake => "cmake".into(),
            Self::Ninja => "ninja-build".into(),
            Self::Sccache => "sccache".into(),
            Self::Mold => "mold".into(),
            Self::Lld(release) if release.family() == Family::Clang => versioned("lld", release),
            Self::Lld(_) => "lld".into(),
            Self::Packages(packages) => return packages.apt.clone(),
        }]
    }

    pub fn dnf(&self) -> Vec<String> {
        let name = match self {
            Self::Part(part, release) => match (release.family(), part) {
                (Family::Gcc, Part::Cc | Part::Symbolizer) => "gcc".into(),
                (Family::Gcc, Part::Cxx) => "gcc-c++".into(),
                (Family::Gcc, Part::Runtime(sanitizer)) => format!("lib{}", sanitizer.runtime()),
                (Family::Clang, Part::Cc | Part::Cxx) => "clang".into(),
                (Family::Clang, Part::Runtime(_)) => "compiler-rt".into(),
                (Family::Clang, Part::Symbolizer) => "llvm".into(),
            },
            Self::Lld(_) => "lld".to_owned(),
            Self::Packages(packages) => return packages.dnf.clone(),
            _ => return self.apt(),
        };
        vec![match self {
            Self::Part(Part::Runtime(_), toolset @ Release::Toolset(_)) => {
                format!("{toolset}-{name}-devel")
            }
            Self::Part(_, toolset @ Release::Toolset(_)) => format!("{toolset}-{name}"),
            // dnf reads this as a name and a version, so it never installs another version.
            Self::Part(_, Release::Plain(_, Some(major))) => format!("{name}-{major}.*"),
            _ => name,
        }]
    }

    /// In the order in which to make them.
    pub fn conda(&self) -> Vec<Environment> {
        match self {
            Self::Part(_, Release::Toolset(_)) | Self::Mold | Self::Lld(_) => Vec::new(),
            Self::Part(_, release) => {
                let pin = release
                    .major()
                    .map(|major| format!("={major}"))
                    .unwrap_or_default();
                let compiler = |names| Environment::new(release.to_string(), names, &pin);
                match release.family() {
                    Family::Gcc => vec![compiler(&["gcc", "gxx"])],
                    // The compiler comes last, so that it is never found without them.
                    Family::Clang => {
                        let clang = compiler(&["clang", "clangxx", "compiler-rt"]);
                        Environment::beside_clang(*release)
                            .into_iter()
                            .chain([clang])
                            .collect()
                    }
                }
            }
            Self::CMake | Self::Ninja | Self::Sccache => {
                let name = self.title().to_lowercase();
                vec![Environment::new(name.clone(), &[&name], "")]
            }
            Self::Packages(Packages { conda, .. }) if conda.is_empty() => Vec::new(),
            Self::Packages(Packages { conda, .. }) => vec![Environment::of_lane(conda)],
        }
    }
}

impl Part {
    pub fn subject(self) -> String {
        match self {
            Self::Cc => "C compiler".into(),
            Self::Cxx => "C++ compiler".into(),
            Self::Runtime(sanitizer) => format!("{} runtime", sanitizer.runtime()),
            Self::Symbolizer => "symbolizer".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(release: &str, manager: fn(&Need) -> Vec<String>) -> String {
        let release = Release::parse(release).unwrap();
        let parts = [Part::Cxx, Part::Runtime(Sanitizer::Thread)];
        parts
            .map(|part| manager(&Need::Part(part, release)))
            .concat()
            .join(" ")
    }

    #[test]
    fn one_version_drives_every_name() {
        assert_eq!(names("clang-16", Need::apt), "clang-16 libclang-rt-16-dev");
        assert_eq!(names("gcc-13", Need::apt), "g++-13 libgcc-13-dev");
        assert_eq!(names("gcc", Need::dnf), "gcc-c++ libtsan");
        assert_eq!(names("clang-19", Need::dnf), "clang-19.* compiler-rt-19.*");
        assert_eq!(
            names("gcc-toolset-13", Need::dnf),
            "gcc-toolset-13-gcc-c++ gcc-toolset-13-libtsan-devel"
        );
        assert_eq!(names("gcc-toolset-13", Need::apt), "");
    }
}
