//! Decides whether a unit's weights are only ever read inside its own routed calls, where they can be prefetched.

use super::parts::Part;
use super::walk::PathSegment;
use crate::uses::{Use, UseKind, methods_of};

/// `weights` are the named fields that lead to each of the part's weights.
pub(super) fn is_only_called(part: &Part, weights: &[&[&str]]) -> bool {
    let mut is_called = false;
    for (depth, step) in part.steps.iter().enumerate() {
        let PathSegment::Owner(owner) = step else {
            continue;
        };
        let below = &part.steps[depth + 1..];
        let fields: Vec<_> = below.iter().filter_map(PathSegment::field_name).collect();
        let position = below.iter().find_map(|step| {
            if let PathSegment::Item(position) = step {
                Some(*position)
            } else {
                None
            }
        });
        let is_parent = !below
            .iter()
            .any(|step| matches!(step, PathSegment::Owner(_)));
        for used in methods_of(owner).into_iter().flat_map(|method| method.uses) {
            let Use {
                kind,
                path,
                element,
                ..
            } = used;
            let other_element = element.zip(position).is_some_and(|(element, at)| {
                element.rem_euclid(at.len as isize) != at.index as isize
            });
            if *kind == UseKind::Method
                || other_element
                || path.iter().zip(&fields).any(|(a, b)| a != b)
            {
                continue;
            }
            let is_read = match path.get(fields.len()..) {
                // A use of something around the unit. A split child's own methods answer for its calls.
                None => *kind == UseKind::Read && (!path.is_empty() || is_parent),
                // Whether a getter on each element of a list lends out a weight is checked when it returns.
                Some([]) => {
                    *kind == UseKind::Read
                        || (*kind == UseKind::Get && (position.is_none() || element.is_some()))
                }
                Some(inside) => weights
                    .iter()
                    .any(|weight| weight.iter().zip(inside).all(|(a, b)| a == b)),
            };
            if is_read {
                return false;
            }
            is_called |= *kind == UseKind::Call && **path == *fields;
        }
    }
    is_called
}
