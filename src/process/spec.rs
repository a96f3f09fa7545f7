//! A command as plain data.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

#[derive(Clone, Debug, Default)]
pub struct Spec {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    /// Changes to this process's environment. `None` removes a variable.
    pub env: BTreeMap<OsString, Option<OsString>>,
    pub cwd: Option<PathBuf>,
    /// Switches address-space randomisation off.
    pub fixed_addresses: bool,
    /// A number that every descendant carries. See [`super::tree::tag_of`].
    pub tag: Option<u64>,
    pub network: Option<super::Network>,
}

impl Spec {
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self {
            program: program.into(),
            ..Self::default()
        }
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.args.push(arg.as_ref().into());
        self
    }

    pub fn args(self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    pub fn env(mut self, key: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env
            .insert(key.as_ref().into(), Some(value.as_ref().into()));
        self
    }

    pub fn envs(
        self,
        pairs: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        pairs
            .into_iter()
            .fold(self, |spec, (key, value)| spec.env(key, value))
    }

    pub fn env_remove(mut self, key: impl AsRef<OsStr>) -> Self {
        self.env.insert(key.as_ref().into(), None);
        self
    }

    pub fn cwd(mut self, cwd: impl Into<PathBuf>) -> Self {
        self.cwd = Some(cwd.into());
        self
    }

    /// The program and its arguments, quoted for a shell.
    pub fn command_line(&self) -> String {
        let program = self.program.as_os_str();
        let words = std::iter::once(program).chain(self.args.iter().map(OsString::as_os_str));
        shell_words(words)
    }
}

/// Quotes words for a POSIX shell, and joins them.
pub fn shell_words(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    let quoter = shlex::Quoter::new().allow_nul(true);
    let words: Vec<_> = words
        .into_iter()
        .map(|word| {
            let word = word.as_ref().to_string_lossy();
            // shlex quotes `=` in case it makes an assignment, which an option cannot.
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_=+./:,".contains(c);
            if word.starts_with('-') && word.chars().all(is_plain) {
                return word.into_owned();
            }
            quoter.quote(&word).expect("NUL is allowed").into_owned()
        })
        .collect();
    words.join(" ")
}
