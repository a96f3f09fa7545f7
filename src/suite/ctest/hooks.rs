//! Two lines that `lanes` adds to a build tree's test file, and the scripts that they include.

use std::fmt::Write;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use super::prune::{TEST_FILE, prune};
use crate::model::Problem;
use crate::process::Spec;
use crate::record;

/// The start of the scripts' paths. Without it, the test file reads as CMake wrote it.
const VARIABLE: &str = "LANES_CTEST";
const FIRST_LINE: &str = "include(\"$ENV{LANES_CTEST}.before.cmake\" OPTIONAL)\n";
const LAST_LINE: &str = "\ninclude(\"$ENV{LANES_CTEST}.after.cmake\" OPTIONAL)\n";

/// Printed while listing, if a project's script changes what every test inherits.
pub const CHANGES_ENVIRONMENT: &str = "lanes: the test scripts set variables";

/// Returns false if the build has no tests at all.
pub fn install(build: &Path) -> Result<bool, Problem> {
    let path = build.join(TEST_FILE);
    let Ok(mut file) = File::open(&path) else {
        return Ok(false);
    };
    let mut start = [0; FIRST_LINE.len()];
    if file.read_exact(&mut start).is_err() || start != FIRST_LINE.as_bytes() {
        prune(build)?;
        let text = fs::read(&path).map_err(|error| Problem::io("read", &path, error))?;
        record::replace_file(
            &path,
            [FIRST_LINE.as_bytes(), &text, LAST_LINE.as_bytes()].concat(),
        )?;
    }
    Ok(true)
}

#[derive(Default)]
pub struct Scripts {
    before: String,
    after: String,
}

fn quoted(text: &str) -> String {
    let escaped = text
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('$', "\\$");
    format!("\"{escaped}\"")
}

impl Scripts {
    pub fn for_listing() -> Self {
        let read = |name| format!("execute_process(COMMAND env OUTPUT_VARIABLE lanes_{name})\n");
        let compare = "string(COMPARE EQUAL \"${lanes_before}\" \"${lanes_after}\" lanes_same)";
        Self {
            before: read("before"),
            after: format!(
                "{}{compare}\nif(NOT lanes_same)\n  message(\"{CHANGES_ENVIRONMENT}\")\nendif()\n",
                read("after")
            ),
        }
    }

    /// ctest will know only the tests that are added here, and start each through the shim.
    pub fn for_running(lanes: &Path, socket: &Path) -> Self {
        let before = format!(
            r#"set(lanes_program {})
set(lanes_socket {})
function(add_test name)
  string(HEX "${{name}}" key)
  get_property(seen GLOBAL PROPERTY "lanes_${{key}}")
  set_property(GLOBAL PROPERTY "lanes_${{key}}" "${{seen}}x")
  if(DEFINED "lanes_${{key}}_${{seen}}")
    set(call "_add_test(\"\${{name}}\" \"\${{lanes_program}}\" {} \"\${{lanes_socket}}\"")
    string(APPEND call " ${{lanes_${{key}}_${{seen}}}}")
    math(EXPR last "${{ARGC}} - 1")
    foreach(index RANGE 1 ${{last}})
      string(APPEND call " \"\${{ARGV${{index}}}}\"")
    endforeach()
    cmake_language(EVAL CODE "${{call}})")
  endif()
endfunction()
"#,
            quoted(&lanes.to_string_lossy()),
            quoted(&socket.to_string_lossy()),
            super::shim::COMMAND,
        );
        // A test that runs ctest itself must get the plain one.
        let after = format!("unset(ENV{{{VARIABLE}}})\n");
        Self { before, after }
    }

    pub fn add(&mut self, name: &str, duplicate: u32, number: usize) {
        let key: String = name.bytes().map(|byte| format!("{byte:02x}")).collect();
        let _ = writeln!(
            self.before,
            "set(lanes_{key}_{} {number})",
            "x".repeat(duplicate as usize)
        );
    }

    pub fn set_timeout(&mut self, name: &str, timeout: Duration) {
        // Before ctest 3.27, `--timeout` wins over a zero, which means no limit.
        let seconds = if timeout.is_zero() {
            1e7
        } else {
            timeout.as_secs_f64()
        };
        self.set(name, &format!("TIMEOUT {seconds}"));
    }

    pub fn set(&mut self, name: &str, properties: &str) {
        let _ = writeln!(
            self.after,
            "set_tests_properties({} PROPERTIES {properties})",
            quoted(name)
        );
    }

    /// Writes the scripts into `folder`, and makes `ctest` read them.
    pub fn attach(&self, ctest: Spec, folder: &Path) -> Result<Spec, Problem> {
        record::replace_file(&folder.join("ctest.before.cmake"), &self.before)?;
        record::replace_file(&folder.join("ctest.after.cmake"), &self.after)?;
        Ok(ctest.env(VARIABLE, folder.join("ctest")))
    }
}
