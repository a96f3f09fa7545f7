//! Finds the C compiler that a request means.

use std::path::{Path, PathBuf};

use super::compiler::{Compiler, Env};
use super::needs::Environment;
use super::request::{Release, Request};
use super::{conda, memo, search};
use crate::model::{Family, Problem};
use crate::process::Spec;

/// `None` if it is not installed. One that is there and does not work is an error.
pub async fn compiler(request: &Request) -> Result<Option<Compiler>, Problem> {
    match request {
        Request::Any => {
            if let Some(found) = at("cc").await? {
                return Ok(Some(found));
            }
            match unversioned(Family::Gcc).await? {
                None => unversioned(Family::Clang).await,
                found => Ok(found),
            }
        }
        Request::Named(Release::Plain(family, None)) => unversioned(*family).await,
        Request::Named(Release::Plain(family, Some(major))) => versioned(*family, *major).await,
        Request::Named(Release::Toolset(major)) => toolset(*major).await,
        Request::Given { cc: Some(cc), .. } => given(request, cc, "c").await,
        Request::Given { cxx, source, .. } => {
            let cxx = cxx.as_ref().expect("one of the two is given");
            let Some(cxx) = given(request, cxx, "c++").await? else {
                return Ok(None);
            };
            let problem = Problem::new(format!("no C compiler goes with {}", cxx.path.display()));
            let found = cxx.counterpart("c").await.map(Some);
            found.ok_or(problem.cure(format!("name both compilers in {source}")))
        }
    }
}

/// A compiler that the user gave by its path or its program's name.
pub async fn given(
    request: &Request,
    name: &Path,
    language: &str,
) -> Result<Option<Compiler>, Problem> {
    let (Request::Given { flags, .. }, Some(path)) = (request, search::compiler(name)) else {
        return Ok(None);
    };
    let found = Compiler::identify(&path, language, flags, &Env::new()).await?;
    Ok(Some(found))
}

async fn at(name: impl AsRef<Path>) -> Result<Option<Compiler>, Problem> {
    activated(name.as_ref(), &Env::new()).await
}

async fn activated(name: &Path, env: &Env) -> Result<Option<Compiler>, Problem> {
    match search::compiler(name) {
        Some(path) => Compiler::identify(&path, "c", &[], env).await.map(Some),
        None => Ok(None),
    }
}

/// The plain name, else the newest version that is installed.
async fn unversioned(family: Family) -> Result<Option<Compiler>, Problem> {
    if let Some(found) = at(family.to_string()).await? {
        return Ok(Some(found));
    }
    for major in search::versions(family, search::path_folders()) {
        if let Some(found) = at(format!("{family}-{major}")).await? {
            return Ok(Some(found));
        }
    }
    let majors = search::versions(family, conda::folder()).into_iter();
    for major in majors.map(Some).chain([None]) {
        if let Some(found) = from_conda(Release::Plain(family, major)).await? {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

async fn versioned(family: Family, major: u32) -> Result<Option<Compiler>, Problem> {
    let release = Release::Plain(family, Some(major));
    if let Some(found) = at(release.to_string()).await? {
        return Ok(Some(found));
    }
    let fits = |found: &Compiler| found.family == family && found.version.major() == major;
    if let Some(found) = at(family.to_string()).await.ok().flatten().filter(fits) {
        return Ok(Some(found));
    }
    match from_conda(release).await? {
        None => Ok(from_conda(Release::Plain(family, None)).await?.filter(fits)),
        found => Ok(found),
    }
}

pub async fn from_conda(release: Release) -> Result<Option<Compiler>, Problem> {
    let Some(prefix) = conda::installed(&release.to_string()) else {
        return Ok(None);
    };
    // CMake looks on PATH for the `gcc-ar` or `llvm-ar` that understands this compiler's objects.
    let mut env = Env::new();
    let tools = Environment::beside_clang(release).map(|it| conda::installed(&it.name));
    for prefix in tools.iter().flatten().chain([&prefix]) {
        conda::prepend(&mut env, "PATH", &prefix.join("bin"));
    }
    activated(&prefix.join("bin").join(release.family().to_string()), &env).await
}

async fn toolset(major: u32) -> Result<Option<Compiler>, Problem> {
    let root = PathBuf::from(format!("/opt/rh/gcc-toolset-{major}"));
    // Enterprise Linux 10 has no software collections, and keeps the script elsewhere.
    let modern = format!("/usr/lib/gcc-toolset/{major}-env.source");
    let scripts = [root.join("enable"), modern.into()];
    let Some(script) = scripts.iter().find(|script| script.is_file()) else {
        return Ok(None);
    };
    activated(&root.join("root/usr/bin/gcc"), &source(script).await?).await
}

/// The variables that a shell script sets.
async fn source(script: &Path) -> Result<Env, Problem> {
    let program = r#". "$1" >/dev/null 2>&1 && exec env -0"#;
    let spec = Spec::new("/bin/sh").args(["-c", program, "sh"]).arg(script);
    let text = memo::run(&spec).await.map_err(|output| {
        Problem::new(format!(
            "cannot activate the toolset with {}",
            script.display()
        ))
        .detail(output)
        .cure("reinstall the package that holds this script")
    })?;
    let pairs = text.split('\0').filter_map(|pair| pair.split_once('='));
    Ok(pairs
        .filter(|(name, _)| !["_", "SHLVL", "PWD", "OLDPWD", "LC_ALL"].contains(name))
        .filter(|(name, value)| {
            std::env::var_os(name).is_none_or(|old| old.to_string_lossy() != *value)
        })
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect())
}
