//! Makes the instrumented build: the compiler wrappers, CMake, the cache and the audit.

mod audit;
mod cache;
mod errors;
mod flags;
mod object;
mod recipe;
mod sccache;
mod steps;
mod tree;

pub use flags::CACHE_VARIABLE;
pub use recipe::{Environment, Recipe};
pub use steps::{Built, audit, compile, configure, equip, run_step};
pub use tree::{Tree, digest, lock};
