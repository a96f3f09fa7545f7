//! Drives the real binary, with real tools. A missing tool fails a test.

mod programs;
mod sandbox;

mod baseline;
mod build;
mod cache;
mod capture;
mod doctor;
mod faults;
mod hunt;
mod init;
mod machine;
mod matrix;
mod parity;
mod report;
mod runner;
mod verdicts;
