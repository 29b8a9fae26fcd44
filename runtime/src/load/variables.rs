//! Checks that the variables of a fine-tuning load are the ones that the model computes with.

use std::collections::HashSet;

use candle_core::Var;

use crate::Shardable;
use crate::error::{Error, Result};
use crate::internals::storage_address;
use crate::survey::{Hold, Survey, parts_of};

/// Drops the variables that the constructor only looked at, and refuses those that it copied.
pub(super) fn in_use<M: Shardable>(
    model: &M,
    survey: &Survey,
    mut variables: Vec<(String, Var)>,
) -> Result<Vec<(String, Var)>> {
    if variables.is_empty() {
        return Ok(variables);
    }
    let tensors: Vec<_> = parts_of(model)
        .into_iter()
        .flat_map(|part| part.tensors)
        .map(|shown| shown.tensor)
        .collect();
    let storages: HashSet<_> = variables
        .iter()
        .map(|(_, variable)| storage_address(variable))
        .collect();
    for copy in tensors
        .iter()
        .filter(|tensor| !storages.contains(&storage_address(tensor)))
    {
        let sources = copy.sorted_nodes();
        if let Some((name, _)) = variables
            .iter()
            .find(|(_, variable)| sources.iter().any(|source| source.id() == variable.id()))
        {
            return Err(Error::refused(format!(
                "`{name}` cannot be trained: the constructor computes another tensor from it, which no optimizer \
                 step would update. Leave it out of `trainable`, or do that computation in the forward pass"
            )));
        }
    }
    let claims = survey.claims().filter(|claim| claim.hold != Hold::Consumed);
    let held: HashSet<_> = claims
        .map(|claim| &survey.requests[claim.request].name)
        .collect();
    variables.retain(|(name, _)| held.contains(name));
    Ok(variables)
}
