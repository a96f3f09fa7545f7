//! The keys of a matrix as it is written. The comments here are the JSON Schema's descriptions.

use std::borrow::Cow;
use std::path::PathBuf;
use std::time::Duration;

use regex::Regex;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::changes::Pattern;
use super::condition::{Arch, Os, Range};
use super::mistake::{Mistake, Place};
use super::read::{Context, List, Merge, Read, Table, Value, entries};
use super::scalars::{Bytes, Flag, Kind, Label, Name, Package, Program, Word};
use super::section::{Section, section};
use super::yaml::{Entry, Node, Shape};
use crate::model::{Family, Sanitizer};

pub type One<T> = Option<Value<T>>;
pub type Many<T> = List<Value<T>>;
pub type Texts = Table<Value<String>>;

section! {
    /// The sanitizer lanes of a CMake project.
    #[schemars(title = "lanes.yaml", extend("patternProperties" = { "^x-": true }))]
    struct File {
        /// Settings that every lane starts from.
        defaults: Lane,
        /// Compilers by name. gcc, gcc-13, clang, clang-19 and gcc-toolset-13 need no entry.
        toolchains: Table<Toolchain>,
        /// Each lane is one instrumented build and its tests.
        lanes: Table<Lane>,
        /// Named sets of lanes. `pr` runs when no lane is named.
        workflows: Table<List<Member>>,
    }

    struct Toolchain {
        /// The C compiler: a path, or a name on PATH.
        cc: One<Program>,
        /// The C++ compiler: a path, or a name on PATH.
        cxx: One<Program>,
        /// What -fuse-ld= takes, or `default` for the compiler's own choice.
        linker: One<Word>,
    }

    struct Lane {
        /// The compiler. Several make one lane each, named LANE-TOOLCHAIN.
        toolchain: Option<Many<Name>>,
        /// Globs of the files that matter to this lane, for --changed-since.
        paths: Many<Pattern>,
        /// Settings that apply only on some machines.
        when: List<When>,
        ..settings: Settings
    }

    struct When {
        /// Every condition given must hold.
        r#if: Condition,
        ..settings: Settings
    }

    struct Condition {
        /// The compiler's family.
        compiler: Many<Family>,
        /// The compiler's version, such as "19" or ">=12.2, <14".
        version: One<Range>,
        /// linux, macos, or a distribution's ID such as debian or rhel.
        os: Many<Os>,
        /// Such as x86_64 or aarch64.
        arch: Many<Arch>,
        /// Whether the machine has a GPU.
        gpu: One<bool>,
    }

    struct Settings {
        /// What -fsanitize= takes.
        sanitizers: Option<Many<Sanitizer>>,
        /// What --provision and `lanes doctor --fix` install besides the toolchain.
        packages: Packages,
        /// How the project is configured and built.
        build: Build,
        /// Sanitizer runtime options, such as `history_size: 7`.
        options: Texts,
        /// Suppression files.
        suppressions: Many<PathBuf>,
        /// Regexes of functions to look past when placing a finding.
        wrappers: Many<Regex>,
        /// Which tests run, and how.
        test: Test,
        /// Tests to repeat until they fail, after everything ran once.
        stress: List<Stress>,
    }

    struct Packages {
        /// For Debian and Ubuntu.
        apt: Many<Package>,
        /// For Fedora and its relatives.
        dnf: Many<Package>,
        /// From conda-forge.
        conda: Many<Package>,
    }

    struct Build {
        /// A CMake configure preset to start from.
        preset: One<Word>,
        /// The folder of the top CMakeLists.txt, where that is not the project's root.
        source: One<PathBuf>,
        /// CMAKE_BUILD_TYPE, in place of light optimisation with assertions on.
        r#type: One<Word>,
        /// CMake cache variables.
        defines: Texts,
        /// Compiler flags: a list of one argument each, or one string to split as a shell does.
        flags: Many<Flag>,
        /// Targets to build, in order.
        targets: Option<Many<Word>>,
        /// The most compilers to run at once.
        jobs: One<u64>,
    }

    struct Matcher {
        /// Only the tests whose name one of these regexes matches.
        names: Many<Regex>,
        /// Only the tests with one of these labels.
        labels: Many<Label>,
    }

    struct Test {
        /// Environment variables for the tests.
        env: Texts,
        /// Leave out the tests whose name one of these regexes matches.
        exclude_names: Many<Regex>,
        /// Leave out the tests with one of these labels.
        exclude_labels: Many<Label>,
        /// The limit for tests that set none. The default is 15m.
        timeout: One<Duration>,
        /// Multiplies a test's own TIMEOUT.
        timeout_scale: One<f64>,
        /// The most tests to run at once.
        jobs: One<u64>,
        /// The memory that one test's processes may hold, such as 4GiB.
        memory: One<Bytes>,
        /// Give each test a loopback network of its own, or (false) not even overlapping copies.
        isolate: One<bool>,
        /// Settings for some of the tests.
        overrides: List<Override>,
        ..include: Matcher
    }

    struct Override {
        /// Sanitizer runtime options.
        options: Texts,
        /// Environment variables.
        env: Texts,
        /// Run with no other test beside it.
        serial: One<bool>,
        /// Kinds of report that are deliberate, such as data-race.
        expect: Many<Kind>,
        /// Load the sanitizer's runtime into an uninstrumented host such as Python.
        preload: One<bool>,
        /// Replaces the test's own timeout.
        timeout: One<Duration>,
        ..matcher: Matcher
    }

    struct Stress {
        /// How many more times each test runs. --repeat and a workflow's `repeat` replace it.
        repeat: One<u64>,
        /// How long the step may take.
        r#for: One<Duration>,
        /// Let copies of one test run at once.
        overlap: One<bool>,
        /// Try another thread schedule in each repeat. On by default.
        perturb: One<bool>,
        ..matcher: Matcher
    }

    struct Scheduled {
        /// The lane's name.
        lane: One<Name>,
        /// As --repeat.
        repeat: One<u64>,
        /// The number of CI jobs to split the lane over.
        shards: One<u64>,
    }
}

/// An item of a workflow: a lane's name, or a map with its repeats and shards.
#[derive(Clone, Debug)]
pub struct Member {
    pub lane: Value<Name>,
    pub repeat: One<u64>,
    pub shards: One<u64>,
}

impl Member {
    fn named(lane: Value<Name>) -> Self {
        let (repeat, shards) = (None, None);
        Self {
            lane,
            repeat,
            shards,
        }
    }
}

fn no_lane(place: Place) -> Mistake {
    let mistake = Mistake::new("this item of the workflow names no lane");
    mistake.cure("add `lane: NAME`").at(place)
}

impl Read for Member {
    fn read(node: &Node, context: &Context) -> Result<Self, Mistake> {
        if !matches!(node.shape, Shape::Map(_)) {
            return Value::read(node, context).map(Self::named);
        }
        let scheduled = Scheduled::read(node, context)?;
        Ok(Self {
            lane: scheduled.lane.ok_or_else(|| no_lane(node.place))?,
            repeat: scheduled.repeat,
            shards: scheduled.shards,
        })
    }

    fn read_single(node: &Node, context: &Context) -> Result<Vec<Self>, Mistake> {
        if matches!(node.shape, Shape::Map(_)) {
            return Ok(vec![Self::read(node, context)?]);
        }
        let names = Value::read_single(node, context)?;
        Ok(names.into_iter().map(Self::named).collect())
    }
}

impl JsonSchema for Member {
    fn schema_name() -> Cow<'static, str> {
        "Member".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "string" }, generator.subschema_for::<Scheduled>()] })
    }
}

/// The JSON Schema of a matrix, in the draft that editors know best.
pub fn schema() -> String {
    let generator = SchemaSettings::draft07().into_generator();
    format!(
        "{:#}\n",
        generator.into_root_schema_for::<File>().as_value()
    )
}
