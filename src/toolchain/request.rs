//! Which compiler a lane asks for, and what a compiler's file name says. Pure.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::matrix::ToolchainSpec;
use crate::model::{Failure, Family, Problem, Version};

/// Programs that go before the compiler in `CC`, or pose as it through a link.
pub const LAUNCHERS: [&str; 5] = ["ccache", "sccache", "distcc", "icecc", "buildcache"];

/// A compiler as package managers know it: `gcc`, `clang-19` or `gcc-toolset-13`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    Plain(Family, Option<u32>),
    Toolset(u32),
}

impl Release {
    pub fn parse(name: &str) -> Option<Self> {
        let (stem, major) = match name.rsplit_once('-') {
            Some((stem, digits)) if !digits.starts_with(['+', '0']) => {
                (stem, Some(digits.parse().ok()?))
            }
            _ => (name, None),
        };
        match stem {
            "gcc" => Some(Self::Plain(Family::Gcc, major)),
            "clang" => Some(Self::Plain(Family::Clang, major)),
            "gcc-toolset" => major.map(Self::Toolset),
            _ => None,
        }
    }

    pub fn family(self) -> Family {
        match self {
            Self::Plain(family, _) => family,
            Self::Toolset(_) => Family::Gcc,
        }
    }

    pub fn major(self) -> Option<u32> {
        match self {
            Self::Plain(_, major) => major,
            Self::Toolset(major) => Some(major),
        }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Plain(family, None) => write!(f, "{family}"),
            Self::Plain(family, Some(major)) => write!(f, "{family}-{major}"),
            Self::Toolset(major) => write!(f, "gcc-toolset-{major}"),
        }
    }
}

/// The parts of a name such as `x86_64-linux-gnu-g++-12`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DriverName<'a> {
    pub prefix: &'a str,
    driver: &'a str,
    suffix: &'a str,
}

const DRIVERS: [(&str, &str); 4] = [
    ("clang", "clang++"),
    ("gcc", "g++"),
    ("icx", "icpx"),
    ("cc", "c++"),
];

impl<'a> DriverName<'a> {
    pub fn of(path: &'a Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        let mut drivers = DRIVERS.iter().flat_map(|&(c, cxx)| [cxx, c]);
        drivers.find_map(|driver| {
            let (prefix, suffix) = name.rsplit_once(driver)?;
            let stands_alone = !suffix.starts_with(char::is_alphabetic);
            stands_alone.then_some(Self {
                prefix,
                driver,
                suffix,
            })
        })
    }

    pub fn is_cxx(self) -> bool {
        DRIVERS.iter().any(|&(_, cxx)| cxx == self.driver)
    }

    /// Names that the other language's driver may have, the likeliest first.
    pub fn counterparts(self) -> Vec<String> {
        let pairs = DRIVERS.iter().flat_map(|&(c, cxx)| [(c, cxx), (cxx, c)]);
        pairs
            .filter(|&(this, _)| this == self.driver)
            .flat_map(|(_, other)| [self.suffix, ""].map(|end| [self.prefix, other, end].concat()))
            .collect()
    }

    fn release(self) -> Option<Release> {
        let (c, _) = DRIVERS
            .iter()
            .find(|&&(c, cxx)| [c, cxx].contains(&self.driver))?;
        Release::parse(&[c, self.suffix].concat())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// Whatever is installed.
    Any,
    Named(Release),
    /// From the matrix, or from `CC` and `CXX`. At least one of the two is there.
    Given {
        cc: Option<PathBuf>,
        cxx: Option<PathBuf>,
        flags: Vec<String>,
        /// Where the user can change them.
        source: &'static str,
    },
}

impl Request {
    pub fn from_environment(spec: &ToolchainSpec) -> Result<Self, Failure> {
        let variable = |name| std::env::var(name).unwrap_or_default();
        Self::new(spec, &variable("CC"), &variable("CXX"))
    }

    fn new(spec: &ToolchainSpec, cc: &str, cxx: &str) -> Result<Self, Failure> {
        if spec.cc.is_some() || spec.cxx.is_some() {
            return Ok(Self::Given {
                cc: spec.cc.clone(),
                cxx: spec.cxx.clone(),
                flags: Vec::new(),
                source: "`cc` and `cxx` under `toolchains` in the matrix",
            });
        }
        if let Some(name) = &spec.name {
            return Release::parse(name).map(Self::Named).ok_or_else(|| {
                Failure::Usage(Problem::new(format!("unknown toolchain `{name}`")).cure(
                    "use gcc, gcc-N, clang, clang-N or gcc-toolset-N, \
                     or give its `cc` and `cxx` under `toolchains` in the matrix",
                ))
            });
        }
        let (cc, c_flags) = command("CC", cc)?;
        let (cxx, cxx_flags) = command("CXX", cxx)?;
        if cc.is_none() && cxx.is_none() {
            return Ok(Self::Any);
        }
        if !cxx_flags.is_empty() && cxx_flags != c_flags {
            let problem = Problem::new("CXX has arguments that differ from those in CC")
                .cure("give both the same arguments, and move the rest to CFLAGS and CXXFLAGS");
            return Err(problem.into());
        }
        Ok(Self::Given {
            cc,
            cxx,
            flags: c_flags,
            source: "the variables CC and CXX",
        })
    }

    /// The compiler that the name stands for.
    pub fn release(&self) -> Option<Release> {
        match self {
            Self::Any => None,
            Self::Named(release) => Some(*release),
            Self::Given { cc, cxx, .. } => DriverName::of(cc.as_ref().or(cxx.as_ref())?)?.release(),
        }
    }

    pub fn guess(&self) -> (Option<Family>, Option<Version>) {
        let release = self.release();
        let major = release.and_then(Release::major);
        (
            release.map(Release::family),
            major.map(|major| Version(vec![major])),
        )
    }
}

/// Splits a value such as `ccache gcc -m32` into the compiler and its arguments.
fn command(variable: &str, value: &str) -> Result<(Option<PathBuf>, Vec<String>), Problem> {
    // As in CMake, a path with a space in it needs no quotes.
    if value.contains('/') && Path::new(value).is_file() {
        return Ok((Some(value.into()), Vec::new()));
    }
    let words = shlex::split(value).ok_or_else(|| {
        Problem::new(format!("{variable} has an unclosed quote: {value}"))
            .cure(format!("correct or unset {variable}"))
    })?;
    let is_launcher = |word: &String| LAUNCHERS.iter().any(|name| Path::new(word).ends_with(name));
    let mut words = words.into_iter().skip_while(is_launcher);
    Ok((words.next().map(PathBuf::from), words.collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_names_survive_a_round_trip_and_others_are_refused() {
        for name in ["gcc", "gcc-13", "clang", "clang-19", "gcc-toolset-13"] {
            assert_eq!(Release::parse(name).unwrap().to_string(), name);
        }
        for name in [
            "",
            "gcc-",
            "gcc-+1",
            "gcc-toolset",
            "clang-19.1",
            "g++",
            "-y",
        ] {
            assert_eq!(Release::parse(name), None, "{name}");
        }
    }

    #[test]
    fn a_counterpart_keeps_target_and_version() {
        for (name, other) in [
            ("x86_64-linux-gnu-gcc-12", "x86_64-linux-gnu-g++-12"),
            ("clang++-19", "clang-19"),
            ("/opt/gcc/bin/cc", "c++"),
            ("mpicc", "mpic++"),
        ] {
            let name = DriverName::of(Path::new(name)).unwrap();
            assert_eq!(name.counterparts()[0], other);
        }
        assert_eq!(DriverName::of(Path::new("sccache")), None);
    }

    #[test]
    fn cc_loses_its_launcher_and_keeps_its_arguments() {
        let request = Request::new(&ToolchainSpec::default(), "/bin/ccache gcc-9 -m32", "");
        let request = request.unwrap();
        assert_eq!(request.guess(), (Some(Family::Gcc), Some(Version(vec![9]))));
        assert!(matches!(request, Request::Given { flags, .. } if flags == ["-m32"]));
    }

    #[test]
    fn arguments_of_cxx_are_never_dropped() {
        let spec = ToolchainSpec::default();
        assert!(Request::new(&spec, "clang", "clang++ -stdlib=libc++").is_err());
        assert!(Request::new(&spec, "gcc -m32", "g++ -m32").is_ok());
    }
}
