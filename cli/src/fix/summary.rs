//! The last lines of a fix: one for each model.

use shardable_analyzer::{FixedModel, Outcome};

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
        eprintln!(
            "{word:>12} `{name}` ({path}:{line}){stop} {}.",
            model.remark
        );
    }
}
