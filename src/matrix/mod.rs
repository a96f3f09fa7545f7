//! YAML to validated lanes to a plan. Pure.

mod changes;
mod condition;
mod file;
mod job;
mod lane;
mod load;
mod mistake;
mod plan;
mod read;
mod scalars;
mod section;
mod variables;
mod yaml;

pub use changes::Changes;
pub use file::schema;
pub use job::Job;
pub use lane::*;
pub use load::{BUILT_IN, MAX_BYTES, Matrix};
pub use mistake::nearest;
pub use plan::{Dropped, Plan, Request};
pub use scalars::duration;
