//! Chooses a linker by trying it, and tells programs where their runtimes are.

use std::fs;
use std::path::{Path, PathBuf};

use super::compiler::Compiler;
use super::{installer, memo, search};
use crate::model::{Family, Problem, Sanitizer};

pub enum Choice {
    /// The compiler's own.
    Default,
    Use(String),
    Missing(String),
}

/// The `wanted` linker, else the fastest that works.
pub async fn choose(
    compiler: &Compiler,
    sanitizers: &[Sanitizer],
    wanted: Option<&str>,
) -> Result<Choice, Problem> {
    let trial = Trial {
        compiler,
        sanitizers,
    };
    let is_chosen = |flag: &String| flag.starts_with("-fuse-ld=") || flag.starts_with("--ld-path=");
    match wanted {
        Some("default") => Ok(Choice::Default),
        Some(name) => trial.demand(name).await,
        None if compiler.flags.iter().any(is_chosen) => Ok(Choice::Default),
        None => {
            // lld cannot read gcc's LTO objects, and mold needs a plugin for clang's.
            let names: &[_] = match compiler.family {
                Family::Gcc => &["mold"],
                Family::Clang => &["lld", "mold"],
            };
            for &name in names {
                if trial.suits(name).await {
                    return Ok(Choice::Use(name.into()));
                }
            }
            Ok(Choice::Default)
        }
    }
}

struct Trial<'a> {
    compiler: &'a Compiler,
    sanitizers: &'a [Sanitizer],
}

impl Trial<'_> {
    /// What a verdict on this linker depends on. `None` if it is not installed.
    fn key(&self, name: &str, question: &str) -> Option<String> {
        let file = self.compiler.companion(&format!("ld.{name}"));
        let stamp =
            memo::stamp(&file.or_else(|| search::program(name).filter(|_| name.contains('/')))?);
        let (basis, command) = (&self.compiler.basis, self.compiler.command());
        Some(format!(
            "{question} {stamp} {basis} {command:?} {:?}",
            self.sanitizers
        ))
    }

    async fn demand(&self, name: &str) -> Result<Choice, Problem> {
        let key = self.key(name, "links");
        if key.as_deref().and_then(memo::recall).is_some() {
            return Ok(Choice::Use(name.into()));
        }
        match (self.link(&[&flag(name)]).await, key) {
            (Ok(()), key) => {
                key.and_then(|key| memo::remember(&key, "yes"));
                Ok(Choice::Use(name.into()))
            }
            (Err(_), None) if ["lld", "mold"].contains(&name) => Ok(Choice::Missing(name.into())),
            (Err(output), _) => {
                let cause = format!("{} cannot link with `{name}`", self.compiler.title());
                Err(Problem::new(cause)
                    .detail(installer::tail(&output))
                    .cure("change or remove the toolchain's `linker` in the matrix"))
            }
        }
    }

    /// Tries it with LTO, as any project may turn that on.
    async fn suits(&self, name: &str) -> bool {
        let Some(key) = self.key(name, "links with LTO") else {
            return false;
        };
        if let Some(answer) = memo::recall(&key) {
            return answer == "yes";
        }
        let works = self.link(&[&flag(name), "-flto"]).await.is_ok();
        // Where nothing links, as on a full disk, the failure says nothing about this linker.
        if works || self.link(&[]).await.is_ok() {
            memo::remember(&key, if works { "yes" } else { "no" });
        }
        works
    }

    async fn link(&self, flags: &[&str]) -> Result<(), String> {
        let folder = tempfile::tempdir().map_err(|error| error.to_string())?;
        let source = folder.path().join("main.c");
        fs::write(&source, "int main(void) { return 0; }\n").map_err(|error| error.to_string())?;
        let sanitize = self.sanitizers.iter().map(|it| format!("-fsanitize={it}"));
        let spec = self.compiler.command().args(sanitize).args(flags);
        let spec = spec.arg(source).arg("-o").arg(folder.path().join("main"));
        memo::run(&spec).await.map(drop)
    }
}

pub fn flag(name: &str) -> String {
    format!("-fuse-ld={name}")
}

/// An rpath for each of these libraries that the loader would not find, or would find older.
pub fn rpaths<'a>(libraries: impl IntoIterator<Item = &'a PathBuf>) -> Vec<String> {
    let mut folders = Vec::new();
    for folder in libraries.into_iter().filter_map(|file| file.parent()) {
        if !is_on_loader_path(folder) && !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    // `-Wl,` would split a folder's name at a comma.
    let flags = |folder: &Path| ["-Xlinker".into(), format!("-rpath={}", folder.display())];
    folders.into_iter().flat_map(flags).collect()
}

fn is_on_loader_path(folder: &Path) -> bool {
    let text = folder.to_string_lossy();
    let text = text.strip_prefix("/usr").unwrap_or(&text);
    let is_multiarch = |name: &str| name.contains("-linux-") && !name.contains('/');
    ["/lib", "/lib32", "/lib64"].contains(&text)
        || text.strip_prefix("/lib/").is_some_and(is_multiarch)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_folders_that_the_loader_lacks_get_an_rpath() {
        let libraries = [
            "/usr/lib/x86_64-linux-gnu/libtsan.so.2",
            "/usr/lib64/libtsan.so.2",
            "/usr/local/lib64/libasan.so.8",
            "/usr/local/lib64/libstdc++.so.6",
        ];
        let flags = rpaths(&libraries.map(PathBuf::from));
        assert_eq!(flags, ["-Xlinker", "-rpath=/usr/local/lib64"]);
    }
}
