//! Findings across lanes, and across runs. Pure.

use std::cmp::Reverse;
use std::collections::HashSet;

use indexmap::IndexMap;

use super::merge::{add_finding, tidy_finding};
use crate::model::{Finding, FindingStatus, Results};

/// One finding, with its counts from every lane that showed it.
#[derive(Clone, Debug)]
pub struct Joined {
    pub finding: Finding,
    pub lanes: Vec<String>,
}

/// New findings come first.
pub fn join(lanes: &[Results]) -> Vec<Joined> {
    let mut by_id: IndexMap<&str, Joined> = IndexMap::new();
    for lane in lanes {
        for finding in &lane.findings {
            let joined = by_id
                .entry(&finding.id)
                .and_modify(|joined| add_finding(&mut joined.finding, finding.clone()))
                .or_insert_with(|| Joined {
                    finding: finding.clone(),
                    lanes: Vec::new(),
                });
            joined.lanes.push(lane.lane.clone());
        }
    }
    let mut all: Vec<_> = by_id.into_values().collect();
    all.iter_mut()
        .for_each(|one| tidy_finding(&mut one.finding));
    all.sort_by_key(|one| Reverse(one.finding.status));
    all
}

/// What changed since an earlier run. Deliberate findings are no news.
#[derive(Debug)]
pub struct Digest {
    pub new: Vec<Finding>,
    pub recurring: Vec<Finding>,
    /// Not known to be fixed: a race can hide for a night.
    pub not_seen: Vec<Finding>,
}

impl Digest {
    pub fn new(previous: &[Results], current: &[Results]) -> Self {
        let bugs = |lanes| -> Vec<Finding> {
            let findings = join(lanes).into_iter().map(|joined| joined.finding);
            findings
                .filter(|f| f.status != FindingStatus::Expected)
                .collect()
        };
        let ids = |findings: &[Finding]| -> HashSet<String> {
            findings.iter().map(|finding| finding.id.clone()).collect()
        };
        let (mut not_seen, now) = (bugs(previous), bugs(current));
        let (old_ids, new_ids) = (ids(&not_seen), ids(&now));
        not_seen.retain(|finding| !new_ids.contains(&finding.id));
        let (recurring, new) = now.into_iter().partition(|f| old_ids.contains(&f.id));
        Self {
            new,
            recurring,
            not_seen,
        }
    }

    pub fn groups(&self) -> [(&'static str, &[Finding]); 3] {
        [
            ("new", &self.new),
            ("recurring", &self.recurring),
            ("not seen", &self.not_seen),
        ]
    }
}
