//! `results.json` on disk: writing it whole, finding it, and refusing a bad one.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::IgnoredAny;

use crate::model::{Problem, RESULTS_FORMAT, Results};

pub const RESULTS_FILE: &str = "results.json";

/// Readers see the old file or the new one, never a part.
pub fn replace_file(path: &Path, bytes: impl AsRef<[u8]>) -> Result<(), Problem> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let write = || -> io::Result<()> {
        fs::create_dir_all(folder)?;
        // The umask narrows this, as it does for any new file.
        let mut file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)?;
        file.as_file_mut().write_all(bytes.as_ref())?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(|error| {
        let cure = match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some disk space",
            _ => "make the folder writable",
        };
        Problem::io("write", path, error).cure(cure)
    })
}

/// Makes the output folder, and returns its canonical path. A folder that holds nothing yet is
/// hidden from git; one that is in use for something else is not.
pub fn open_output(out: &Path) -> Result<PathBuf, Problem> {
    let unusable = |error| {
        Problem::io("use the output folder", out, error).cure("name a writable folder with --out")
    };
    fs::create_dir_all(out).map_err(unusable)?;
    if fs::read_dir(out).map_err(unusable)?.next().is_none() {
        replace_file(&out.join(".gitignore"), "*\n")?;
    }
    out.canonicalize().map_err(unusable)
}

/// A file that is not there is fine.
pub fn remove_file(path: &Path) -> Result<(), Problem> {
    removed(path, fs::remove_file(path))
}

/// As [`remove_file`], for a folder too, with all that it holds.
pub fn remove_all(path: &Path) -> Result<(), Problem> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => removed(path, fs::remove_dir_all(path)),
        _ => remove_file(path),
    }
}

fn removed(path: &Path, outcome: io::Result<()>) -> Result<(), Problem> {
    match outcome {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(Problem::io("remove", path, error))
        }
        _ => Ok(()),
    }
}

pub fn save(results: &Results, folder: &Path) -> Result<(), Problem> {
    save_json(results, folder)
}

/// Marks the file, so that it is never counted beside the shards that it came from.
pub fn save_merged(results: &Results, folder: &Path) -> Result<(), Problem> {
    #[derive(Serialize)]
    struct Marked<'a> {
        merged: bool,
        #[serde(flatten)]
        results: &'a Results,
    }
    let merged = true;
    save_json(&Marked { merged, results }, folder)
}

fn save_json(value: &impl Serialize, folder: &Path) -> Result<(), Problem> {
    let mut json = serde_json::to_vec_pretty(value).expect("results are plain data");
    json.push(b'\n');
    replace_file(&folder.join(RESULTS_FILE), json)
}

/// A results file that was found.
pub struct Record {
    /// Canonical.
    pub path: PathBuf,
    /// Whether `lanes report` wrote it.
    merged: bool,
    /// Which of the searched folders led to it.
    dir: usize,
    pub results: Results,
}

pub fn load(path: &Path) -> Result<Results, Problem> {
    let record = read(path, 0)?.ok_or_else(|| damaged(path, "it names no lane"))?;
    Ok(record.results)
}

/// Every lane's results under these folders, each with the path of its file.
pub fn load_all(dirs: &[PathBuf]) -> Result<Vec<(PathBuf, Results)>, Problem> {
    Ok(originals(find(dirs, None)?))
}

/// Drops a merged record that has its lane's own results in the same searched folder, or that
/// was made from some that are here.
pub fn originals(records: Vec<Record>) -> Vec<(PathBuf, Results)> {
    let keys = |Record { dir, results, .. }: &Record| {
        let lane = &results.lane;
        (
            (lane.clone(), *dir),
            (lane.clone(), results.started.clone()),
        )
    };
    let (beside, sources): (HashSet<_>, HashSet<_>) = records
        .iter()
        .filter(|record| !record.merged && !super::only_built(&record.results))
        .map(keys)
        .unzip();
    let repeats = |record: &Record| {
        let (place, start) = keys(record);
        record.merged && (beside.contains(&place) || sources.contains(&start))
    };
    let kept = records.into_iter().filter(|record| !repeats(record));
    kept.map(|record| (record.path, record.results)).collect()
}

/// Searches in a fixed order, and never enters the subfolder `except`. A path may also name a file.
pub fn find(dirs: &[PathBuf], except: Option<&Path>) -> Result<Vec<Record>, Problem> {
    let except = except.and_then(|path| path.canonicalize().ok());
    let mut pending: Vec<_> = dirs.iter().cloned().enumerate().rev().collect();
    let mut visited = HashSet::new();
    let mut records = Vec::new();
    while let Some((dir, given)) = pending.pop() {
        let named = given == dirs[dir];
        let unreadable = |error| Problem::io("read", &given, error);
        let path = given.canonicalize().map_err(unreadable)?;
        if (!named && except.as_ref() == Some(&path)) || !visited.insert(path.clone()) {
            continue;
        }
        if !path.is_dir() {
            records.extend(read(&path, dir)?);
            continue;
        }
        // A build tree is large, and holds the tests' own files.
        if !named && path.join("CMakeCache.txt").exists() {
            continue;
        }
        let mut inside = Vec::new();
        for entry in fs::read_dir(&path).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let name = entry.file_name();
            if name == RESULTS_FILE || (name != ".git" && entry.path().is_dir()) {
                inside.push((dir, entry.path()));
            }
        }
        inside.sort();
        pending.extend(inside.into_iter().rev());
    }
    Ok(records)
}

/// `None` for another tool's file of the same name.
fn read(path: &Path, dir: usize) -> Result<Option<Record>, Problem> {
    #[derive(serde::Deserialize)]
    struct Header {
        format: u32,
        #[serde(default)]
        merged: bool,
    }
    let bytes = fs::read(path).map_err(|error| Problem::io("read", path, error))?;
    let header: Header = match serde_json::from_slice(&bytes) {
        Ok(header) => header,
        Err(_) if is_foreign(&bytes) => return Ok(None),
        Err(error) => return Err(damaged(path, error)),
    };
    if header.format > RESULTS_FORMAT {
        return Err(Problem::new(format!(
            "{} has format {}, which is newer than this `lanes` reads ({RESULTS_FORMAT})",
            path.display(),
            header.format
        ))
        .cure("use the version of `lanes` that wrote it"));
    }
    let results = serde_json::from_slice(&bytes).map_err(|error| damaged(path, error))?;
    check(&results).map_err(|fault| damaged(path, fault))?;
    Ok(Some(Record {
        path: path.into(),
        merged: header.merged,
        dir,
        results,
    }))
}

fn is_foreign(bytes: &[u8]) -> bool {
    type Keys = std::collections::HashMap<String, IgnoredAny>;
    match serde_json::from_slice::<Keys>(bytes) {
        Ok(keys) => !keys.is_empty() && !["format", "lane"].iter().any(|&k| keys.contains_key(k)),
        Err(_) => serde_json::from_slice::<Vec<IgnoredAny>>(bytes).is_ok_and(|l| !l.is_empty()),
    }
}

/// What the types cannot say.
fn check(results: &Results) -> Result<(), String> {
    let lane = &results.lane;
    if Path::new(lane).file_name() != Some(lane.as_ref()) {
        return Err(format!("{lane:?} is not the name of a lane"));
    }
    if let Some(shard) = results.shard
        && !(1..=shard.count).contains(&shard.index)
    {
        return Err(format!("there is no shard {}/{}", shard.index, shard.count));
    }
    match results.signal {
        Some(signal) if !(1..128).contains(&signal) => Err(format!("there is no signal {signal}")),
        _ => Ok(()),
    }
}

fn damaged(path: &Path, fault: impl std::fmt::Display) -> Problem {
    Problem::new(format!("{} is damaged: {fault}", path.display()))
        .cure("fetch the file again, or run its lane again")
}
