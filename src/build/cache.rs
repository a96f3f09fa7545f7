//! The compiler cache of one build, and what it did for that build.

use std::path::PathBuf;

use super::flags::CACHE_VARIABLE;
use super::sccache::Sccache;
use super::{Environment, Recipe};
use crate::model::CacheStats;
use crate::process::Spec;
use crate::toolchain::CompilerCache;

pub enum Cache {
    Sccache(Box<Sccache>),
    Ccache { program: PathBuf, log: PathBuf },
}

impl Cache {
    /// The error says why there is no cache.
    pub async fn start(
        cache: &CompilerCache,
        recipe: &Recipe<'_>,
        environment: &Environment,
    ) -> Result<Self, String> {
        match cache {
            CompilerCache::Ccache(program) => {
                let (program, log) = (program.clone(), recipe.kit().join("ccache.log"));
                std::fs::write(&log, "").map_err(|error| error.to_string())?;
                Ok(Self::Ccache { program, log })
            }
            CompilerCache::Sccache(program) => {
                let sccache = Sccache::start(recipe.tool(program, environment), recipe).await?;
                Ok(Self::Sccache(Box::new(sccache)))
            }
        }
    }

    pub fn attach(&self, mut spec: Spec) -> Spec {
        match self {
            Self::Ccache { program, log } => spec
                .env(CACHE_VARIABLE, program)
                .env("CCACHE_STATSLOG", log),
            Self::Sccache(sccache) => {
                spec.env.extend(sccache.client.env.clone());
                spec.env(CACHE_VARIABLE, &sccache.client.program)
            }
        }
    }

    /// The error says why there are no figures.
    pub async fn finish(self) -> Result<CacheStats, String> {
        match self {
            Self::Ccache { log, .. } => {
                let log = std::fs::read_to_string(log).map_err(|error| error.to_string())?;
                let count = |names: &[&str]| log.lines().filter(|l| names.contains(l)).count();
                Ok(CacheStats {
                    tool: "ccache".into(),
                    hits: count(&["direct_cache_hit", "preprocessed_cache_hit"]) as u64,
                    misses: count(&["cache_miss"]) as u64,
                })
            }
            Self::Sccache(sccache) => sccache.finish().await,
        }
    }
}
