//! What a run checked, and how many findings it had.

use shardable_analyzer::Analysis;
use shardable_analyzer::attrs::Declaration;
use shardable_analyzer::lints::Level;
use shardable_analyzer::report::Type;

use super::Leveled;

/// The last line of a run.
pub fn summary(analyses: &[Analysis], findings: &[Leveled]) -> String {
    let counted =
        |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let errors = findings
        .iter()
        .filter(|shown| shown.level == Level::Deny)
        .count();
    let part = |analysis: &Analysis| {
        let files = analysis.files.iter().filter(|file| file.is_reported);
        let noun = if is_python(analysis) {
            "module"
        } else {
            "shardable type"
        };
        let types = counted(shardable_types(analysis).count(), noun);
        format!("{types} in {}", counted(files.count(), "file"))
    };
    let checked = match analyses {
        [] => "checked 0 files".into(),
        _ => format!(
            "checked {}",
            Vec::from_iter(analyses.iter().map(part)).join(", and ")
        ),
    };
    let models = Models::of(analyses);
    let lacking = match models {
        Models::Nowhere => "no model found, ",
        _ => "",
    };
    match (findings.first(), models) {
        (None, Models::Here) => format!("{checked}: clean\n"),
        (None, Models::Elsewhere) => {
            format!("{checked}, and the calls of models that are defined elsewhere: clean\n")
        }
        (None, Models::Nowhere) => format!("{checked}: no model found\n"),
        (Some(first), _) => format!(
            "{checked}: {lacking}{}, {}\nfor more, run `{} explain {}`\n",
            counted(errors, "error"),
            counted(findings.len() - errors, "warning"),
            crate::command_name(),
            first.finding.lint.name
        ),
    }
}

fn shardable_types(analysis: &Analysis) -> impl Iterator<Item = &Type> {
    (analysis.types.iter())
        .filter(|ty| ty.is_shardable && analysis.files[ty.location.file].is_reported)
}

fn is_python(analysis: &Analysis) -> bool {
    (analysis.files.iter()).any(|file| crate::selection::is_python(&file.path))
}

/// Where the models of a run are defined.
#[derive(PartialEq)]
enum Models {
    /// The reported files have a model, or a part of one that was checked.
    Here,
    /// Only the files that were read for context have a split model, as an adopted dependency does.
    Elsewhere,
    Nowhere,
}

impl Models {
    fn of(analyses: &[Analysis]) -> Self {
        let has_model = |analysis: &Analysis| {
            let is_part =
                |ty: &Type| ty.has_weights || !ty.declared.is_empty() || is_python(analysis);
            !analysis.roots.is_empty() || shardable_types(analysis).any(is_part)
        };
        let types = analyses.iter().flat_map(|analysis| &analysis.types);
        let mut declared = types.flat_map(|ty| &ty.declared);
        if analyses.iter().any(has_model) {
            Self::Here
        } else if declared.any(|(declaration, _)| *declaration == Declaration::Split) {
            Self::Elsewhere
        } else {
            Self::Nowhere
        }
    }
}

/// Says so on stderr if the run had no model, since no findings and no verdicts look like success in any format.
pub fn note_if_no_model(analyses: &[Analysis]) {
    if Models::of(analyses) != Models::Nowhere {
        return;
    }
    if analyses.is_empty() {
        eprintln!("note: no file was checked, since each is excluded or ignored");
    }
    for analysis in analyses {
        match is_python(analysis) {
            true => eprintln!("note: no model was found. A model is a subclass of `nn.Module`"),
            false => crate::fix::summary::note_no_model(),
        }
    }
}
