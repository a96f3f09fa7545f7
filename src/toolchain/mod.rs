//! Discovers, provisions and probes the tools that a lane needs.

mod tools;

pub use tools::*;
