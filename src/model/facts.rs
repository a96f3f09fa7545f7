//! Sanitizers, and what a machine is like as far as a plan depends on it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Sanitizer {
    Address,
    Thread,
    Undefined,
    Leak,
    Memory,
}

impl Sanitizer {
    pub const ALL: [Self; 5] = [
        Self::Address,
        Self::Thread,
        Self::Undefined,
        Self::Leak,
        Self::Memory,
    ];

    /// The name that `-fsanitize=` takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Address => "address",
            Self::Thread => "thread",
            Self::Undefined => "undefined",
            Self::Leak => "leak",
            Self::Memory => "memory",
        }
    }

    /// The name of the runtime, as in `libasan`.
    pub fn runtime(self) -> &'static str {
        match self {
            Self::Address => "asan",
            Self::Thread => "tsan",
            Self::Undefined => "ubsan",
            Self::Leak => "lsan",
            Self::Memory => "msan",
        }
    }

    /// The environment variable that holds the runtime's options.
    pub fn options_variable(self) -> String {
        format!("{}_OPTIONS", self.runtime().to_uppercase())
    }
}

impl fmt::Display for Sanitizer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    Gcc,
    Clang,
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Gcc => "gcc",
            Self::Clang => "clang",
        })
    }
}

/// A dotted version, most significant number first.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Version(pub Vec<u32>);

impl Version {
    pub fn major(&self) -> u32 {
        self.0.first().copied().unwrap_or(0)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let parts: Vec<_> = self.0.iter().map(u32::to_string).collect();
        f.write_str(&parts.join("."))
    }
}

/// Everything that a `when` condition can ask.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Facts {
    /// Unknown while the compiler is not installed and its name does not tell.
    pub compiler: Option<Family>,
    pub version: Option<Version>,
    /// `linux` or `macos`, then the distribution's `ID` and `ID_LIKE` words.
    pub os: Vec<String>,
    pub arch: String,
    pub gpu: bool,
}
