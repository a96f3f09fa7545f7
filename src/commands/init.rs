//! `lanes init`.

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use regex::Regex;

use super::args::Project;
use super::planning::{self, MATRIX_FILE};
use crate::matrix::Request;
use crate::model::{Exit, Failure, Problem};
use crate::report::console;

const MATRIX: &str = include_str!("../../matrix/starter.yaml");
const WORKFLOW: &str = include_str!("init-workflow.yml");

#[derive(clap::Args)]
pub struct Args {
    /// The git URL that the workflow installs `lanes` from
    #[arg(long, value_name = "URL")]
    source: Option<String>,
}

pub async fn run(project: &Project, args: Args) -> Result<Exit, Failure> {
    let matrix = planning::locate(project).map_err(Failure::Usage)?;
    let matrix = matrix.unwrap_or_else(|| project.root.join(MATRIX_FILE));
    let cmake = fs::read(project.root.join("CMakeLists.txt")).unwrap_or_else(|_| {
        console::warning("there is no CMakeLists.txt here; set `build.source` in the matrix");
        Vec::new()
    });
    create(project, &matrix, &starter(&String::from_utf8_lossy(&cmake)))?;

    let top = repository(project).await;
    let source = args.source.as_deref().unwrap_or_default();
    let text = workflow(project, &top, source);
    let is_new = create(
        project,
        &top.join(".github/workflows/sanitizers.yml"),
        &text,
    )?;

    let matrix = planning::load(project).map_err(Failure::Usage)?;
    for name in ["pr", "nightly"].into_iter().filter(|_| is_new) {
        let workflow = Some(name.into());
        if let Err(problem) = matrix.plan(&Request {
            workflow,
            ..Request::default()
        }) {
            let cause = problem.cause;
            console::warning(&format!(
                "CI cannot run `{name}` until the matrix is mended: {cause}"
            ));
        }
    }
    console::data("\nNext, try `lanes run`, and commit both files.\n")?;
    if is_new && source.is_empty() {
        console::data(
            "Set LANES_SOURCE in the workflow to the git URL to install `lanes` from.\n",
        )?;
    }
    Ok(Exit::Clean)
}

/// Switches on the options that the project hides its tests behind.
fn starter(cmake: &str) -> String {
    let option = r"(?m)^\s*(?i:(?:cmake_dependent_)?option)\s*\(\s*((?:\w+_)?(?:BUILD|ENABLE|WITH)_(?:UNIT_?)?TEST(?:S|ING)?)\s";
    let option = Regex::new(option).expect("a valid regex");
    let found = option.captures_iter(cmake).map(|found| found.extract().1);
    let names: IndexSet<_> = [["BUILD_TESTING"]].into_iter().chain(found).collect();
    let defines: Vec<_> = names.iter().map(|[name]| format!("{name}: ON")).collect();
    MATRIX.replace("BUILD_TESTING: ON", &defines.join(", "))
}

/// GitHub reads workflows only at the top of the repository that tracks the project.
async fn repository(project: &Project) -> PathBuf {
    let tracked = planning::git(&project.root, &["ls-files", "CMakeLists.txt"]).await;
    match (tracked, planning::git_top(project).await) {
        (Ok(tracked), Ok(top)) if !tracked.is_empty() => top,
        _ => project.root.clone(),
    }
}

fn workflow(project: &Project, top: &Path, source: &str) -> String {
    let folder = project.root.strip_prefix(top).unwrap_or(Path::new(""));
    let folder = Some(folder).filter(|folder| !folder.as_os_str().is_empty());
    let flag = project.matrix.as_ref().map_or(String::new(), |matrix| {
        let path = matrix.strip_prefix(&project.root).unwrap_or(matrix);
        format!(" --matrix {}", crate::process::shell_words([path]))
    });
    // A JSON string is a YAML one.
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    WORKFLOW
        .replace("@SOURCE@", &quoted(source))
        .replace(
            "@FOLDER@",
            &quoted(&folder.unwrap_or(Path::new(".")).to_string_lossy()),
        )
        .replace(" @MATRIX@", &flag)
}

/// Writes the whole file or nothing, and only where there is none. Says whether it wrote.
fn create(project: &Project, path: &Path, text: &str) -> Result<bool, Failure> {
    let write = || {
        if path.symlink_metadata().is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let folder = path.parent().unwrap_or(path);
        fs::create_dir_all(folder).map_err(std::io::Error::other)?;
        let mode = fs::Permissions::from_mode(0o666);
        let mut file = tempfile::Builder::new()
            .permissions(mode)
            .tempfile_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.persist_noclobber(path).map_err(|failed| failed.error)
    };
    let shown = path.strip_prefix(&project.root).unwrap_or(path).display();
    match write() {
        Ok(_) => console::data(&format!("Wrote {shown}\n")).map(|()| true),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            console::data(&format!("Kept {shown}, which already exists\n")).map(|()| false)
        }
        Err(error) => Err(Problem::io("write", path, error).into()),
    }
}
