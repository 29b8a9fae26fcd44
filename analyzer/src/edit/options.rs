//! What a fix is asked to do.

use std::collections::BTreeSet;
use std::path::PathBuf;

use index_vec::{IndexSlice, IndexVec};

use crate::ids::FileId;
use crate::program::Program;
use crate::report::SourceFile;

/// The builds that have `shardable`, in a crate where not all do.
#[derive(Clone, Debug)]
pub struct Optional {
    /// What `cfg_attr` tests for them.
    pub condition: String,
    /// Whether every build that has candle is one of them.
    pub is_with_candle: bool,
}

/// The fields that a fix declares `apart`, beside experts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Apart {
    /// Every weight matrix in the layers of a stack for which that is safe.
    pub all: bool,
    /// These, each as `Type.field` or `module::Type.field`.
    pub fields: BTreeSet<String>,
}

/// Settings for [`Project::fix`](crate::Project::fix).
#[derive(Clone, Debug, Default)]
pub struct FixOptions {
    ignored: Vec<String>,
    feature: Option<String>,
    packages: Vec<(PathBuf, Option<Optional>)>,
    pub(crate) sorts_capitals_first: bool,
    pub(crate) replaces_linear: bool,
    pub(crate) allows_unsafe: bool,
    pub(crate) apart: Apart,
}

impl FixOptions {
    /// Leaves the findings of a lint alone, unless the code needs their fix to compile.
    pub fn ignore(mut self, lint: &str) -> Self {
        self.ignored.push(lint.into());
        self
    }

    /// Sorts imported names as rustfmt does for the edition of this year.
    pub fn edition(mut self, year: u16) -> Self {
        self.sorts_capitals_first = year >= 2024;
        self
    }

    /// Also puts in the linear layer that 8-bit and LoRA need.
    pub fn linear_layers(mut self, enabled: bool) -> Self {
        self.replaces_linear = enabled;
        self
    }

    /// Also makes the edits that can change a value on one device.
    pub fn unsafe_fixes(mut self, enabled: bool) -> Self {
        self.allows_unsafe = enabled;
        self
    }

    /// Also declares these fields `apart`.
    pub fn apart(mut self, fields: Apart) -> Self {
        self.apart = fields;
        self
    }

    /// Writes new derives, and their attributes, under this cargo feature.
    pub fn under_feature(mut self, name: Option<String>) -> Self {
        self.feature = name;
        self
    }

    /// Tells which builds of the package in `folder` have `shardable`, if not all do.
    pub fn package(mut self, folder: PathBuf, optional: Option<Optional>) -> Self {
        self.packages
            .push((folder.canonicalize().unwrap_or(folder), optional));
        self
    }

    pub(crate) fn ignores(&self, lint: &str) -> bool {
        self.ignored.iter().any(|ignored| ignored == lint)
    }

    /// When each file has `shardable`: as asked, or as its own derives say, or those of its crate, or its manifest.
    pub(crate) fn conditions(
        &self,
        program: &Program,
        files: &IndexSlice<FileId, [SourceFile]>,
    ) -> IndexVec<FileId, Option<Optional>> {
        let types = program.types.iter();
        let derives =
            Vec::from_iter(types.filter_map(|it| Some((it.file, it.def.condition.as_deref()?))));
        let plain = program
            .types
            .iter()
            .filter(|it| it.def.derives && it.def.condition.is_none());
        let with_plain = BTreeSet::from_iter(plain.map(|it| program.crate_of(it.file)));
        let of_file = |(id, file): (FileId, &SourceFile)| {
            let path = file.path.canonicalize().unwrap_or_default();
            let around = self
                .packages
                .iter()
                .filter(|(folder, _)| path.starts_with(folder));
            let package = around
                .max_by_key(|(folder, _)| folder)
                .and_then(|(_, it)| it.clone());
            let near = derives
                .iter()
                .filter(|(file, _)| program.crate_of(*file) == program.crate_of(id));
            let condition = match (&self.feature, near.min_by_key(|(file, _)| *file != id)) {
                (Some(feature), _) => format!("feature = {feature:?}"),
                // The crate has a derive with no condition. That type may hold the new ones, so they get no condition
                // either.
                _ if package.is_none() && with_plain.contains(&program.crate_of(id)) => {
                    return None;
                }
                (_, Some((_, condition))) => condition.to_string(),
                _ => return package,
            };
            let is_with_candle =
                package.is_some_and(|it| it.is_with_candle && it.condition == condition);
            Some(Optional {
                condition,
                is_with_candle,
            })
        };
        files.iter_enumerated().map(of_file).collect()
    }
}
