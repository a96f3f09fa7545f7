//! The tools that were found for a lane, as plain data.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::model::{Family, Sanitizer, Version};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Toolchain {
    pub family: Family,
    pub version: Version,
    /// Absolute, and never a compiler cache's link.
    pub cc: PathBuf,
    /// Absent on a machine that has only a C compiler.
    pub cxx: Option<PathBuf>,
    /// Arguments that every compile and link needs, such as those in `CC`.
    pub flags: Vec<String>,
    /// Arguments that every link needs: the linker's choice, and where runtimes load from.
    pub link_flags: Vec<String>,
    /// `llvm-symbolizer` of the same version. gcc's runtimes have their own.
    pub symbolizer: Option<PathBuf>,
    /// `clang-scan-deps`, which CMake runs on C++20 sources.
    pub scanner: Option<PathBuf>,
    /// The shared form of each of the lane's runtimes that has one, for `preload`.
    pub shared_runtimes: BTreeMap<Sanitizer, PathBuf>,
    /// The shared C++ library, which must be preloaded beside a runtime.
    pub cxx_library: Option<PathBuf>,
    /// Variables that activate the toolchain, for configure, build and tests.
    pub env: BTreeMap<String, String>,
    pub cmake: PathBuf,
    pub cmake_version: Version,
    pub ctest: PathBuf,
    pub ninja: PathBuf,
    pub cache: Option<CompilerCache>,
}

impl std::fmt::Display for Toolchain {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} {}", self.family, self.version)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CompilerCache {
    Sccache(PathBuf),
    Ccache(PathBuf),
}
