//! What this machine is, and where its user keeps caches.

use std::path::{Path, PathBuf};
use std::{env, fs};

/// The kernel's name, then the distribution's `ID` and `ID_LIKE` words.
pub fn os() -> Vec<String> {
    let release = fs::read_to_string("/etc/os-release")
        .or_else(|_| fs::read_to_string("/usr/lib/os-release"))
        .unwrap_or_default();
    let mut words = vec![env::consts::OS.to_owned()];
    words.extend(distribution(&release));
    words
}

fn distribution(release: &str) -> Vec<String> {
    ["ID=", "ID_LIKE="]
        .iter()
        .filter_map(|key| release.lines().find_map(|line| line.strip_prefix(key)))
        .flat_map(|value| value.trim().trim_matches(['"', '\'']).split_whitespace())
        .map(str::to_owned)
        .collect()
}

/// Goes by device nodes, as a container sees its host's drivers without being given a GPU.
pub fn has_gpu() -> bool {
    let has_node = |folder: &str, stem: &str| {
        let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries.any(|entry| {
            let name = entry.file_name();
            let number = name.to_str().and_then(|name| name.strip_prefix(stem));
            number.is_some_and(|number| number.parse::<u32>().is_ok())
        })
    };
    has_node("/dev", "nvidia") || has_node("/dev/dri", "renderD") || Path::new("/dev/dxg").exists()
}

/// `$XDG_CACHE_HOME/lanes`. It may not exist yet.
pub fn cache_folder() -> Option<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let default = env::home_dir().map(|home| home.join(".cache"));
    let mut folders = named.into_iter().chain(default);
    Some(folders.find(|folder| folder.is_absolute())?.join("lanes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_distribution_is_also_what_it_is_like() {
        let release = "VERSION_ID=\"9.4\"\nID_LIKE=\"rhel centos fedora\"\nID='rocky'\n";
        assert_eq!(distribution(release), ["rocky", "rhel", "centos", "fedora"]);
    }
}
