//! Describes a bare checkpoint by its tensor names, which prove nothing about the model's code.

mod order;
mod ties;

use foldhash::{HashSet, HashSetExt};
use serde_json::Value;

use crate::config::number;
use crate::paths::prefixes;
use crate::{Description, TensorSpec, Unit};

pub(crate) use order::{is_embedding, is_token_table, is_tower};
pub(crate) use ties::tied_modules;

impl Description {
    /// Takes each element of the outermost numbered lists as whole, and likewise each largest
    /// module that has no such list. They are ordered by naming conventions.
    #[doc(hidden)]
    pub fn from_checkpoint(tensors: Vec<TensorSpec>, config: Option<Value>) -> Self {
        let mut description = Self::new(Vec::new()).with_config(config);
        description.assumed = true;
        let containers = containers(&tensors);
        // Each tensor, with the length of its unit's name.
        let named = tensors.into_iter().map(|tensor| {
            let name = prefixes(&tensor.key).find(|prefix| !containers.contains(*prefix));
            (name.unwrap_or(&tensor.key).len(), tensor)
        });
        let mut named: Vec<_> = named.collect();
        named.sort_by(|(m, a), (n, b)| a.key[..*m].cmp(&b.key[..*n]));
        let mut named = named.into_iter().peekable();
        while let Some((length, first)) = named.next() {
            let mut unit = Unit::new(first.key[..length].to_owned(), vec![first]);
            while let Some((_, next)) = named.next_if(|(n, next)| next.key[..*n] == unit.name) {
                unit.tensors.push(next);
            }
            let (list, last) = unit.name.rsplit_once('.').unwrap_or(("", &unit.name));
            unit.stack = index(last).map(|index| (list.to_owned(), index));
            description.units.push(unit);
        }
        set_aside_drafting_layers(&mut description);
        ties::add_tied_units(&mut description);
        order::sort(&mut description, &containers);
        description
    }
}

/// Layers beyond the config's count that predict further tokens are loaded only for speculative decoding.
fn set_aside_drafting_layers(description: &mut Description) {
    let config = description.config.as_ref();
    let drafts = number(config, &["num_nextn_predict_layers", "num_mtp_layers"]);
    let count = drafts.and(number(config, &["num_hidden_layers"]));
    let (Some(count), Some(main)) = (count, description.main_stack().map(str::to_owned)) else {
        return;
    };
    let is_beyond = |unit: &mut Unit| matches!(&unit.stack, Some((stack, i)) if *stack == main && *i as f64 >= count);
    let beyond = description.units.extract_if(.., is_beyond);
    description
        .unused
        .extend(beyond.flat_map(|unit| unit.tensors));
}

fn index(part: &str) -> Option<usize> {
    part.parse().ok().filter(|_| !part.starts_with('+'))
}

/// The outermost numbered lists and their ancestors: the modules that may be cut.
fn containers(tensors: &[TensorSpec]) -> HashSet<String> {
    let mut lists = HashSet::new();
    for TensorSpec { key, .. } in tensors {
        let mut parts = key.split('.').zip([""].into_iter().chain(prefixes(key)));
        lists.extend(
            parts
                .find(|(part, _)| index(part).is_some())
                .map(|(_, list)| list),
        );
    }
    if lists.is_empty() && tensors.len() > 1 {
        // With no list at all, cut where the names first differ, unless that parts one layer.
        let common = |prefix: &&str| {
            tensors
                .iter()
                .all(|t| crate::paths::is_under(&t.key, prefix))
        };
        let nested = |prefix: &&str| {
            let depth = prefix.split('.').count();
            tensors.iter().any(|t| t.key.split('.').count() > depth + 1)
        };
        lists.extend(prefixes(&tensors[0].key).filter(common).rfind(nested));
    }
    lists
        .into_iter()
        .flat_map(prefixes)
        .map(str::to_owned)
        .collect()
}
