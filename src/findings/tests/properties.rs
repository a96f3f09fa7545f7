//! Seeded fuzzing. `LANES_FUZZ` sets the number of cases, and `LANES_FUZZ_SEED` the first.

use fastrand::Rng;

use super::*;
use crate::findings::suppressions;
use crate::model::Sanitizer;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

fn corpus() -> Vec<Vec<u8>> {
    let folders = COMPILERS
        .iter()
        .flat_map(|compiler| fs::read_dir(samples().join(compiler)).unwrap());
    let mut paths: Vec<_> = folders.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}

fn mutant(rng: &mut Rng, corpus: &[Vec<u8>]) -> Vec<u8> {
    const PIECES: &str = "\n|\r|\0|\x1b[|\x1b[1m|é|\u{2003}|(|)|<|>| |:|#0 | /|'|+0x|operator|99999999999999999999|..";
    let pieces: Vec<_> = PIECES.split('|').collect();
    let mut bytes = rng.choice(corpus).unwrap().clone();
    for _ in 0..rng.usize(..24) {
        let start = rng.usize(..=bytes.len());
        let end = bytes.len().min(start + rng.usize(..80));
        let other = rng.choice(corpus).unwrap();
        let from = rng.usize(..other.len());
        let (end, new) = match rng.u8(..40) {
            0 => (bytes.len(), Vec::new()),
            1 => (start, vec![rng.u8(..); rng.usize(..20_000)]),
            2 => (start, other.clone()),
            3..10 => (end, Vec::new()),
            10..16 => (start, vec![rng.u8(..)]),
            16..22 => (end, other[from..other.len().min(from + 400)].to_vec()),
            _ => (start, rng.choice(&pieces).unwrap().as_bytes().to_vec()),
        };
        bytes.splice(start..end, new);
    }
    bytes
}

#[test]
fn damaged_samples_read_the_same_in_any_chunks() {
    let corpus = corpus();
    let first = setting("LANES_FUZZ_SEED", 0);
    for seed in first..first + setting("LANES_FUZZ", 300) {
        let case = std::panic::catch_unwind(|| check(&mut Rng::with_seed(seed), &corpus));
        assert!(case.is_ok(), "LANES_FUZZ_SEED={seed}");
    }
}

fn check(rng: &mut Rng, corpus: &[Vec<u8>]) {
    let bytes = mutant(rng, corpus);
    let items = scan_chunks([&bytes[..]]);
    let size = 1 << rng.u8(..14);
    assert_eq!(scan_chunks(bytes.chunks(rng.usize(1..=size))), items);
    for item in items {
        let Item::Report(report) = item else { continue };
        let found = PROJECT.place(&report);
        assert!(regex!("^[0-9a-f]{8}$").is_match(&found.id));
        assert!(
            regex!("^[a-z0-9]+(-[a-z0-9]+)*$").is_match(&found.kind),
            "{}",
            found.kind
        );
        assert!(!found.message.contains('\n'));
        assert!(
            found
                .file
                .is_none_or(|file| !file.starts_with(['/']) && !file.starts_with("../"))
        );
    }
    for line in String::from_utf8_lossy(&bytes).lines().take(3) {
        let entries = suppressions::parse("a.supp", line, &Sanitizer::ALL);
        assert!(entries.map_or_else(
            |problem| problem.cure.is_some(),
            |entries| entries.len() < 2
        ));
    }
}

#[test]
fn endless_input_takes_bounded_memory() {
    let frame = format!("    #0 0x1 in {} /project/a.c:1\n", "f".repeat(900));
    let leak = format!("Direct leak of 1 byte(s) in 1 object(s) allocated from:\n{frame}");
    for (headline, endless) in [
        ("", "x".repeat(1000)),
        ("==1==ERROR: AddressSanitizer: SEGV\n", frame.clone()),
        (
            "==1==ERROR: AddressSanitizer: SEGV\n",
            format!("{}:\n#99 0x1 f\n", "x".repeat(900)),
        ),
        ("==1==ERROR: LeakSanitizer: detected memory leaks\n", leak),
    ] {
        let mut scanner = Scanner::default();
        scanner.feed(headline.as_bytes(), &mut drop);
        for _ in 0..2000 {
            scanner.feed(endless.as_bytes(), &mut drop);
        }
        // The debug form shows all that it holds.
        assert!(format!("{scanner:?}").len() < 600_000);
        let mut last = None;
        scanner.feed(sample("gcc", "tsan-hit").as_bytes(), &mut |item| {
            last = Some(item)
        });
        assert!(matches!(last, Some(Item::Report(report)) if report.kind == "data-race"));
    }
}
