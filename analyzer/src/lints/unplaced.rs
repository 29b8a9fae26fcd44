//! What the lints on globals and on skipped fields have in common.

use std::collections::BTreeSet;

use super::check::Check;
use crate::flow::{At, Viewpoint};
use crate::observers::unplaced::{Reach, Unplaced};

/// Where a type counts on the device of something that no plan places.
///
/// Uses in the methods of a split type are left out, since they are reported as joins.
pub(super) fn reaches(check: &Check) -> Vec<At<Reach>> {
    let (program, mut seen) = (check.program, Unplaced::default());
    let own = program.types[check.id].functions.iter();
    let constructors = own.filter(|function| program.builds(**function, check.id));
    let functions = BTreeSet::from_iter(constructors.chain(&check.seen.unplaced.unowned).copied());
    check.observe(Viewpoint::Function, functions, &mut seen);
    if !check.is_split() {
        seen.found.extend_from_slice(&check.seen.unplaced.found);
    }
    seen.found
}
