//! A throwaway project, and the outcome of running `lanes` in it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

pub const LANES: &str = env!("CARGO_BIN_EXE_lanes");

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn free_port() -> u16 {
    let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    socket.local_addr().unwrap().port()
}

pub struct Sandbox {
    home: TempDir,
    pub root: PathBuf,
    env: Vec<(String, String)>,
}

impl Sandbox {
    pub fn new() -> Self {
        Self::named("project")
    }

    pub fn named(folder: &str) -> Self {
        let home = TempDir::new().unwrap();
        let root = home.path().canonicalize().unwrap().join(folder);
        fs::create_dir(&root).unwrap();
        let env = Vec::new();
        Self { home, root, env }
    }

    /// A copy of a folder under `tests/fixtures`.
    pub fn fixture(name: &str) -> Self {
        let sandbox = Self::new();
        let source = repository().join("tests/fixtures").join(name).join(".");
        sandbox.tool("cp", &["-R", source.to_str().unwrap(), "."]);
        sandbox
    }

    /// A C and C++ project whose `CMakeLists.txt` goes on with `body`. There,
    /// `program(a.c)` builds a program, and adds it as the test `a`.
    pub fn cmake(self, body: &str) -> Self {
        let languages = if body.contains(".cpp") { "C CXX" } else { "C" };
        let head = format!(
            "cmake_minimum_required(VERSION 3.20)
project(sandbox {languages})
enable_testing()
function(program source)
  get_filename_component(name ${{source}} NAME_WE)
  add_executable(${{name}} ${{source}})
  target_link_libraries(${{name}} -pthread)
  add_test(NAME ${{name}} COMMAND ${{name}} ${{ARGN}})
endfunction()
"
        );
        self.file("CMakeLists.txt", head + body + "\n")
    }

    pub fn matrix(self, yaml: &str) -> Self {
        self.file("lanes.yaml", yaml)
    }

    pub fn file(self, name: &str, text: impl AsRef<[u8]>) -> Self {
        self.write(name, text);
        self
    }

    pub fn env(mut self, key: &str, value: impl Into<String>) -> Self {
        self.env.push((key.into(), value.into()));
        self
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        let bytes = fs::read(self.root.join(name)).unwrap_or_else(|e| panic!("{name}: {e}"));
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn results(&self, lane: &str) -> Value {
        let text = self.read(&format!("build-lanes/{lane}/results/results.json"));
        serde_json::from_str(&text).unwrap()
    }

    /// A command in the project, with none of the caller's settings but `PATH`.
    pub fn command(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command
            .args(args)
            .current_dir(&self.root)
            .stdin(Stdio::null())
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.home.path())
            .envs(self.env.iter().cloned());
        command
    }

    /// Runs another tool, which must succeed.
    pub fn tool(&self, program: &str, args: &[&str]) -> Ran {
        Ran::from(&mut self.command(program, args)).code(0)
    }

    pub fn lanes(&self, args: &[&str]) -> Ran {
        Ran::from(&mut self.command(LANES, args))
    }
}

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<&mut Command> for Ran {
    fn from(command: &mut Command) -> Self {
        let output = command.output();
        let output = output.unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

impl Ran {
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn code(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.text());
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.text().contains(text),
            "no {text:?} in:\n{}",
            self.text()
        );
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.text().contains(text), "{text:?} in:\n{}", self.text());
        self
    }
}

/// The results of a lane, to ask questions of.
pub trait Lookup {
    fn test(&self, name: &str) -> &Value;
    /// Each finding as `kind file:line`, sorted.
    fn places(&self) -> Vec<String>;
}

impl Lookup for Value {
    #[track_caller]
    fn test(&self, name: &str) -> &Value {
        let mut tests = self["tests"].as_array().unwrap().iter();
        let test = tests.find(|test| test["name"] == name);
        test.unwrap_or_else(|| panic!("no test {name} in {self:#}"))
    }

    fn places(&self) -> Vec<String> {
        let place = |finding: &Value| {
            let [kind, file] = ["kind", "file"].map(|key| finding[key].as_str().unwrap_or("?"));
            format!("{kind} {file}:{}", finding["line"])
        };
        let mut places: Vec<_> = self["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(place)
            .collect();
        places.sort();
        places
    }
}

/// Waits for something that must happen. The limit only keeps a failure from hanging.
#[track_caller]
pub fn eventually(what: &str, mut has_happened: impl FnMut() -> bool) {
    for _ in 0..12_000 {
        if has_happened() {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    panic!("never happened: {what}");
}
