//! What each test took when it last ran. Losing it changes only the speed.

use std::collections::HashMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::record;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Past {
    pub seconds: f32,
    /// Its processor time over its wall time.
    pub cores: f32,
    pub memory: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub failed: bool,
    /// It has timed out for want of a core, so it runs alone.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub starved: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct History(pub HashMap<String, Past>);

impl History {
    pub fn load(path: &Path) -> Self {
        serde_json::from_slice(&std::fs::read(path).unwrap_or_default()).unwrap_or_default()
    }

    pub fn save(&self, path: &Path) {
        let _ = record::replace_file(path, serde_json::to_vec(self).unwrap_or_default());
    }
}
