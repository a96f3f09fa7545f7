//! Drives the real binary, with real tools. A missing tool fails a test.

mod sandbox;

mod doctor;
mod init;
mod matrix;
mod report;
