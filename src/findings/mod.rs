//! Sanitizer text to findings with stable ids. Pure.
//!
//! Bytes become `lines`, the `scanner` cuts reports out of them, `report` reads each one, and
//! `placer` ties it to the project's code and gives it an `identity`.

/// A regex that is compiled when first used, so that a quiet run pays nothing.
macro_rules! regex {
    ($pattern:expr) => {{
        static REGEX: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($pattern).expect("a valid regex"));
        &*REGEX
    }};
}

mod draft;
mod faults;
mod frames;
mod headline;
mod identity;
mod kinds;
mod lines;
mod names;
mod paths;
mod placer;
mod report;
mod scanner;
pub mod suppressions;
#[cfg(test)]
mod tests;

pub use faults::{Fault, FaultKind, Scope};
pub use paths::SHARED_ROOT;
pub use placer::Placer;
pub use report::Report;
pub use scanner::{Item, Scanner};
