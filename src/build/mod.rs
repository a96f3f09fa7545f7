//! Makes the instrumented build: the compiler wrappers, CMake, the cache and the audit.

mod audit;
mod cache;
mod configure;
mod errors;
mod flags;
mod object;
mod recipe;
mod sccache;
mod stale;
mod steps;
mod tree;

pub use configure::configure;
pub use flags::CACHE_VARIABLE;
pub use recipe::{Environment, Recipe};
pub use steps::{Built, audit, compile, equip, run_step};
pub use tree::{Tree, digest, lock};
