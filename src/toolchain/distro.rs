//! The distribution's package manager: apt or dnf.

use std::path::Path;

use super::needs::Need;
use super::{installer, memo, search};
use crate::model::{Emit, Failure};
use crate::process::Spec;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distro {
    Apt,
    Dnf,
}

/// Otherwise apt reads a name that it does not know, such as `g++-99`, as a regular expression.
const LITERAL_NAMES: &str = "-oAPT::Cmd::Pattern-Only=true";

impl Distro {
    /// Each family of distributions packages the other's manager too, so the system decides.
    pub fn detect(os: &[String]) -> Option<Self> {
        let is_red_hat = os.iter().any(|word| word == "fedora" || word == "rhel");
        let order = if is_red_hat {
            [Self::Dnf, Self::Apt]
        } else {
            [Self::Apt, Self::Dnf]
        };
        order
            .into_iter()
            .find(|it| search::program(it.program()).is_some())
    }

    pub fn program(self) -> &'static str {
        match self {
            Self::Apt => "apt-get",
            Self::Dnf => "dnf",
        }
    }

    pub fn names(self, need: &Need) -> Vec<String> {
        match self {
            Self::Apt => need.apt(),
            Self::Dnf => need.dnf(),
        }
    }

    pub fn command(self, names: &[String]) -> Spec {
        let spec = Spec::new(self.program()).args(["install", "-y"]);
        match self {
            Self::Apt => spec.arg("--no-install-recommends").args(names),
            Self::Dnf => spec.args(names),
        }
    }

    /// Those of `names` that are not installed.
    pub async fn absent(self, names: &[String]) -> Vec<String> {
        let mut absent = Vec::new();
        match self {
            Self::Apt if !names.is_empty() => {
                let format = "-f=${db:Status-Status}\t${Package}\t${Architecture}\t${Version}\t${Provides}\n";
                let spec = Spec::new("dpkg-query").args(["-W", format]);
                let basis = memo::stamp(Path::new("/var/lib/dpkg/status"));
                let lacks = |table: &str| -> Vec<_> {
                    names
                        .iter()
                        .filter(|it| !dpkg_has(table, it))
                        .cloned()
                        .collect()
                };
                let complete = |table: &str| lacks(table).is_empty().then_some(());
                if let Err(table) = memo::ask(&spec, Some(&basis), complete).await {
                    absent = lacks(&table);
                }
            }
            _ => {
                for name in names {
                    if !rpm_has(name).await {
                        absent.push(name.clone());
                    }
                }
            }
        }
        absent
    }

    /// Whether its index, as it is now, has all of `names`. Changes nothing.
    pub async fn offers(self, names: &[String]) -> bool {
        let spec = match self {
            Self::Apt => self.command(names).args(["--simulate", LITERAL_NAMES]),
            Self::Dnf => Spec::new("dnf").args(["install", "--assumeno"]).args(names),
        };
        // dnf answers only root.
        let elevate = self == Self::Dnf && is_privileged().await;
        let spec = if elevate { as_root(&spec) } else { spec };
        let refusal = memo::run(&spec).await.err();
        !refusal.is_some_and(|output| installer::is_unknown_package(&output))
    }

    /// Whether it has an index at all, which apt in a fresh container has not.
    pub async fn has_index(self) -> bool {
        let lists = Spec::new("apt-get").args(["indextargets", "--format", "$(FILENAME)"]);
        self == Self::Dnf
            || memo::run(&lists)
                .await
                .is_ok_and(|it| !it.trim().is_empty())
    }

    /// Fetches apt's index. dnf keeps its own fresh.
    pub async fn refresh(self, emit: Emit<'_>) -> Result<(), Failure> {
        if self == Self::Dnf {
            return Ok(());
        }
        let spec = Spec::new("apt-get").arg("update");
        let attempt = async |_| {
            let mut attempt = installer::attempt(&as_root(&spec)).await?;
            // apt only warns of a server that it cannot reach.
            attempt.succeeded &= !installer::may_pass(&attempt.output);
            Ok(attempt)
        };
        installer::persist(&spec, emit, attempt).await
    }

    pub async fn install(self, names: &[String], emit: Emit<'_>) -> Result<(), Failure> {
        let shown = self.command(names);
        let spec = as_root(&match self {
            Self::Apt => shown.clone().args([
                LITERAL_NAMES,
                "--no-remove",
                "-oDPkg::Lock::Timeout=60",
                "-oDPkg::Options::=--force-confold",
            ]),
            Self::Dnf => shown.clone(),
        });
        let attempt = async |earlier: String| {
            // An old index names files that the server has dropped.
            if self == Self::Apt && earlier.contains("Failed to fetch") {
                installer::attempt(&as_root(&Spec::new("apt-get").arg("update"))).await?;
            }
            installer::attempt(&spec).await
        };
        installer::persist(&shown, emit, attempt).await
    }
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// Whether packages can be installed without asking for a password.
pub async fn is_privileged() -> bool {
    is_root() || memo::run(&as_root(&Spec::new("true"))).await.is_ok()
}

fn as_root(spec: &Spec) -> Spec {
    // sudo drops variables, so `env` sets them on its far side.
    let env = if is_root() {
        Spec::new("env")
    } else {
        Spec::new("sudo").args(["-n", "env"])
    };
    let env = env.args(["DEBIAN_FRONTEND=noninteractive", "LC_ALL=C"]);
    env.arg(&spec.program).args(&spec.args)
}

/// `wanted` is `name[:architecture][=version]`, and may be a name that a package provides.
fn dpkg_has(table: &str, wanted: &str) -> bool {
    fn split(text: &str, mark: char) -> (&str, Option<&str>) {
        text.split_once(mark)
            .map_or((text, None), |(a, b)| (a, Some(b)))
    }
    let (name, version) = split(wanted, '=');
    let (name, architecture) = split(name, ':');
    table
        .lines()
        .filter(|line| line.contains(name))
        .any(|line| {
            let fields: Vec<_> = line.split('\t').collect();
            let [
                "installed",
                package,
                its_architecture,
                its_version,
                provides,
            ] = fields[..]
            else {
                return false;
            };
            let mut provided = provides
                .split(',')
                .filter_map(|it| it.split_whitespace().next());
            (package == name || provided.any(|it| it == name))
                && architecture.is_none_or(|it| it == its_architecture || its_architecture == "all")
                && version.is_none_or(|it| it == its_version)
        })
}

async fn rpm_has(name: &str) -> bool {
    let databases = ["/var/lib/rpm/rpmdb.sqlite", "/var/lib/rpm/Packages"].map(Path::new);
    let basis = databases
        .into_iter()
        .find(|it| it.exists())
        .map(memo::stamp);
    for query in [&["-q", "--whatprovides"][..], &["-q"]] {
        let spec = Spec::new("rpm").args(query).arg(name);
        if memo::ask(&spec, basis.as_deref(), |_| Some(()))
            .await
            .is_ok()
        {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_counts_when_it_is_installed_or_provided() {
        let table = "installed\tzlib1g-dev\tamd64\t1:1.2\tlibz-dev (= 1), other\n\
                     config-files\tgone\tamd64\t1\t\n";
        for name in ["zlib1g-dev", "libz-dev", "zlib1g-dev:amd64=1:1.2"] {
            assert!(dpkg_has(table, name), "{name}");
        }
        for name in ["zlib1g", "gone", "zlib1g-dev:i386", "zlib1g-dev=2"] {
            assert!(!dpkg_has(table, name), "{name}");
        }
    }
}
