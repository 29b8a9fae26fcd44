//! The source files of the parts and of some models, and what can be done to their text.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use shardable_analyzer::lints::Level;
use shardable_analyzer::{FixOptions, Outcome, Project};

const GENERATED: &str = include_str!(concat!(env!("OUT_DIR"), "/models.rs"));

const PARTS: [(&str, &str); 5] = [
    ("indirect", include_str!("../indirect.rs")),
    ("noise", include_str!("../noise.rs")),
    ("parts", include_str!("../parts.rs")),
    ("variables", include_str!("../variables.rs")),
    ("views", include_str!("../views.rs")),
];

/// What runs the models. The analyzer does not see it.
const DRIVER: [(&str, &str); 4] = [
    ("caller", include_str!("../caller.rs")),
    ("case", include_str!("../case.rs")),
    ("script", include_str!("../script.rs")),
    ("trial", include_str!("../trial.rs")),
];

const IMPORTS: &str = "use candle_core::{DType, Device, IndexOp, Module, Result, Tensor};
use candle_nn::{Activation, Linear, VarBuilder};
use shardable::{Shardable, shardable};

use crate::caller::Model;
use crate::case::{Case, boxed};
use crate::script::Kinds;
use crate::{indirect::*, noise::*, parts::*, variables::*, views::*};

";

/// Hides a model's constructor from the analyzer. All of those implement one trait and call it, so that analysing
/// them would take time in the square of their number.
const HIDDEN: &str = "// hidden: ";

/// Each module's name and text.
#[derive(Clone)]
pub struct Program(BTreeMap<&'static str, String>);

impl Program {
    /// The named models as their author wrote them. Each gets a list of layers, since the fix splits only those.
    pub fn of(names: &[&str]) -> Self {
        let mut models = IMPORTS.to_owned();
        for name in names {
            let (fields, built) = (format!("struct {name} {{"), format!("build!({name}:"));
            models += &model_in(GENERATED, name)
                .replace(env!("DIFFERENTIAL_ALLOW"), "")
                .replace(&fields, &format!("{fields} stack: Vec<Block>,"))
                .replace(&built, &format!("{HIDDEN}{built} stack"));
        }
        models += "pub const MODELS: &[Case] = &[\n";
        let is_named = |row: &&str| (row.split('"').nth(1)).is_some_and(|n| names.contains(&n));
        models.extend(GENERATED.split_inclusive('\n').filter(is_named));
        models += "];\n";
        let files = PARTS
            .into_iter()
            .chain(DRIVER)
            .chain([("models", &*models)]);
        // Several programs are compiled as modules of one crate.
        let nested = |text: &str| text.replace("use crate::", "use super::");
        Self(files.map(|(name, text)| (name, nested(text))).collect())
    }

    /// Takes out every use of the library, and every bridge that one GPU does not need.
    pub fn stripped(mut self) -> Self {
        for (name, text) in &mut self.0 {
            if !is_driver(name) {
                *text = text.split_inclusive('\n').map(strip).collect();
            }
        }
        self
    }

    /// Takes the library out of the driver too, which can then only run plain candle.
    pub fn without_loader(mut self) -> Self {
        self.0.remove("trial");
        let caller = self.0.get_mut("caller").unwrap();
        *caller = caller.replace(" + Shardable", "");
        self
    }

    fn project(&self) -> Project {
        let (mut project, mut root) = (Project::new(), String::new());
        for (name, text) in self.0.iter().filter(|(name, _)| !is_driver(name)) {
            project = project.text(format!("{name}.rs"), text);
            root += &format!("mod {name};\n");
        }
        project.text("lib.rs", root).file("lib.rs")
    }

    /// Applies the default fix, and tells what became of each model.
    pub fn fix(&mut self) -> BTreeMap<String, Outcome> {
        let fix = self.project().fix(&FixOptions::default().edition(2024));
        let fix = fix.unwrap_or_else(|error| panic!("{error}"));
        for change in fix.changes {
            let name = change.path.file_stem().unwrap().to_str().unwrap();
            *self.0.get_mut(name).unwrap() = change.after;
        }
        let models = fix.models.into_iter();
        models.map(|model| (model.name, model.outcome)).collect()
    }

    /// Those of the named models in whose own text the lint denies something.
    pub fn denied<'n>(&self, names: &[&'n str]) -> BTreeSet<&'n str> {
        let analysis = self.project().lint();
        let places: Vec<_> = (analysis.findings.iter())
            .filter(|finding| finding.lint.level == Level::Deny)
            .map(|finding| finding.location)
            .filter(|location| analysis.files[location.file].path.ends_with("models.rs"))
            .collect();
        let has_finding = |name: &&str| {
            let start = self.0["models"].find(self.model(name)).unwrap();
            let text = start..start + self.model(name).len();
            places.iter().any(|place| text.contains(&place.start))
        };
        names.iter().copied().filter(has_finding).collect()
    }

    /// Turns off the macros' checks of a split model, so that it compiles with the joins that it has.
    pub fn allow_joins(&mut self, name: &str) {
        let model = self.model(name).to_owned();
        let allowing = concat!("#[shard(split", env!("DIFFERENTIAL_ALLOW"));
        let models = self.0.get_mut("models").unwrap();
        *models = models.replace(&model, &model.replace("#[shard(split", allowing));
    }

    pub fn declares_random(&self) -> bool {
        self.0.values().any(|text| text.contains("random)]"))
    }

    pub fn model(&self, name: &str) -> &str {
        model_in(&self.0["models"], name)
    }

    /// Writes the modules to a folder of this name, and gives the item that declares them.
    pub fn write(&self, folder: &Path, name: &str) -> String {
        let mut item = format!("#[allow(warnings, clippy::all)]\nmod {name} {{\n");
        for (module, text) in &self.0 {
            let path = folder.join(format!("{name}/{module}.rs"));
            update(&path, &text.replace(HIDDEN, ""));
            item += &format!("    #[path = {path:?}]\n    pub mod {module};\n");
        }
        item + "}\n"
    }
}

/// Writes a file unless it has this text already, so that cargo has nothing to do when nothing has changed.
pub fn update(path: &Path, text: &str) {
    if !fs::read_to_string(path).is_ok_and(|old| old == text) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
}

fn is_driver(module: &str) -> bool {
    DRIVER.iter().any(|(name, _)| *name == module)
}

/// A model's text, from its attributes to the blank line after its impl.
fn model_in<'s>(source: &'s str, name: &str) -> &'s str {
    const END: &str = "\n    }\n}\n\n";
    let at = source.find(&format!("struct {name} ")).unwrap();
    let start = source[..at].rfind("\n\n").map_or(0, |blank| blank + 2);
    &source[start..at + source[at..].find(END).unwrap() + END.len()]
}

/// A line as it would be in a program for one GPU.
fn strip(line: &str) -> String {
    let dropped = ["#[shard", "#[derive(Shardable)]", "use shardable::"];
    if (dropped.iter()).any(|start| line.trim_start().starts_with(start)) {
        return String::new();
    }
    let mut line = line.to_owned();
    for bound in [", Shardable", " + Shardable", ": Shardable"] {
        line = line.replace(bound, "");
    }
    // One GPU needs the bridges of a global, and of a tensor from the host.
    if line.contains("TABLE") || line.contains("SIDE].try_into()") {
        return line;
    }
    while let Some((before, rest)) = line.split_once(".to_device(") {
        let (_, after) = rest.split_once(")?").unwrap();
        line = format!("{before}.clone(){after}");
    }
    // A helper's bridge stays in candle's form, which the fix has to replace.
    line.replace("shardable::transfer(x, ", "x.to_device(")
}
