//! Describes a bare checkpoint by its tensor names, which prove nothing about the model's code.

mod children;
mod drafts;
mod order;
mod ties;

use foldhash::{HashSet, HashSetExt};
use serde_json::Value;

use crate::config::{class_generates, number};
use crate::paths::{is_under, prefixes};
use crate::{Description, TensorSpec, Unit};

pub(crate) use order::{is_embedding, is_token_table, is_tower};
pub(crate) use ties::tied_modules;

impl Description {
    /// Takes each element of the outermost numbered lists as whole, and likewise each largest
    /// module that has no such list. They are ordered by naming conventions. Their routed experts are children.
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
        drafts::set_aside(&mut description);
        description.units.iter_mut().for_each(children::add);
        ties::add_tied_units(&mut description);
        order::sort(&mut description, &containers);
        description
    }

    /// The layers that a language model's checkpoint holds and those that its config states, if it lacks some.
    #[doc(hidden)]
    pub fn missing_layers(&self) -> Option<(usize, usize)> {
        let config = self.config.as_ref();
        // Some encoders run one layer many times.
        let stated = number(config, &["num_hidden_layers", "n_layer"])
            .filter(|_| class_generates(config))? as usize;
        let stacks = self.units.iter().filter_map(|unit| unit.stack.as_ref());
        let held = stacks.filter(|(stack, _)| !is_tower(stack)).count();
        let has_only_towers = held == 0 && self.main_stack().is_some();
        // A model that runs its layers in a loop counts each turn. Unlike a shard, it has both its ends.
        let is_own_end = |unit: &Unit| {
            unit.stack.is_none() && unit.weights().any(|it| is_under(&it.key, &unit.name))
        };
        let mut after_layers = self
            .units
            .iter()
            .rev()
            .take_while(|unit| unit.stack.is_none());
        let has_ends = self.units.first().is_some_and(is_own_end) && after_layers.any(is_own_end);
        let loops = has_ends && stated.is_multiple_of(held);
        (held < stated && !has_only_towers && !loops).then_some((held, stated))
    }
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
        let common = |prefix: &&str| tensors.iter().all(|t| is_under(&t.key, prefix));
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
