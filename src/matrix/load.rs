//! Reads a matrix, and checks all of it that does not depend on the machine.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use regex::Regex;

use super::file::{File, Lane, Many};
use super::lane::ToolchainSpec;
use super::mistake::{Mistake, Place, Source};
use super::read::{Context, Keyed, Value, entries, one};
use super::scalars::{Flag, Name, check_name};
use super::section::Section;
use super::yaml;
use crate::model::{Problem, Sanitizer};

pub const BUILT_IN: &str = include_str!("../../matrix/built-in.yaml");

pub const MAX_BYTES: usize = 4 << 20;
/// With toolchain lists expanded.
const MAX_LANES: usize = 10_000;
const MAX_SHARDS: u64 = 256;

#[derive(Debug)]
pub struct Matrix {
    pub(super) root: PathBuf,
    /// None for the built-in matrix.
    pub(super) path: Option<PathBuf>,
    pub(super) source: Source,
    pub(super) file: File,
    /// Every name that can be asked for, with the lanes that it stands for.
    pub(super) names: IndexMap<String, Vec<Variant>>,
}

/// A lane with one of its toolchains.
#[derive(Clone, Debug)]
pub(super) struct Variant {
    pub name: String,
    /// The key under `lanes`.
    pub lane: String,
    pub toolchain: Option<Value<Name>>,
}

impl Matrix {
    /// `root` and `path` are absolute.
    pub fn parse(
        bytes: &[u8],
        path: Option<&Path>,
        root: &Path,
        mut variables: HashMap<String, String>,
    ) -> Result<Arc<Self>, Problem> {
        let name = path.map_or("the built-in matrix".into(), |path| {
            let short = path.strip_prefix(root).unwrap_or(path);
            short.display().to_string()
        });
        if bytes.len() > MAX_BYTES {
            let cause = format!("{name} is past the size limit of {} MiB", MAX_BYTES >> 20);
            return Err(Problem::new(cause).cure("share settings through `defaults`"));
        }
        let text = match str::from_utf8(bytes) {
            Ok(text) if !text.contains('\0') => text.trim_start_matches('\u{feff}').to_owned(),
            _ => return Err(Problem::new(format!("{name} is not UTF-8")).cure("save it as UTF-8")),
        };
        let source = Source { name, text };
        variables.insert("LANES_ROOT".into(), root.display().to_string());
        let context = Context {
            root,
            variables,
            regexes: Default::default(),
        };
        let file = read(&source.text, &context).map_err(|mistake| source.problem(mistake))?;
        let mut matrix = Self {
            root: root.into(),
            path: path.map(Path::to_owned),
            source,
            file,
            names: IndexMap::new(),
        };
        let checked = matrix.expand().and_then(|()| matrix.check());
        checked.map_err(|mistake| matrix.source.problem(mistake))?;
        Ok(Arc::new(matrix))
    }

    fn expand(&mut self) -> Result<(), Mistake> {
        let mut count = 0;
        for (key, Keyed { value, place }) in &self.file.lanes {
            check_name(key).map_err(|mistake| mistake.at(*place))?;
            let variants = variants(key, value, &self.file.defaults);
            count += variants.len();
            if count > MAX_LANES {
                let cause = format!("the matrix expands past the limit of {MAX_LANES} lanes");
                return Err(Mistake::new(cause).at(*place));
            }
            let own = variants.iter().filter(|variant| variant.name != *key);
            let own = own.map(|variant| (variant.name.clone(), vec![variant.clone()]));
            for (name, lanes) in [(key.clone(), variants.clone())].into_iter().chain(own) {
                if self.names.insert(name.clone(), lanes).is_some() {
                    return Err(Mistake::new(format!("two lanes are named `{name}`"))
                        .cure("rename one: a list of toolchains makes the names LANE-TOOLCHAIN")
                        .at(*place));
                }
            }
        }
        Ok(())
    }

    fn check(&self) -> Result<(), Mistake> {
        let File {
            defaults, lanes, ..
        } = &self.file;
        if lanes.is_empty() {
            let name = &self.source.name;
            return Err(Mistake::new(format!("{name} has no lanes")).cure(
                "a project's matrix replaces the built-in one, \
                 so add `lanes: { tsan: { sanitizers: [thread] } }`",
            ));
        }
        for (name, toolchain) in &self.file.toolchains {
            check_name(name).map_err(|mistake| mistake.at(toolchain.place))?;
        }
        self.check_lane(defaults)?;
        for (name, Keyed { value: lane, place }) in lanes {
            self.check_lane(lane)?;
            let sanitizers = lane.settings.sanitizers.as_ref();
            let sanitizers = sanitizers.or(defaults.settings.sanitizers.as_ref());
            if sanitizers.is_none_or(|list| list.0.is_empty()) {
                return Err(no_sanitizers(name, *place));
            }
        }
        for (name, workflow) in &self.file.workflows {
            check_name(name).map_err(|mistake| mistake.at(workflow.place))?;
            for member in &workflow.value.0 {
                if let Some(Name(lane)) = member.lane.known() {
                    self.named(lane).map_err(|m| m.at(member.lane.place))?;
                }
                if let Some(shards) = &member.shards
                    && shards.known().is_some_and(|&count| count > MAX_SHARDS)
                {
                    let cause = format!("a lane can have at most {MAX_SHARDS} shards");
                    return Err(Mistake::new(cause).at(shards.place));
                }
            }
        }
        Ok(())
    }

    fn check_lane(&self, lane: &Lane) -> Result<(), Mistake> {
        for toolchain in lane.toolchain.iter().flat_map(|list| &list.0) {
            if let Some(Name(name)) = toolchain.known() {
                let known = self.check_toolchain(name);
                known.map_err(|mistake| mistake.at(toolchain.place))?;
            }
        }
        let layers = lane.when.0.iter().map(|when| &when.settings);
        layers.chain([&lane.settings]).try_for_each(|settings| {
            settings.sanitizers.iter().try_for_each(check_combination)?;
            check_flags(&settings.build.flags)
        })
    }

    fn check_toolchain(&self, name: &str) -> Result<(), Mistake> {
        if self.file.toolchains.contains_key(name) || is_stock(name) {
            return Ok(());
        }
        // With the number that was typed, so that `clang19` leads to `clang-19`.
        let number = name.trim_start_matches(|c: char| !c.is_ascii_digit());
        let number = if number.is_empty() { "N" } else { number };
        let stock = ["gcc", "clang", "gcc-toolset"].map(|stem| format!("{stem}-{number}"));
        let known = self.file.toolchains.keys().chain(&stock);
        let known = known.map(String::as_str).filter(|known| *known != name);
        let known = ["gcc", "clang"].into_iter().chain(known);
        Err(Mistake::unknown("toolchain", name, known))
    }

    pub(super) fn toolchain(&self, name: &str) -> Result<ToolchainSpec, Mistake> {
        self.check_toolchain(name)?;
        let mut spec = ToolchainSpec::default();
        if let Some(Keyed { value, .. }) = self.file.toolchains.get(name) {
            spec.cc = one(&value.cc)?.map(|program| program.0);
            spec.cxx = one(&value.cxx)?.map(|program| program.0);
            spec.linker = one(&value.linker)?.map(String::from);
        }
        // An entry that only chooses a linker leaves the compiler open.
        let is_chosen = is_stock(name) || spec.cc.is_some() || spec.cxx.is_some();
        spec.name = is_chosen.then(|| name.into());
        Ok(spec)
    }

    pub(super) fn named(&self, name: &str) -> Result<&[Variant], Mistake> {
        let unknown = || Mistake::unknown("lane", name, self.names.keys().map(String::as_str));
        self.names.get(name).map(Vec::as_slice).ok_or_else(unknown)
    }
}

fn read(text: &str, context: &Context) -> Result<File, Mistake> {
    let tree = yaml::parse(text)?;
    let entries = entries(&tree)?.iter();
    File::from_entries(entries.filter(|e| !e.key.starts_with("x-")), context)
}

fn variants(key: &str, lane: &Lane, defaults: &Lane) -> Vec<Variant> {
    let variant = |name: String, toolchain: Option<&Value<Name>>| Variant {
        name,
        lane: key.into(),
        toolchain: toolchain.cloned(),
    };
    let toolchains = lane.toolchain.as_ref().or(defaults.toolchain.as_ref());
    let toolchains = toolchains.map_or(&[][..], |list| &list.0);
    if toolchains.len() < 2 {
        return vec![variant(key.into(), toolchains.first())];
    }
    // Variables may name one toolchain twice, or leave a name unknown until it is asked for.
    let by_name: IndexMap<_, _> = (toolchains.iter())
        .map(|toolchain| match toolchain.known() {
            Some(Name(name)) => (format!("{key}-{name}"), toolchain),
            None => (key.into(), toolchain),
        })
        .collect();
    let variants = by_name.into_iter();
    variants.map(|(name, t)| variant(name, Some(t))).collect()
}

fn is_stock(toolchain: &str) -> bool {
    static STOCK: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^((gcc|clang)(-[0-9][0-9.]*)?|gcc-toolset-[0-9]+)$").expect("a valid regex")
    });
    STOCK.is_match(toolchain)
}

pub(super) fn no_sanitizers(lane: &str, place: Place) -> Mistake {
    let mistake = Mistake::new(format!("lane `{lane}` has no `sanitizers`"));
    mistake.cure("add `sanitizers: [thread]`, say").at(place)
}

fn check_combination(sanitizers: &Many<Sanitizer>) -> Result<(), Mistake> {
    use Sanitizer::{Address, Leak, Undefined};
    let mut runtime = None;
    for value in &sanitizers.0 {
        match (runtime, value.known().copied()) {
            (_, None | Some(Undefined)) => {}
            (None, first) => runtime = first,
            (Some(Address | Leak), Some(Address | Leak)) => {}
            (Some(a), Some(b)) if a == b => {}
            (Some(a), Some(b)) => {
                let cause = format!("the sanitizers `{a}` and `{b}` cannot be combined");
                let cure = "give each a lane of its own";
                return Err(Mistake::new(cause).cure(cure).at(value.place));
            }
        }
    }
    Ok(())
}

/// Catches a flag that YAML cut at its commas.
fn check_flags(flags: &Many<Flag>) -> Result<(), Mistake> {
    for pair in flags.0.windows(2) {
        let (Some(Flag(flag)), Some(Flag(next))) = (pair[0].known(), pair[1].known()) else {
            continue;
        };
        let is_list = flag.starts_with("-f") && flag.contains('=') && !next.starts_with(['-', '@']);
        if is_list || ["-Wl", "-Wa", "-Wp"].contains(&flag.as_str()) {
            return Err(Mistake::new(format!("`{flag}` and `{next}` are two flags"))
                .cure("in brackets a comma ends the item, so quote the flag")
                .at(pair[0].place));
        }
    }
    Ok(())
}
