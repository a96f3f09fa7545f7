//! What outlives a run: reading, merging and comparing results, and the baseline.

mod baseline;
mod compare;
mod file;
mod merge;

pub use baseline::*;
pub use compare::*;
pub use file::*;
pub use merge::*;
