//! Console, JUnit, SARIF, HTML and GitHub. The only code that prints.

mod brief;
mod closing;
pub mod console;
pub mod doctor;
mod files;
mod github;
mod html;
mod junit;
mod markdown;
pub mod plan;
mod sarif;
mod screen;
mod tally;
mod text;

pub use files::{withdraw, write, write_merged};
