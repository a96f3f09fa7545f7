//! `init`, through the binary.
