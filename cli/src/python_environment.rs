//! Finds the user's Python environments: the active one, this program's own, the project's `.venv`, and that of the
//! `python` on PATH.

use std::collections::HashSet;
use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The interpreters that exist, the preferred one first. Links are kept, since a link's place names its environment.
pub fn interpreters() -> Vec<PathBuf> {
    let own = prefixes().into_iter().filter_map(|it| interpreter_of(&it));
    distinct(own.chain(interpreter_on_path()))
}

/// The folders that installed packages are imported from, the preferred one first.
///
/// An environment is read and not run, since a `.venv` may have come with the code that is checked. Only the `python`
/// on PATH is asked, because it may be a shim, or keep its packages where its distributor likes.
pub fn libraries() -> Vec<PathBuf> {
    let prefixes = prefixes();
    let mut folders = paths_in("PYTHONPATH");
    for site in prefixes.iter().flat_map(|prefix| site_folders(prefix)) {
        folders.push(site.clone());
        folders.extend(editable_installs(&site));
    }
    folders.extend(interpreter_on_path().iter().flat_map(|it| search_path(it)));
    let is_standard = |folder: &Path| folder.join("os.py").exists();
    distinct((folders.into_iter()).filter(|folder| folder.is_dir() && !is_standard(folder)))
}

/// The top folders of the environments that can be told by their files.
fn prefixes() -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).filter(|it| !it.is_empty());
    let mut conda = variable("CONDA_PREFIX").map(PathBuf::from);
    // conda activates its base in every shell, so that is no choice of the user's.
    let base = conda.take_if(|_| variable("CONDA_DEFAULT_ENV").is_some_and(|name| name == "base"));
    let own = env::current_exe()
        .ok()
        .and_then(|program| Some(program.parent()?.parent()?.to_owned()));
    let project = (env::current_dir().unwrap_or_default().ancestors())
        .map(|folder| folder.join(".venv"))
        .find(|folder| folder.is_dir());
    let active = variable("VIRTUAL_ENV").map(PathBuf::from);
    // pre-commit puts its hook's environment in the place of the active one, which stays on PATH.
    let on_path = (paths_in("PATH").into_iter())
        .filter_map(|folder| Some(folder.parent()?.to_owned()))
        .filter(|prefix| prefix.is_absolute() && prefix.join("pyvenv.cfg").exists());
    let chosen = [active, conda, own, project].into_iter().flatten();
    distinct(chosen.chain(on_path).chain(base))
}

fn interpreter_of(prefix: &Path) -> Option<PathBuf> {
    ["bin", "Scripts", ""]
        .into_iter()
        .find_map(|folder| interpreter_in(&prefix.join(folder)))
}

fn interpreter_on_path() -> Option<PathBuf> {
    (paths_in("PATH").iter())
        .filter(|folder| folder.is_absolute())
        .find_map(|folder| interpreter_in(folder))
}

fn interpreter_in(folder: &Path) -> Option<PathBuf> {
    ["python3", "python"]
        .into_iter()
        .map(|name| folder.join(format!("{name}{}", env::consts::EXE_SUFFIX)))
        .find(|program| program.is_file())
}

fn site_folders(prefix: &Path) -> Vec<PathBuf> {
    let mut versions = entries(&prefix.join("lib"));
    // conda links `python3.1` to `python3.11`.
    versions.retain(|version| !version.is_symlink());
    versions.push(prefix.join("Lib"));
    (versions.iter())
        .map(|version| version.join("site-packages"))
        .collect()
}

/// The folders that `.pth` files add, as `pip install -e` writes them. Their other lines name no folder.
fn editable_installs(site: &Path) -> Vec<PathBuf> {
    let texts = (entries(site).into_iter())
        .filter(|file| file.extension().is_some_and(|it| it == "pth"))
        .filter_map(|file| std::fs::read_to_string(file).ok());
    texts
        .flat_map(|text| Vec::from_iter(text.lines().map(|line| site.join(line.trim_end()))))
        .collect()
}

/// An interpreter's `sys.path`, less the working folder.
fn search_path(interpreter: &Path) -> Vec<PathBuf> {
    let output = Command::new(interpreter)
        .args([
            "-c",
            "import sys; print(*filter(None, sys.path), sep='\\n')",
        ])
        .env("PYTHONIOENCODING", "utf-8")
        .stdin(Stdio::null())
        .output();
    let text = output.map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&text)
        .lines()
        .map(PathBuf::from)
        .collect()
}

fn paths_in(variable: &str) -> Vec<PathBuf> {
    env::var_os(variable).map_or_else(Vec::new, |paths| env::split_paths(&paths).collect())
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn distinct(paths: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut seen = HashSet::new();
    paths.filter(|path| seen.insert(path.clone())).collect()
}
