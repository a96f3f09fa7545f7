//! The C that lives inside the user's processes. It is compiled with the lane's own compiler.

pub mod perturb;

/// A file's name and text.
pub type Source = (&'static str, &'static str);

pub const CAPTURE: Source = ("lanes_capture.c", include_str!("lanes_capture.c"));
pub const LEAKS: Source = ("lanes_leaks.h", include_str!("lanes_leaks.h"));
pub const BRIDGE: Source = ("lanes_bridge.c", include_str!("lanes_bridge.c"));
pub const BRIDGE_VERSION: Source = ("lanes_bridge.map", "LANES { global: *; };\n");
pub const CANARY: Source = ("canary.c", include_str!("canary.c"));
pub const LIBRARY_CANARY: Source = ("canary_library.cpp", include_str!("canary_library.cpp"));
