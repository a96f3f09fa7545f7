//! The engine behind the `lanes` binary. A module imports only those listed before it.

pub mod model;

pub mod process;

pub mod runtime;

pub mod matrix;

pub mod toolchain;

pub mod findings;

pub mod record;

pub mod build;

pub mod capture;

pub mod suite;

pub mod report;

pub mod commands;
