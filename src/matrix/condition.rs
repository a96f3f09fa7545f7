//! The conditions of `when`, and whether they hold on a machine.

use std::cmp::Ordering;

use schemars::Schema;

use super::file::Condition;
use super::mistake::Mistake;
use super::read::{Context, List, Scalar, Value, one};
use super::scalars::{one_of, words};
use crate::model::{Facts, Family, Version};

impl Condition {
    /// What is not known of a compiler that is not installed matches nothing.
    pub fn holds(&self, facts: &Facts) -> Result<bool, Mistake> {
        let version = one(&self.version)?;
        let gpu = one(&self.gpu)?;
        Ok(
            any(&self.compiler, |family| facts.compiler == Some(*family))?
                && any(&self.os, |os| facts.os.contains(&os.0))?
                && any(&self.arch, |arch| arch.0 == canonical(&facts.arch))?
                && version.is_none_or(|range| facts.version.as_ref().is_some_and(|v| range.has(v)))
                && gpu.is_none_or(|gpu| gpu == facts.gpu),
        )
    }
}

fn any<T>(choices: &List<Value<T>>, holds: impl Fn(&T) -> bool) -> Result<bool, Mistake> {
    let choices: Vec<_> = choices.0.iter().map(Value::get).collect::<Result<_, _>>()?;
    Ok(choices.is_empty() || choices.into_iter().any(holds))
}

impl Scalar for Family {
    fn parse(text: &str, _: &Context) -> Result<Self, Mistake> {
        match text.to_lowercase().as_str() {
            "gcc" => Ok(Self::Gcc),
            "clang" => Ok(Self::Clang),
            _ => Err(Mistake::unknown("compiler", text, ["gcc", "clang"])),
        }
    }

    fn split(text: &str) -> Result<Vec<String>, Mistake> {
        words(text)
    }

    fn schema() -> Schema {
        one_of(&["gcc", "clang"])
    }
}

/// A closed list, since a misspelt condition would silently never hold.
const SYSTEMS: &str = "linux macos debian ubuntu fedora rhel centos rocky almalinux ol amzn \
    suse opensuse opensuse-leap opensuse-tumbleweed sles arch manjaro alpine gentoo nixos void \
    linuxmint pop raspbian kali azurelinux mariner openeuler photon wolfi";

#[derive(Clone, Debug)]
pub struct Os(String);

impl Scalar for Os {
    fn parse(text: &str, _: &Context) -> Result<Self, Mistake> {
        let name = text.to_lowercase();
        if !SYSTEMS.split(' ').any(|known| known == name) {
            return Err(Mistake::unknown("os", text, SYSTEMS.split(' ')));
        }
        Ok(Self(name))
    }

    fn split(text: &str) -> Result<Vec<String>, Mistake> {
        words(text)
    }
}

const ARCHITECTURES: &str = "x86_64 aarch64 x86 arm riscv64 powerpc64 s390x loongarch64 mips64";

fn canonical(arch: &str) -> &str {
    match arch {
        "amd64" | "x64" => "x86_64",
        "arm64" => "aarch64",
        "i386" | "i686" => "x86",
        "armv7l" => "arm",
        "ppc64" | "ppc64le" => "powerpc64",
        other => other,
    }
}

#[derive(Clone, Debug)]
pub struct Arch(String);

impl Scalar for Arch {
    fn parse(text: &str, _: &Context) -> Result<Self, Mistake> {
        let name = canonical(&text.to_lowercase()).to_owned();
        if !ARCHITECTURES.split(' ').any(|known| known == name) {
            return Err(Mistake::unknown("arch", text, ARCHITECTURES.split(' ')));
        }
        Ok(Self(name))
    }

    fn split(text: &str) -> Result<Vec<String>, Mistake> {
        words(text)
    }
}

/// Comparisons that must all hold. Each looks at as many numbers as it gives, so 19.1 is `<=19`.
#[derive(Clone, Debug)]
pub struct Range(Vec<(Comparison, Vec<u32>)>);

type Comparison = fn(Ordering) -> bool;

impl Range {
    fn has(&self, version: &Version) -> bool {
        self.0.iter().all(|(holds, bound)| {
            let numbers = version.0.iter().chain(std::iter::repeat(&0));
            holds(numbers.take(bound.len()).cmp(bound))
        })
    }
}

impl Scalar for Range {
    fn parse(text: &str, _: &Context) -> Result<Self, Mistake> {
        let bound = |part: &str| {
            let (sign, numbers) = part.split_at(part.find(|c: char| c.is_ascii_digit())?);
            let holds: Comparison = match sign.trim() {
                "" | "=" | "==" => Ordering::is_eq,
                "!=" => Ordering::is_ne,
                "<" => Ordering::is_lt,
                "<=" => Ordering::is_le,
                ">" => Ordering::is_gt,
                ">=" => Ordering::is_ge,
                _ => return None,
            };
            let numbers = numbers.trim().split('.').map(|number| number.parse().ok());
            Some((holds, numbers.collect::<Option<_>>()?))
        };
        let bounds: Option<_> = text.split(',').map(bound).collect();
        bounds.map(Self).ok_or_else(|| {
            Mistake::new(format!("`{text}` is not a range of versions"))
                .cure(r#"write it like "19", ">=19" or ">=12.2, <14""#)
        })
    }
}
