//! Finds the weights that a split type passes to its children as arguments. Each is tied to the unit that gets it.

use super::SurveyedUnit;
use super::claims::Hold;
use super::dry_run::Request;
use super::parts::Part;
use super::walk::PathSegment;
use crate::uses::{Loan, methods_of};

/// Fills each unit's list of the weights that it borrows.
pub(super) fn find(units: &mut [SurveyedUnit], requests: &[Request]) {
    let mut owners = Vec::new();
    for unit in units.iter() {
        for (depth, step) in unit.part.steps.iter().enumerate() {
            if let PathSegment::Owner(name) = step
                && !owners
                    .iter()
                    .any(|(_, steps)| *steps == unit.part.steps[..=depth])
            {
                owners.push((*name, unit.part.steps[..=depth].to_vec()));
            }
        }
    }
    for (name, steps) in owners {
        for loan in methods_of(name).into_iter().flat_map(|method| method.loans) {
            let lent = lent_by(units, requests, &steps, loan);
            for unit in units.iter_mut() {
                let Some((fields, index)) =
                    place_under(&unit.part, &steps).filter(|(it, _)| overlap(it, loan.to))
                else {
                    continue;
                };
                let is_child = !fields.is_empty() && is_element(loan.to_element, index);
                // Two lists of one length are taken to be walked together.
                let is_for_it =
                    |from: &Option<_>| from.is_none() || loan.element.is_some() || *from == index;
                let lent = lent.iter().filter(|(_, from)| is_child && is_for_it(from));
                // Between two elements of one list it is not known who lends, so that is left to a profile.
                let is_others =
                    |request: &usize| unit.claims.iter().all(|claim| claim.request != *request);
                let others: Vec<_> = lent
                    .map(|(request, _)| *request)
                    .filter(is_others)
                    .collect();
                unit.borrowed.extend(others);
            }
        }
    }
}

/// An index, and the length of its list.
type Index = Option<(usize, usize)>;

/// The weights that a loan may be of, each with the place of its unit in a list.
fn lent_by(
    units: &[SurveyedUnit],
    requests: &[Request],
    owner: &[PathSegment],
    loan: &Loan,
) -> Vec<(usize, Index)> {
    let mut lent = Vec::new();
    for unit in units {
        let Some((fields, index)) = place_under(&unit.part, owner) else {
            continue;
        };
        if fields.is_empty() || !overlap(&fields, loan.from) || !is_element(loan.element, index) {
            continue;
        }
        let inside = loan.from.get(fields.len()..).unwrap_or_default();
        let claims = unit
            .claims
            .iter()
            .filter(|claim| claim.hold != Hold::Consumed && overlap(&claim.fields, inside));
        let is_matrix = |request: &usize| requests[*request].shape.len() > 1;
        let mut all: Vec<_> = claims.map(|claim| claim.request).collect();
        if loan.is_by_getter {
            // What it gives is known only if there is little to choose from.
            all.retain(is_matrix);
            all.truncate(usize::from(
                all.len() == 1 && fields.len() <= loan.from.len(),
            ));
        }
        lent.extend(all.into_iter().map(|request| (request, index)));
    }
    lent
}

/// The named fields from a split value to a part under it, and the part's place in the first list on that way.
fn place_under(part: &Part, owner: &[PathSegment]) -> Option<(Vec<&'static str>, Index)> {
    let below = part.steps.strip_prefix(owner)?;
    let index = below.iter().find_map(|step| match step {
        PathSegment::Item(at) => Some((at.index, at.len)),
        _ => None,
    });
    Some((
        below.iter().filter_map(PathSegment::field_name).collect(),
        index,
    ))
}

fn overlap(one: &[&str], other: &[&str]) -> bool {
    one.iter().zip(other).all(|(a, b)| a == b)
}

fn is_element(named: Option<isize>, index: Index) -> bool {
    named
        .zip(index)
        .is_none_or(|(named, (index, len))| named.rem_euclid(len as isize) == index as isize)
}
