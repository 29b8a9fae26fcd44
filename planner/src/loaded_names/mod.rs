//! The names that transformers 5 gives a model's modules, which are not always those in its files. They serve to
//! read transformers' device maps and PEFT's adapters where there is no Python to ask.

mod adapters;
mod modules;

use std::collections::BTreeSet;

use serde_json::Value;

pub use self::adapters::AdapterNames;
use crate::bare::is_tower;
use crate::config::{class, class_generates};
use crate::paths::{is_under, prefixes};
use crate::{Description, Unit};

/// The model types that are laid out like renamed ones, and yet keep the names in their files.
const NOT_RENAMED: [&str; 5] = [
    "blip-2",
    "gpt_neox_japanese",
    "instructblip",
    "instructblipvideo",
    "llama4",
];

/// What a head may have saved beside the modules of a bare model, and keeps outside it.
const HEADS: [&str; 6] = [
    "classification_head",
    "classifier",
    "cls",
    "final_logits_bias",
    "qa_outputs",
    "score",
];

#[derive(Clone, Default)]
pub(crate) struct LoadedNames {
    /// A prefix in the file, and what it becomes. The longest one applies.
    renames: Vec<(String, String)>,
}

/// `path` with the longest of the prefixes that it has replaced.
fn replace<'a>(path: &str, rules: impl Iterator<Item = (&'a String, &'a String)>) -> String {
    let rules = rules.filter(|(from, _)| is_under(path, from));
    let Some((from, to)) = rules.max_by_key(|(from, _)| from.len()) else {
        return path.into();
    };
    let rest = path[from.len()..].trim_start_matches('.');
    let dot = if to.is_empty() || rest.is_empty() {
        ""
    } else {
        "."
    };
    format!("{to}{dot}{rest}")
}

fn keeps_names(config: &Value) -> bool {
    NOT_RENAMED.iter().any(|kind| config["model_type"] == *kind)
}

/// The first three parts of every name.
fn outer_modules<'a>(names: impl Iterator<Item = &'a str>) -> BTreeSet<&'a str> {
    names.flat_map(|name| prefixes(name).take(3)).collect()
}

impl LoadedNames {
    /// The renames that hold for the most models. They are none for a description that has the loaded names already.
    pub fn new(description: &Description) -> Self {
        let config = description.config.as_ref();
        // A checkpoint that brings its own code is loaded under the names that it was saved with.
        let is_renamed = |config: &&Value| {
            description.python.is_none()
                && class(Some(config)).is_some()
                && !config["auto_map"].is_object()
        };
        let Some(config) = config.filter(is_renamed) else {
            return Self::default();
        };
        let weights = description.units.iter().flat_map(Unit::weights);
        let modules = outer_modules(weights.map(|weight| &*weight.key));
        Self::moved(config, &modules, false).unwrapped(config, &modules)
    }

    /// Where the class holds the file's outermost modules.
    fn moved(config: &Value, modules: &BTreeSet<&str>, adds_head: bool) -> Self {
        let mut names = Self::default();
        if keeps_names(config) {
            return names;
        }
        let class = class(Some(config)).unwrap_or_default();
        let has = |module: &str| modules.contains(module);
        let has_head = adds_head || class.contains("For") || class_generates(Some(config));
        let mut rename = |from: &str, to: &str| names.renames.push((from.into(), to.into()));

        let has_tower = modules
            .iter()
            .any(|root| !root.contains('.') && is_tower(root));
        if class.contains("ConditionalGeneration") && has("language_model.model") {
            // A language model that was saved whole beside its towers gives its head to the outer model.
            rename("", "model");
            rename("language_model.model", "model.language_model");
            rename("language_model.lm_head", "lm_head");
        } else if class.contains("ConditionalGeneration") && has_tower && has("model.layers") {
            rename("", "model");
            rename("model", "model.language_model");
        } else if let Some(prefix) = omitted_prefix(config, &has).filter(|_| has_head) {
            rename("", prefix);
            for head in HEADS.into_iter().filter(|head| has(head)) {
                rename(head, head);
            }
        }
        if !names.renames.is_empty() && !has("embed_out") {
            names.renames.push(("lm_head".into(), "lm_head".into()));
        }
        names
    }

    /// With what transformers 5 has changed in all models alike.
    fn unwrapped(mut self, config: &Value, modules: &BTreeSet<&str>) -> Self {
        if keeps_names(config) {
            return self;
        }
        if modules.contains("embed_out") {
            self.renames.push(("embed_out".into(), "lm_head".into()));
        }
        // The file has an image encoder's modules inside a `vision_model`, and the loaded model has not.
        for module in modules
            .iter()
            .filter(|module| module.ends_with("tower.vision_model"))
        {
            let loaded = self.of(module.trim_end_matches(".vision_model"));
            self.renames.push(((*module).into(), loaded));
        }
        self
    }

    /// The loaded name of a module in the file.
    fn of(&self, path: &str) -> String {
        replace(
            path,
            self.renames.iter().map(|(file, loaded)| (file, loaded)),
        )
    }

    /// The modules in the file that a loaded name covers. The first is the module itself, and the others are those
    /// that were moved into it.
    pub fn in_file(&self, name: &str) -> Vec<String> {
        let itself = replace(
            name,
            self.renames.iter().map(|(file, loaded)| (loaded, file)),
        );
        let moved = self
            .renames
            .iter()
            .filter(|(_, loaded)| is_under(loaded, name) && loaded != name);
        std::iter::once(itself)
            .chain(moved.map(|(file, _)| file.clone()))
            .collect()
    }
}

/// A checkpoint of the bare model lacks the name under which a class with a head holds it.
fn omitted_prefix<'a>(config: &'a Value, has: &impl Fn(&str) -> bool) -> Option<&'a str> {
    if has("h") {
        Some("transformer")
    } else if has("layers") || has("decoder.layers") {
        Some("model")
    } else if has("embeddings") && has("encoder.layer") {
        config["model_type"]
            .as_str()
            .map(|kind| kind.trim_start_matches("xlm-"))
    } else {
        None
    }
}
