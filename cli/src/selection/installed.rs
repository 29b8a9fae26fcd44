//! Finds an installed class by its name, without importing anything.

use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use shardable_analyzer::Analysis;

use super::walk;
use crate::paths::shown;

/// The packages that are searched for a bare name.
const PACKAGES: [&str; 2] = ["transformers", "diffusers"];
const MAX_SUGGESTIONS: usize = 3;

/// A class at the top level of a file.
pub struct Class {
    pub name: String,
    pub file: PathBuf,
}

/// The argument, if it is no path and can be `Class` or `package.module.Class`.
pub fn class_name(argument: &Path) -> Option<&str> {
    let text = argument.to_str().filter(|_| !argument.exists())?;
    let is_name = |part: &str| !part.is_empty() && part.chars().all(is_in_name);
    let is_file =
        (text.rsplit_once('.')).is_some_and(|(_, end)| !end.starts_with(char::is_uppercase));
    (text.split('.').all(is_name) && !is_file).then_some(text)
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The classes of this name. There can be several, since a library copies its small classes from model to model.
pub fn find(dotted: &str, libraries: &[PathBuf]) -> anyhow::Result<Vec<Class>> {
    let (packages, name) = match dotted.rsplit_once('.') {
        Some((package, name)) => (vec![package], name),
        None => (PACKAGES.into(), dotted),
    };
    let problem = format!("cannot read {dotted}: there is no such file or folder");
    let (mut searched, mut missing, mut others) = (Vec::new(), Vec::new(), Vec::new());
    for package in packages {
        let Some(source) = source_of(package, libraries) else {
            missing.push(package);
            continue;
        };
        let mut found = Vec::new();
        // The libraries' `dummy_*.py` have a stand-in for each class, for when torch is missing.
        for file in walk::every_file(&source).filter(|it| walk::is_python(it) && !is_dummy(it)) {
            let text = std::fs::read_to_string(&file).unwrap_or_default();
            for class in classes_in(&text) {
                match class == name {
                    true => found.push(shown(&file)),
                    false => others.push(class.to_owned()),
                }
            }
        }
        if !found.is_empty() {
            let name = || name.to_owned();
            return Ok(Vec::from_iter(
                found.into_iter().map(|file| Class { name: name(), file }),
            ));
        }
        searched.push(source.display().to_string());
    }
    let not_installed = format!(
        "no Python environment with {} was found; for an installed model, activate its environment",
        missing.join(" or ")
    );
    ensure!(!searched.is_empty(), "{problem}, and {not_installed}");
    let advice = match nearest(name, others) {
        similar if !similar.is_empty() => format!("did you mean `{}`?", similar.join("` or `")),
        _ if !missing.is_empty() => not_installed,
        _ => "for a model of another package, write `package.Class`".into(),
    };
    bail!(
        "{problem}, and no such class in {}\n  {advice}",
        searched.join(" or ")
    )
}

/// Fails if a class that was named is no model, since it would pass with nothing checked.
pub fn ensure_models(classes: &[Class], analysis: &Analysis) -> anyhow::Result<()> {
    for Class { name, file } in classes {
        ensure!(
            (analysis.roots.iter()).any(|root| analysis.types[root.ty].name == *name)
                || !analysis.findings.is_empty() && analysis.roots.is_empty(),
            "`{name}` of {} is not a model with weights and a `forward`; name the class that is loaded, which \
             a checkpoint's config.json gives as `architectures` or `_class_name`",
            file.display()
        );
    }
    Ok(())
}

/// The folder or the file of a module, in the first environment that has its package.
fn source_of(module: &str, libraries: &[PathBuf]) -> Option<PathBuf> {
    libraries.iter().find_map(|library| {
        let path = library.join(module.replace('.', "/"));
        [path.with_extension("py"), path]
            .into_iter()
            .rfind(|it| it.exists())
    })
}

fn is_dummy(file: &Path) -> bool {
    (file.file_name()).is_some_and(|name| name.as_encoded_bytes().starts_with(b"dummy_"))
}

fn classes_in(text: &str) -> impl Iterator<Item = &str> {
    (text.lines()).filter_map(|line| {
        line.strip_prefix("class ")?
            .split(|it| !is_in_name(it))
            .next()
    })
}

/// The names that are a few keys away from this one, and the shortest models' names that start with it.
fn nearest(name: &str, names: Vec<String>) -> Vec<String> {
    let name = name.to_lowercase();
    let rank = |other: String| {
        let lower = other.to_lowercase();
        let distance = strsim::osa_distance(&name, &lower);
        let is_completion = (lower.strip_prefix(&name))
            .is_some_and(|rest| rest.starts_with("for") || rest.ends_with("model"));
        (distance <= name.len() / 4 || is_completion).then_some((distance, other))
    };
    let mut ranked: Vec<_> = names.into_iter().filter_map(rank).collect();
    ranked.sort();
    ranked.dedup();
    let best = ranked.first().map_or(0, |(distance, _)| *distance);
    (ranked.into_iter().take(MAX_SUGGESTIONS))
        .filter_map(|(distance, name)| (distance <= 2 * best).then_some(name))
        .collect()
}
