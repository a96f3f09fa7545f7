//! `report`, through the binary.
