//! Has the user's own transformers or diffusers build a model with no weights, and describe it.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use serde::Deserialize;
use shardable_checkpoint::hub::Id;
use shardable_planner::Description;
use shardable_python::describer::FILES;

use super::model::{self, is_description};
use super::sizes::LoadType;
use crate::python_environment::interpreters;

/// It runs as a script, so Python looks for modules in the script's folder and not in the working one.
const SCRIPT: &str = r#"import sys
from importlib.util import find_spec

has_library = find_spec("transformers") or find_spec("diffusers")
if sys.version_info < (3, 10) or not (find_spec("torch") and has_library):
    sys.exit(3)

from shard_lint_describer._describe import main

sys.exit(main(sys.argv[1:]))
"#;
const LACKS_PACKAGES: i32 = 3;

/// What a description says of the PyTorch model that it is of.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Python {
    pub class: String,
    pub file: Option<PathBuf>,
    pub libraries: Vec<PathBuf>,
    pub bridged: bool,
    pub notes: Vec<String>,
    /// The models inside it.
    pub models: Vec<Inner>,
}

#[derive(Deserialize)]
pub struct Inner {
    pub name: String,
    pub class: String,
    pub file: Option<PathBuf>,
}

impl Python {
    pub fn of(description: &Description) -> Result<Option<Self>> {
        let python = description.python().map(Self::deserialize).transpose();
        python.context("the description's `python` is not valid")
    }
}

/// A model that `from_pretrained` could load.
pub enum Source {
    Folder(PathBuf),
    Hub {
        repository: String,
        revision: String,
        folder: String,
    },
}

impl Source {
    /// `None` for a description, a GGUF file, or weights that have no config.
    pub fn of(model: &Path, folder: &Path) -> Option<Self> {
        if let Some(id) = Id::unless_local(model, folder) {
            let (repository, revision, folder) = id.folder()?;
            let [repository, revision] = [repository, revision].map(str::to_owned);
            return Some(Self::Hub {
                repository,
                revision,
                folder,
            });
        }
        let mut path = std::path::absolute(folder.join(model)).ok()?;
        if is_description(&path) || path.extension().is_some_and(|it| it == "gguf") {
            return None;
        }
        if path.is_file() {
            path.pop();
        }
        let mut configs = ["config.json", "adapter_config.json"].into_iter();
        configs
            .any(|it| path.join(it).is_file())
            .then_some(Self::Folder(path))
    }

    fn arguments(&self) -> Vec<OsString> {
        match self {
            Self::Folder(path) => vec![path.into()],
            Self::Hub {
                repository,
                revision,
                folder,
            } => {
                let revision = (revision != "main").then(|| format!("--revision={revision}"));
                let folder = (!folder.is_empty()).then(|| format!("--subfolder={folder}"));
                let all = [Some(repository.clone()), revision, folder];
                all.into_iter().flatten().map(OsString::from).collect()
            }
        }
    }

    /// Whether an interpreter may have come with the model, and was not chosen by the user.
    fn brought(&self, interpreter: &Path) -> bool {
        let is_in = |folder: &Path| {
            let [home, folder] =
                [interpreter.parent().unwrap_or(interpreter), folder].map(fs::canonicalize);
            home.is_ok_and(|home| folder.is_ok_and(|folder| home.starts_with(folder)))
        };
        let mut active = ["VIRTUAL_ENV", "CONDA_PREFIX"]
            .into_iter()
            .filter_map(env::var_os);
        matches!(self, Self::Folder(folder) if is_in(folder))
            && !active.any(|it| is_in(it.as_ref()))
    }
}

/// The options that only Python can act on.
#[derive(Clone, Copy)]
pub struct Describer<'a> {
    pub class: Option<&'a str>,
    /// transformers has the GPUs and the kernels for FP8 and MXFP4.
    pub keeps_quantized: bool,
    pub trusts_remote_code: bool,
}

impl Describer<'_> {
    fn flags(&self) -> impl Iterator<Item = String> {
        let class = self.class.map(|class| format!("--class={class}"));
        let switches = [
            self.keeps_quantized.then_some("--keep-quantized"),
            self.trusts_remote_code.then_some("--trust-remote-code"),
        ];
        class
            .into_iter()
            .chain(switches.into_iter().flatten().map(String::from))
    }

    /// One of the options that are set.
    pub fn flag(&self) -> Option<String> {
        self.flags().next()
    }

    /// Asks the first interpreter that has the packages.
    pub fn describe(&self, source: &Source, dtype: Option<LoadType>) -> Result<Description> {
        let folder = unpack().context("cannot write to the folder for temporary files")?;
        let output = folder.path().join("description.json");
        let dtype = dtype.and_then(|it| it.to_possible_value());
        let mut tried = Vec::new();
        for interpreter in interpreters().into_iter().filter(|it| !source.brought(it)) {
            let mut command = Command::new(&interpreter);
            (command.arg(folder.path().join("describe.py")))
                .args(source.arguments())
                .args(self.flags())
                .args(dtype.iter().map(|it| format!("--dtype={}", it.get_name())))
                .arg("--output")
                .arg(&output)
                .env("PYTHONIOENCODING", "utf-8")
                .stdin(Stdio::null());
            // An empty entry, as `PYTHONPATH=$PYTHONPATH:x` leaves, means the working folder.
            if let Some(paths) = env::var_os("PYTHONPATH") {
                let named = env::split_paths(&paths).filter(|it| !it.as_os_str().is_empty());
                command.env("PYTHONPATH", env::join_paths(named)?);
            }
            let shown = interpreter.display().to_string();
            let done = command.output().ok();
            let Some(done) = done.filter(|it| it.status.code() != Some(LACKS_PACKAGES)) else {
                tried.push(shown);
                continue;
            };
            let said = String::from_utf8_lossy(&done.stderr);
            match done.status.code() {
                Some(0) => return model::read(&output, Description::from_json),
                Some(2) => bail!("{}", said.trim()),
                _ => bail!(
                    "{shown} could not describe the model, and ended with {}: {}",
                    done.status,
                    said.trim().lines().last().unwrap_or("it gave no cause")
                ),
            }
        }
        let found = match &tried[..] {
            [] => "no Python was found".into(),
            _ => format!("they are not in {}", tried.join(" or ")),
        };
        bail!(
            "a map for transformers is made from the model itself, which needs torch and transformers, and {found}; \
             run `pip install torch transformers` in Python 3.10 or later, or activate an environment that has them"
        )
    }
}

/// A private folder with the script and the package that it imports.
fn unpack() -> std::io::Result<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    let package = folder.path().join("shard_lint_describer");
    fs::create_dir(&package)?;
    for (name, text) in FILES.iter().chain(&[("__init__.py", "")]) {
        fs::write(package.join(name), text)?;
    }
    fs::write(folder.path().join("describe.py"), SCRIPT)?;
    Ok(folder)
}
