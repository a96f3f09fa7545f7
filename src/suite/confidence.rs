//! How many clean runs it takes to believe that a finding is gone.

use crate::model::Finding;

const CONFIDENCE: f64 = 0.95;

/// The chance that all of a finding's hits fall among its old runs and none among `clean` new
/// ones, were nothing fixed. This is Fisher's exact test, so a rate that rests on a single hit
/// is not taken at face value.
fn chance(hits: u64, runs: u64, clean: u64) -> f64 {
    (0..hits.min(runs))
        .map(|hit| (runs - hit) as f64 / (runs - hit + clean) as f64)
        .product()
}

/// The clean runs that make a fix credible.
pub fn runs_to_clear(finding: &Finding) -> u64 {
    let is_enough = |clean| chance(finding.hits, finding.runs, clean) <= 1.0 - CONFIDENCE + 1e-9;
    let (mut low, mut high) = (1, finding.runs.saturating_mul(20));
    while low < high {
        let middle = low + (high - low) / 2;
        if is_enough(middle) {
            high = middle
        } else {
            low = middle + 1
        }
    }
    low.max(20)
}

pub fn not_seen(finding: &Finding, clean: u64) -> String {
    let said = format!("{} was not seen in {clean} runs", finding.id);
    if finding.hits == 0 {
        return format!("{said}; no earlier rate is known");
    }
    let one_in = (finding.runs as f64 / finding.hits as f64).round();
    let confidence = ((1.0 - chance(finding.hits, finding.runs, clean)) * 100.0 + 1e-6)
        .floor()
        .min(99.0);
    format!(
        "{said}; it used to show in 1 of {one_in}. Confidence that it has become rarer or is gone: {confidence}%"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finding(hits: u64, runs: u64) -> Finding {
        Finding {
            id: "3fa91c20".into(),
            hits,
            runs,
            ..Finding::default()
        }
    }

    #[test]
    fn a_rate_from_few_hits_needs_more_runs_than_one_from_many() {
        assert_eq!(runs_to_clear(&finding(1, 50)), 950);
        // About three over the rate, as for a rate that is known.
        assert_eq!(runs_to_clear(&finding(200, 10_000)), 150);
        let said = not_seen(&finding(1, 50), 950);
        assert!(
            said.contains("not seen in 950 runs; it used to show in 1 of 50"),
            "{said}"
        );
        assert!(said.ends_with("95%") && not_seen(&finding(1, 50), 50).ends_with("50%"));
    }
}
