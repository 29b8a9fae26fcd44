//! The first line of a join's finding, in the names that the model's own code uses.

use shardable_analyzer::report::Location;

use crate::program::Program;
use crate::run::Found;
use crate::syntax::shortened;

/// With `warning[unseen_child]: ` or the like before it, this fills 100 columns.
const WIDTH: usize = 76;

/// The first of these that fits a line, or else the start of the last.
pub(super) fn fitting(choices: impl IntoIterator<Item = String>) -> String {
    let mut last = String::new();
    for choice in choices {
        if choice.chars().count() <= WIDTH {
            return choice;
        }
        last = choice;
    }
    last.chars().take(WIDTH - 1).chain(['…']).collect()
}

pub(super) fn of_join(program: &Program, found: &Found) -> String {
    let (join, class) = (&found.join, found.class.name());
    // In a helper the operands have the helper's names, so the call is quoted.
    let is_named =
        join.inner.is_none() && join.operands.iter().all(|it| it.location != join.location);
    let mut places: Vec<_> = join.operands.iter().map(|it| it.location).collect();
    places.dedup();
    let meeting = |width| {
        let code = |at: Location| shortened(program.text(at), width);
        match places[..] {
            [one, other, ..] if is_named => format!(
                "`{}` and `{}` may be on two devices",
                code(one),
                code(other)
            ),
            [only] if is_named => format!("`{}` may hold tensors of two devices", code(only)),
            _ => format!("two devices may meet in `{}`", code(join.location)),
        }
    };
    let in_class = [48, 32].map(|width| format!("in `{class}`, {}", meeting(width)));
    fitting(in_class.into_iter().chain([48, 32, 28, 22].map(meeting)))
}
