//! What the matrix adds to each test: its overrides, runtime options and environment.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use super::environment::Changes;
use super::listing::Test;
use crate::build::{Recipe, digest};
use crate::capture::{Capture, Options, Tuning};
use crate::findings::FaultKind;
use crate::matrix::{self, Map};
use crate::model::{Family, Problem, Sanitizer};

#[derive(Debug, Default)]
pub struct Settings {
    /// Names `tuning` in a tag.
    pub set: u8,
    pub tuning: Tuning,
    pub env: Map,
    pub serial: bool,
    pub expect: Vec<String>,
    pub timeout: Option<Duration>,
    /// What goes ahead of any `LD_PRELOAD` of the test's own.
    pub preload: Option<String>,
}

pub struct Resolver<'a> {
    pub recipe: &'a Recipe<'a>,
    pub capture: &'a Capture,
    pub options: &'a Options,
    pub has_baseline: bool,
}

impl Resolver<'_> {
    /// Tests that match the same overrides share their settings.
    pub fn resolve(&self, tests: &[Test]) -> Result<Vec<Rc<Settings>>, Problem> {
        let overrides = &self.recipe.lane.test.overrides;
        let mut made: HashMap<Vec<usize>, Rc<Settings>> = HashMap::new();
        let mut all = Vec::with_capacity(tests.len());
        for test in tests {
            let applies =
                |&index: &usize| overrides[index].matcher.matches(&test.name, &test.labels);
            let matching: Vec<_> = (0..overrides.len()).filter(applies).collect();
            if !made.contains_key(&matching) {
                let settings = self.merge(matching.iter().map(|&index| &overrides[index]))?;
                made.insert(matching.clone(), Rc::new(settings));
            }
            all.push(made[&matching].clone());
        }
        Ok(all)
    }

    fn merge<'o>(
        &self,
        overrides: impl Iterator<Item = &'o matrix::Override>,
    ) -> Result<Settings, Problem> {
        let (mut settings, mut preload, mut options) = (Settings::default(), false, Map::new());
        for each in overrides {
            options.extend(each.options.clone());
            settings.env.extend(each.env.clone());
            settings.expect.extend(each.expect.clone());
            settings.serial = each.serial.unwrap_or(settings.serial);
            settings.timeout = each.timeout.or(settings.timeout);
            preload = each.preload.unwrap_or(preload);
        }
        if preload {
            // The hook comes before the runtime, whose own definition would otherwise win.
            settings.tuning = Tuning::of(&[("detect_leaks", "0"), ("verify_asan_link_order", "0")]);
            settings.preload = Some(self.preload()?);
        }
        settings.tuning.options.extend(options);
        // A test that expects a report also expects to die of it.
        settings.tuning.tolerant = self.has_baseline && settings.expect.is_empty();
        settings.set = self.capture.publish(self.options, &settings.tuning)?;
        Ok(settings)
    }

    fn preload(&self) -> Result<String, Problem> {
        let tools = self.recipe.tools;
        let lane = self.recipe.lane.sanitizers.iter();
        let mut runtimes: Vec<_> = lane
            .map(|each| (each, tools.shared_runtimes.get(each)))
            .collect();
        runtimes.sort();
        // Each of clang's runtimes includes UBSan, and ASan includes LSan.
        let has_address = self.recipe.lane.sanitizers.contains(&Sanitizer::Address);
        runtimes.retain(|(each, _)| !(has_address && **each == Sanitizer::Leak));
        if tools.family == Family::Clang {
            runtimes.sort_by_key(|(each, _)| **each == Sanitizer::Undefined);
            runtimes.truncate(1);
        }
        let mut libraries = vec![self.recipe.preloaded_capture()];
        for (sanitizer, path) in runtimes {
            let cause =
                format!("`preload` needs a shared {sanitizer} runtime, which this compiler lacks");
            let cure = "leave the test out of this lane, or use another toolchain";
            libraries.push(path.cloned().ok_or(Problem::new(cause).cure(cure))?);
        }
        // The runtime looks for the C++ library's `__cxa_throw` only when it starts.
        libraries.extend(tools.cxx_library.clone());
        let links: Result<Vec<_>, _> = libraries.iter().map(|path| self.link(path)).collect();
        Ok(links?.join(":"))
    }

    /// `LD_PRELOAD` has no way to quote a space or a colon.
    fn link(&self, library: &Path) -> Result<String, Problem> {
        let link = self
            .capture
            .folder()
            .join(library.file_name().unwrap_or_default());
        if !link.is_symlink() {
            std::os::unix::fs::symlink(library, &link)
                .map_err(|e| Problem::io("write", &link, e))?;
        }
        Ok(link.display().to_string())
    }

    /// The variables that go over the test's own: `own` has the lane's `env` and its properties.
    pub fn overlay(
        &self,
        test: &Test,
        settings: &Settings,
        own: &Changes,
    ) -> Result<BTreeMap<OsString, Option<OsString>>, Problem> {
        let current = |name: &str| settings.env.get(name).or_else(|| own.get(name)?.as_ref());
        let mut overlay: BTreeMap<String, String> = settings.env.clone().into_iter().collect();
        for &runtime in self.options.runtimes() {
            let name = runtime.options_variable();
            let own = current(&name).map(|own| self.with_suppressions(runtime, own, &test.folder));
            let text = self
                .options
                .text(runtime, &settings.tuning, own.transpose()?.as_deref());
            overlay.insert(name, text);
        }
        if let Some(preload) = &settings.preload {
            let rest = current("LD_PRELOAD")
                .map(|own| format!(":{own}"))
                .unwrap_or_default();
            overlay.insert("LD_PRELOAD".into(), format!("{preload}{rest}"));
        }
        Ok(overlay
            .into_iter()
            .map(|(name, value)| (name.into(), Some(value.into())))
            .collect())
    }

    /// A runtime reads one file, so a test's own suppressions are joined to the lane's.
    fn with_suppressions(
        &self,
        runtime: Sanitizer,
        own: &str,
        folder: &Path,
    ) -> Result<String, Problem> {
        let theirs = own
            .rsplit_once("suppressions=")
            .filter(|(start, _)| !start.ends_with("print_"));
        let theirs = theirs.and_then(|(_, rest)| match rest.strip_prefix(['"', '\'']) {
            Some(quoted) => quoted.split(['"', '\'']).next(),
            None => rest.split([' ', ',', ':']).next(),
        });
        let theirs = theirs.and_then(|file| std::fs::read_to_string(folder.join(file)).ok());
        let Some((theirs, (_, ours))) = theirs.zip(self.options.suppressions.get(&runtime)) else {
            return Ok(own.into());
        };
        let text = format!("{ours}{theirs}");
        let name = format!("{}.supp", digest(&text));
        let path: PathBuf = self.capture.folder().join(&name);
        if !path.exists() {
            self.capture.write(&name, &text)?;
        }
        Ok(format!("{own}:suppressions={}", path.display()))
    }
}

impl Settings {
    /// A death test may ask for too much memory on purpose, and name the report.
    pub fn expects(&self, fault: FaultKind) -> bool {
        const NAMES: [&str; 3] = [
            "allocation-size-too-big",
            "calloc-overflow",
            "out-of-memory",
        ];
        matches!(
            fault,
            FaultKind::OversizedAllocation | FaultKind::OutOfMemory
        ) && self
            .expect
            .iter()
            .any(|kind| NAMES.contains(&kind.as_str()))
    }

    /// The limit that the test or an override sets. Zero means none.
    pub fn own_timeout(&self, test: &Test, lane: &matrix::Test) -> Option<Duration> {
        let scaled =
            |own: Duration| Duration::try_from_secs_f64(own.as_secs_f64() * lane.timeout_scale);
        self.timeout
            .or(test.timeout.map(|own| scaled(own).unwrap_or_default()))
    }
}
