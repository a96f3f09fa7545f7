//! Tests on the samples that `scripts/gather-reports` takes from the real sanitizers.

mod grouping;
mod properties;
mod scanning;

use std::fs;
use std::path::{Path, PathBuf};

use super::{Item, Placer, Report, Scanner};
use crate::model::Finding;

const COMPILERS: [&str; 2] = ["gcc", "clang"];

fn samples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/reports")
}

fn sample(compiler: &str, name: &str) -> String {
    fs::read_to_string(samples().join(format!("{compiler}/{name}.txt"))).unwrap()
}

fn scan_chunks<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> Vec<Item> {
    let (mut scanner, mut items) = (Scanner::default(), Vec::new());
    for chunk in chunks {
        scanner.feed(chunk, &mut |item| items.push(item));
    }
    scanner.finish(&mut |item| items.push(item));
    items
}

fn scan(text: &str) -> Vec<Item> {
    scan_chunks([text.as_bytes()])
}

fn reports(text: &str) -> Vec<Report> {
    let report = |item| match item {
        Item::Report(report) => report,
        other => panic!("not a report: {other:?}"),
    };
    scan(text).into_iter().map(report).collect()
}

/// The samples' project, as if it were checked out at `root`.
struct Checkout {
    root: &'static str,
    build: &'static str,
    wrappers: &'static [&'static str],
    /// Added at the top of every source file.
    preamble: &'static str,
}

const PROJECT: Checkout = Checkout {
    root: "/project",
    build: "build",
    wrappers: &[],
    preamble: "",
};

impl Checkout {
    fn place(&self, report: &Report) -> Finding {
        let wrappers: Vec<_> = self
            .wrappers
            .iter()
            .map(|text| text.parse().unwrap())
            .collect();
        let real = |path: &Path| {
            Some(
                samples()
                    .join("project")
                    .join(path.strip_prefix(self.root).ok()?),
            )
        };
        Placer::new(Path::new(self.root), &[self.build.into()], &wrappers).finding(
            report,
            &|path| real(path).is_some_and(|path| path.is_file()),
            &|path| Some(self.preamble.to_owned() + &fs::read_to_string(real(path)?).ok()?),
        )
    }

    fn findings(&self, text: &str) -> Vec<Finding> {
        reports(text)
            .iter()
            .map(|report| self.place(report))
            .collect()
    }

    fn finding(&self, text: &str) -> Finding {
        let [finding] = self.findings(text).try_into().expect("one finding");
        finding
    }
}
