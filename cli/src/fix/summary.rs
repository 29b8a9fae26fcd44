//! The last lines of a fix: what became of each model.

use shardable_analyzer::{FixedModel, Outcome};

use crate::terminal::{fill, width};

/// What is under a model's first line starts where its name does.
const INDENT: &str = "             ";

pub fn print(models: &[FixedModel]) {
    for model in models {
        let (word, stop) = match model.outcome {
            Outcome::Split => ("Split", "."),
            Outcome::PartlySplit => ("Partly split", ":"),
            Outcome::Unproven => ("Split", ", but the lint denies it:"),
            Outcome::Whole => ("Kept whole", ":"),
            _ => ("Left", ":"),
        };
        let (name, path, line) = (&model.name, model.path.display(), model.line);
        let head = format!("{word:>12} `{name}` ({path}:{line}){stop}");
        let remark = format!("{}.", model.remark);
        let together = format!("{head} {remark}");
        if together.chars().count() <= width() {
            eprintln!("{together}");
        } else {
            eprintln!(
                "{}\n{}",
                fill(&head, "", INDENT),
                fill(&remark, INDENT, INDENT)
            );
        }
    }
}

/// Tells that a run on Rust code had nothing to work on.
pub fn note_no_model() {
    let note = "no model was found. A model is a struct that holds layers or tensors, and has a `forward` method or \
        a constructor that takes a `VarBuilder`. To have another type checked, derive `Shardable` for it";
    eprintln!("{}", fill(note, "note: ", "      "));
}
