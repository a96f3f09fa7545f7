//! `matrix`, through the binary.
