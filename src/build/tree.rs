//! A build tree that `lanes` owns, and its record of how it was made.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::recipe::KIT;
use crate::model::{Audit, Emit, Event, Failure, Problem, Sanitizer};
use crate::{process, record};

/// Marks a folder as made by `lanes`, and is locked while it is in use.
const MARKER: &str = "lanes.lock";

/// Each field is set only once its step has succeeded, so an interrupted step is done again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    /// A digest of the compilers and their flags. Another one empties the tree.
    pub kit: Option<String>,
    pub sanitizers: Vec<Sanitizer>,
    pub toolchain: String,
    /// Where the tree was made. CMake writes absolute paths into it.
    pub folder: PathBuf,
    /// A digest of the configure command and its inputs. Another one resets the CMake cache.
    pub configuration: Option<String>,
    /// The build file and the targets that the tree was last cleared of stale files for.
    pub goal: Option<String>,
    pub audit: Option<Audit>,
}

pub struct Tree {
    pub folder: PathBuf,
    pub(super) stamp: Stamp,
    _lock: File,
}

pub fn digest(text: impl AsRef<[u8]>) -> String {
    let bytes = Sha256::digest(text);
    bytes[..12]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// Takes a file's lock, and waits for it where another run holds it.
pub async fn lock(path: &Path, shared: bool, emit: Emit<'_>) -> Result<File, Failure> {
    let mut options = File::options();
    let file = options.read(true).append(true).create(true).open(path);
    let file = file.map_err(|error| Problem::io("write", path, error))?;
    for tries in 0.. {
        match if shared {
            file.try_lock_shared()
        } else {
            file.try_lock()
        } {
            Ok(()) => break,
            Err(TryLockError::Error(error)) => return Err(Problem::io("lock", path, error).into()),
            Err(TryLockError::WouldBlock) if tries == 0 => {
                let folder = path.parent().unwrap_or(path).display();
                emit(Event::Note(&format!("waiting for another run in {folder}")));
            }
            Err(TryLockError::WouldBlock) => {}
        }
        tokio::select! {
            () = tokio::time::sleep(Duration::from_millis(100)) => {}
            signal = process::interruption() => return Err(Failure::Interrupted(signal)),
        }
    }
    Ok(file)
}

impl Tree {
    /// Takes a folder that is new, empty or already a lane's, to build in.
    pub async fn claim(folder: &Path, emit: Emit<'_>) -> Result<Self, Failure> {
        let failed = |error| Problem::io("create", folder, error);
        fs::create_dir_all(folder).map_err(failed)?;
        let is_empty = fs::read_dir(folder).map_err(failed)?.next().is_none();
        if !is_empty && !folder.join(MARKER).exists() {
            let cause = format!("{} has files that lanes did not make", folder.display());
            let cure = "name a new or empty folder with --build-dir";
            return Err(Failure::Usage(Problem::new(cause).cure(cure)));
        }
        Self::open(folder, false, emit).await
    }

    /// Takes a finished build, to test it. Several runs may share one.
    pub async fn reuse(
        folder: &Path,
        sanitizers: &[Sanitizer],
        toolchain: &str,
        emit: Emit<'_>,
    ) -> Result<Self, Failure> {
        let refuse = |why: &str| {
            let cause = format!("{} {why}", folder.display());
            let cure = "run this lane with --build-only first, or drop --no-build";
            Err(Problem::new(cause).cure(cure).into())
        };
        if !folder.join(MARKER).exists() {
            return refuse("holds no build of lanes");
        }
        let tree = Self::open(folder, true, emit).await?;
        if tree.stamp.audit.is_none() {
            refuse("holds a build that did not finish")
        } else if tree.stamp.sanitizers != sanitizers {
            refuse("was built for other sanitizers")
        } else if tree.stamp.toolchain != toolchain {
            refuse(&format!(
                "was built with {}, not {toolchain}",
                tree.stamp.toolchain
            ))
        } else if tree.stamp.folder != tree.folder {
            let origin = tree.stamp.folder.display();
            refuse(&format!(
                "was built as {origin}, and a CMake build cannot be moved"
            ))
        } else {
            Ok(tree)
        }
    }

    async fn open(folder: &Path, shared: bool, emit: Emit<'_>) -> Result<Self, Failure> {
        let folder = (folder.canonicalize()).map_err(|error| Problem::io("open", folder, error))?;
        let lock = lock(&folder.join(MARKER), shared, emit).await?;
        let stamp = fs::read(folder.join(KIT).join("stamp.json")).unwrap_or_default();
        Ok(Self {
            stamp: serde_json::from_slice(&stamp).unwrap_or_default(),
            folder,
            _lock: lock,
        })
    }

    pub fn audit(&self) -> Option<&Audit> {
        self.stamp.audit.as_ref()
    }

    /// Tells one set of compilers and flags from another.
    pub fn identity(&self) -> &str {
        self.stamp.kit.as_deref().unwrap_or_default()
    }

    pub(super) fn update(&mut self, change: impl FnOnce(&mut Stamp)) -> Result<(), Problem> {
        let before = self.stamp.clone();
        change(&mut self.stamp);
        if self.stamp == before {
            return Ok(());
        }
        let json = serde_json::to_vec(&self.stamp).map_err(|e| Problem::new(e.to_string()))?;
        record::replace_file(&self.folder.join(KIT).join("stamp.json"), &json)
    }

    /// An ExternalProject keeps its old flags through anything less.
    pub(super) fn empty(&mut self) -> Result<(), Problem> {
        self.stamp = Stamp::default();
        self.remove(&format!("{KIT}/stamp.json"))?;
        record::remove_all(&self.folder.join(KIT))?;
        self.empty_but_kit()
    }

    pub(super) fn empty_but_kit(&self) -> Result<(), Problem> {
        let entries = fs::read_dir(&self.folder);
        for entry in entries
            .map_err(|e| Problem::io("read", &self.folder, e))?
            .flatten()
        {
            if entry.file_name() != MARKER && entry.file_name() != KIT {
                record::remove_all(&entry.path())?;
            }
        }
        Ok(())
    }

    pub(super) fn remove(&self, name: &str) -> Result<(), Problem> {
        record::remove_file(&self.folder.join(name))
    }
}
