//! What the lints on globals and on skipped fields have in common.

use super::check::Check;
use crate::flow::{self, At, Viewpoint};
use crate::observers::unplaced::{Reach, Unplaced};

/// Where a type counts on the device of something that no plan places.
///
/// Uses in the methods of a split type are left out, since they are reported as joins.
pub(super) fn reaches(check: &Check) -> Vec<At<Reach>> {
    let (program, mut seen) = (check.program, Unplaced::default());
    let mut functions: Vec<_> = program.types[check.id]
        .functions
        .iter()
        .filter(|function| program.builds(**function, check.id))
        .chain(&check.seen.unplaced.unowned)
        .collect();
    functions.sort();
    functions.dedup();
    for function in functions {
        flow::run(
            check.verdicts.task(Viewpoint::Function),
            *function,
            &mut seen,
        );
    }
    seen.found.extend(
        check
            .seen
            .unplaced
            .found
            .iter()
            .filter(|_| !check.is_split())
            .cloned(),
    );
    seen.found
}
