//! Works out everything that `adopt` would write, and writes nothing.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use cargo_metadata::{Metadata, Package, Source};
use shardable_analyzer::{Apart, Fix, FixOptions, FixedModel, Note, Project};

use super::record::{Record, digest};
use super::{patch, update, upstream};
use crate::cargo::copies::{FOLDER, RECORD, copy_of, with_copies_for};
use crate::cargo::runtime::Runtime;
use crate::cargo::{features, folder_of};
use crate::fix;
use crate::paths::{relative, shown};
use crate::progress::with_progress;
use crate::write::{self, Edit};

pub struct Proposal {
    /// The workspace's manifests come last, so an interrupted run never patches half a copy in.
    pub edits: Vec<Edit>,
    pub notes: Vec<Note>,
    pub models: Vec<FixedModel>,
    /// Where each file of the copy comes from.
    sources: BTreeMap<PathBuf, PathBuf>,
}

impl Proposal {
    /// For a package that cargo takes from its source: the first time, or after an upgrade.
    pub fn to_copy(
        workspace: &Metadata,
        graph: &Metadata,
        package: &Package,
        source: &Source,
        options: FixOptions,
        feature: Option<&str>,
        apart: &Apart,
    ) -> anyhow::Result<Self> {
        let (name, folder, copy) = (
            &package.name,
            folder_of(package),
            copy_of(workspace, &package.name),
        );
        let runtime = Runtime::of(workspace)?.map_or_else(Runtime::beside_this_command, Ok)?;
        let manifests = patch::edits(workspace, package, source, &runtime, feature)?;
        let mut manifest = upstream::manifest(package, source)?;
        let under = runtime.add_to(package, &mut manifest, &copy, feature, None)?;
        let options = options.under_feature(under.map(Into::into));
        let Fix {
            changes,
            mut notes,
            mut models,
            ..
        } = fixed(workspace, package, options, apart)?;
        if changes.is_empty() {
            notes.iter().for_each(fix::explain);
        }
        ensure!(
            !changes.is_empty(),
            "`{name}` has no model that the fix can change, so it was not copied"
        );

        let mut files = upstream::files(graph, package)?;
        files
            .get_mut("Cargo.toml")
            .context("the dependency has no Cargo.toml")?
            .contents = manifest.text().into();
        let mut edits = Vec::new();
        for change in changes {
            let path = std::path::absolute(&change.path)?;
            if let Some(file) = files.get_mut(&relative(&path, folder)) {
                file.contents = change.after.into();
                continue;
            }
            ensure!(
                path.starts_with(workspace.workspace_root.join(FOLDER)),
                "`{name}` takes {} from outside its own files, so it cannot be copied; \
                 check out its repository, depend on it by path, and run `cargo shard-lint --fix` there",
                path.display()
            );
            edits.push(Edit::from(&change));
        }
        for path in paths(&mut notes, &mut models) {
            if let Ok(inside) = path.strip_prefix(folder) {
                *path = shown(&copy.join(inside));
            }
        }
        edits.extend(update::edits(&copy, &files, apart)?);
        edits.extend(manifests);
        let sources = files
            .into_iter()
            .map(|(name, file)| (copy.join(name), file.source))
            .collect();
        Ok(Self {
            edits,
            notes,
            models,
            sources,
        })
    }

    /// Fixes a copy that is already in use. The digests of files that the user never edited are updated, so that the
    /// fix's changes are not later taken for the user's.
    pub fn to_fix_again(
        workspace: &Metadata,
        package: &Package,
        options: FixOptions,
        apart: &Apart,
    ) -> anyhow::Result<Self> {
        let copy = folder_of(package);
        let Fix {
            changes,
            mut notes,
            mut models,
            ..
        } = fixed(workspace, package, options, apart)?;
        let mut edits: Vec<_> = changes.iter().map(Edit::from).collect();
        if let Some(mut record) = Record::read(copy)? {
            for change in &changes {
                let written = record.files.get_mut(&relative(&change.path, copy));
                if let Some(written) =
                    written.filter(|written| **written == digest(change.before.as_bytes()))
                {
                    *written = digest(change.after.as_bytes());
                }
            }
            edits.extend(Record::new(record.files, apart).edit(copy)?);
        }
        for path in paths(&mut notes, &mut models) {
            *path = shown(path);
        }
        Ok(Self {
            edits,
            notes,
            models,
            sources: BTreeMap::new(),
        })
    }

    /// A new file is compared with the dependency's own, since its whole text would drown the edits.
    pub fn diff(&self) -> anyhow::Result<String> {
        let mut diff = String::new();
        for edit in self
            .edits
            .iter()
            .filter(|edit| !edit.path.ends_with(RECORD))
        {
            let before = match (&edit.before, self.sources.get(&edit.path)) {
                (None, Some(source)) => write::read(source)?,
                (before, _) => before.clone(),
            };
            let [before, after] = [&before, &edit.after]
                .map(|bytes| String::from_utf8_lossy(bytes.as_deref().unwrap_or_default()));
            diff += &fix::diff(&shown(&edit.path), &before, &after);
        }
        Ok(diff)
    }
}

fn paths<'f>(
    notes: &'f mut [Note],
    models: &'f mut [FixedModel],
) -> impl Iterator<Item = &'f mut PathBuf> {
    let of_notes = notes.iter_mut().map(|note| &mut note.path);
    of_notes.chain(models.iter_mut().map(|model| &mut model.path))
}

/// The fix of the package's library, where it lies.
fn fixed(
    workspace: &Metadata,
    package: &Package,
    options: FixOptions,
    apart: &Apart,
) -> anyhow::Result<Fix> {
    let library = package
        .targets
        .iter()
        .find(|target| target.is_lib() || target.is_rlib() || target.is_dylib());
    let library = library.with_context(|| {
        format!(
            "`{}` has no library, so it has no model to adopt",
            package.name
        )
    })?;
    eprintln!("{:>12} {} {}", "Reading", package.name, package.version);
    let project = with_copies_for(Project::new().file(&library.src_path), workspace, package);
    let edition = package.edition.as_str().parse().unwrap_or(2024);
    let options =
        (options.edition(edition)).package(folder_of(package).into(), features::optional(package));
    let options = options.apart(apart.clone());
    let fix = with_progress("Fixing", || project.fix(&options));
    let copy = copy_of(workspace, &package.name);
    if fix.is_err() && !Record::apart(&copy, Apart::default())?.fields.is_empty() {
        eprintln!(
            "note: the fields that an earlier `--apart` named are asked for again; to drop one, remove it from {}",
            shown(&copy.join(RECORD)).display()
        );
    }
    let mut fix = fix?;
    fix::stand_ins::add(&mut fix, |change| {
        change
            .path
            .starts_with(folder_of(package))
            .then_some(package)
    });
    Ok(fix)
}
