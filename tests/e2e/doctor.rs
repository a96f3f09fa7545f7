//! `doctor`, through the binary.
