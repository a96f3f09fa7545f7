//! YAML to validated lanes to a plan. Pure.

mod lane;

pub use lane::*;
