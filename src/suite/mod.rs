//! Lists, selects, schedules and judges a build's tests.
//!
//! A `pass` is run by `native` or by `ctest`. Both make attempts on the same `bench`, and the
//! `ledger` alone turns those into results.

mod admission;
mod bench;
pub mod cmake_regex;
pub mod confidence;
mod crowding;
pub mod ctest;
mod driver;
mod engine;
mod environment;
mod graph;
mod history;
pub mod hunt;
mod jobs;
mod launch;
mod ledger;
mod listing;
mod logs;
mod meter;
mod native;
mod networks;
mod pass;
mod reproduce;
mod schedule;
pub mod select;
mod session;
mod settings;
mod shard;
mod stacks;
mod verdict;
mod watch;

pub use reproduce::Reproduce;
pub use session::{Request, Session};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Runner {
    #[default]
    Native,
    Ctest,
}
