//! Keeps fixed code building without `shardable`, where that is optional.
//!
//! `cfg_attr` hides attributes, but not a path in a type, a bound or a call. So each module that gets such a path also
//! gets a module named `shardable`, for the other builds, whose items do what the code did before.

mod items;
mod modules;

use std::ops::Range;

use cargo_metadata::Package;
use shardable_analyzer::{Change, Fix, Optional};

use self::items::{ADDITIONS, ALL, CORE, StandIn};
use self::modules::{Module, modules};
use crate::cargo::features;
use crate::cargo::runtime::NAME;

/// Adds what the edits of a fix need. `package_of` gives the package of a changed file.
pub fn add<'p>(fix: &mut Fix, package_of: impl Fn(&Change) -> Option<&'p Package>) {
    for change in &mut fix.changes {
        // A package may have `shardable` in every build, and still derive only under a feature.
        let runtime = package_of(change).and_then(|package| features::dependency(package, NAME));
        let may_lack_it = runtime.is_none_or(|runtime| runtime.optional);
        let Some(optional) = change.optional.as_ref().filter(|_| may_lack_it) else {
            continue;
        };
        let (before, after) = (modules(&change.before), modules(&change.after));
        let text = |stand_in: &StandIn| stand_in.text(optional, package_of(change), &change.before);
        let mut insertions = Vec::new();
        for (path, module) in &after {
            let count =
                |module: &Module, name| module.mentions.iter().filter(|it| *it == name).count();
            let present = module
                .present
                .clone()
                .map_or("", |braces| &change.after[braces]);
            let is_needed = |it: &&StandIn| {
                count(module, it.name) > before.get(path).map_or(0, |old| count(old, it.name))
                    && !present
                        .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
                        .any(|word| word == it.name)
            };
            let items: String = ALL.iter().filter(is_needed).filter_map(text).collect();
            if !items.is_empty() {
                insertions.push(module.insertion(&items, optional, path.len(), &change.after));
            }
        }
        insertions.sort();
        let mut insertions =
            Vec::from_iter(insertions.into_iter().map(|(at, text)| (at..at, text)));
        while let Some((bytes, text)) = insertions.pop().or_else(|| addition(&change.after)) {
            let at = bytes.start;
            let line = change.after[..at].matches('\n').count() + 1;
            let notes = fix
                .notes
                .iter_mut()
                .map(|note| (&note.path, &mut note.line));
            let models = fix
                .models
                .iter_mut()
                .map(|model| (&model.path, &mut model.line));
            for (_, later) in notes
                .chain(models)
                .filter(|(path, other)| **path == change.path && **other > line)
            {
                *later += text.matches('\n').count();
            }
            change.after.replace_range(bytes, &text);
        }
    }
}

/// One addition that a module of stand-ins lacks, with the bytes that it replaces.
fn addition(file: &str) -> Option<(Range<usize>, String)> {
    let mut wanted = ADDITIONS.iter().filter(|it| file.contains(it.name));
    wanted.find_map(|addition| {
        let mut present = modules(file).into_values().filter_map(|it| it.present);
        let start = present.find_map(|braces| {
            let text = Some(&file[braces.clone()]).filter(|it| !it.contains(addition.name))?;
            let is_in_line = |at: &usize| {
                text[..*at]
                    .rsplit('\n')
                    .next()
                    .is_some_and(|it| it.contains(addition.line))
            };
            let mut places = text.match_indices(addition.old).map(|(at, _)| at);
            Some(braces.start + places.find(is_in_line)?)
        })?;
        let line = file[..start].rsplit('\n').next()?;
        let (indentation, candle) = (
            line.len() - line.trim_start().len(),
            line.rsplit('<').next()?,
        );
        let newline = if file.contains("\r\n") { "\r\n" } else { "\n" };
        let text = (addition.new.replace("CANDLE", candle))
            .replace('\n', &format!("{newline}{}", &line[..indentation]));
        Some((start..start + addition.old.len(), text))
    })
}

impl StandIn {
    /// Its lines, each after a line end. It has none if it needs candle and no build has that without `shardable`.
    fn text(&self, optional: &Optional, package: Option<&Package>, file: &str) -> Option<String> {
        if self.needs.is_some() && optional.is_with_candle {
            return None;
        }
        let needs = self.needs.unwrap_or_default();
        let found =
            package.and_then(|package| Some((package, features::dependency(package, needs)?)));
        let name = match found {
            Some((_, candle)) => features::key(candle),
            None if self.needs == CORE
                && file.contains("candle::")
                && !file.contains("candle_core") =>
            {
                "candle"
            }
            None => needs,
        };
        let gate = found
            .filter(|(_, candle)| candle.optional)
            .map(|(package, candle)| {
                format!(
                    "\n#[cfg({})]",
                    features::any_of(&features::enabling(package, candle))
                )
            });
        let (gate, name) = (gate.unwrap_or_default(), name.replace('-', "_"));
        let items = self
            .items
            .iter()
            .map(|item| format!("{gate}\n{}", item.replace("CANDLE", &name)));
        Some(items.collect())
    }
}

impl Module {
    /// Where these items go in the file, and their text there. `depth` counts the inline modules around them.
    fn insertion(
        &self,
        items: &str,
        optional: &Optional,
        depth: usize,
        file: &str,
    ) -> (usize, String) {
        let items = items.replace('\n', "\n    ");
        let (at, text) = match &self.present {
            Some(braces) => (braces.start + 1, items),
            None => {
                let rest = file[self.end..].lines().next().unwrap_or_default();
                let comment = if rest.trim_start().starts_with("//") {
                    rest.len()
                } else {
                    0
                };
                let text = format!(
                    "\n\n/// Stands in for the crate of this name, in builds without it.\n\
                     #[cfg(not({}))]\n#[allow(unused)]\nmod shardable {{{items}\n}}",
                    optional.condition
                );
                (self.end + comment, text)
            }
        };
        let newline = if file.contains("\r\n") { "\r\n" } else { "\n" };
        let indented = |line: &str| match line {
            "" => String::new(),
            _ => "    ".repeat(depth) + line,
        };
        (
            at,
            Vec::from_iter(text.split('\n').map(indented)).join(newline),
        )
    }
}
