//! The names by which device maps refer to units.

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};

use crate::bare::tied_modules;
use crate::paths::{is_under, prefixes};
use crate::{Description, Place, Placement, Unit};

pub(crate) struct Names<'a> {
    description: &'a Description,
    /// For each unit, the weights that are its own by name. A unit that only borrows tied weights
    /// has the name of its module instead.
    pub paths: Vec<Vec<&'a str>>,
    /// Further names of tied weights, each with the units that hold the weight.
    pub aliases: Vec<(String, Vec<usize>)>,
}

impl<'a> Names<'a> {
    pub fn new(description: &'a Description) -> Self {
        let units = &description.units;
        let mut holders = HashMap::<&str, Vec<usize>>::with_capacity(description.tensor_count());
        for (index, unit) in units.iter().enumerate() {
            for weight in unit.weights() {
                let holders = holders.entry(&weight.key).or_default();
                if holders.last() != Some(&index) {
                    holders.push(index);
                }
            }
        }
        let (mut paths, mut aliases) = (vec![Vec::new(); units.len()], Vec::new());
        let mut borrowers = Vec::new();
        for (index, unit) in units.iter().enumerate() {
            for weight in unit.weights() {
                let holders = &holders[weight.key.as_str()];
                let named = |&&holder: &&usize| is_under(&weight.key, &units[holder].name);
                match holders.iter().find(named) {
                    _ if holders.len() == 1 => paths[index].push(weight.key.as_str()),
                    Some(&owner) if owner == index => paths[index].push(weight.key.as_str()),
                    None if holders[0] == index => {
                        aliases.push((weight.key.clone(), holders.clone()))
                    }
                    _ => {}
                }
            }
            if paths[index].is_empty() && unit.weights().next().is_some() {
                paths[index].push(&unit.name);
                borrowers.push(index);
            }
        }

        // transformers has modules for tied weights that the checkpoint does not list.
        if let Some(tied) = tied_modules(description).filter(|_| description.python.is_none()) {
            let holders = &holders[tied.embedding.key.as_str()];
            let is_new = |paths: &[Vec<&str>], module: &str| {
                !paths.iter().flatten().any(|path| is_under(path, module))
            };
            for module in tied.inputs.into_iter().filter(|m| is_new(&paths, m)) {
                aliases.push((module, holders[..1].to_vec()));
            }
            if let Some(head) = tied.head.filter(|head| is_new(&paths, head)) {
                let last = holders[holders.len() - 1];
                if borrowers.contains(&last) && units[last..].iter().all(|u| u.stack.is_none()) {
                    paths[last] = vec![head];
                } else {
                    aliases.push((head.to_owned(), vec![last]));
                }
            }
        }
        Self {
            description,
            paths,
            aliases,
        }
    }

    /// A map that covers every tensor, with one key for each unit where the names allow it.
    pub fn device_map(&self, placements: &[Placement]) -> Vec<(String, Place)> {
        // The units of a PyTorch model are its modules, and those with no weights need a place too.
        if self.description.python.is_some() {
            return Vec::from_iter(
                placements
                    .iter()
                    .map(|unit| (unit.name.clone(), unit.stored)),
            );
        }
        let own = (self.paths.iter().enumerate())
            .flat_map(|(unit, paths)| paths.iter().map(move |&path| (unit, path)));
        let aliases = self
            .aliases
            .iter()
            .map(|(path, holders)| (holders[0], path.as_str()));
        let mut paths: Vec<(usize, &str)> = aliases.chain(own).collect();
        paths.sort_by_key(|&(unit, _)| unit);

        // For each prefix, the unit that has everything under it, if there is one.
        let firsts = self.paths.iter().filter_map(|own| own.first());
        let expected = 2 * paths.len() + firsts.flat_map(|path| prefixes(path)).count();
        let mut owners = HashMap::<&str, Option<usize>>::with_capacity(expected);
        for &(unit, path) in &paths {
            for prefix in prefixes(path).rev() {
                match owners.get(prefix) {
                    None => owners.insert(prefix, Some(unit)),
                    Some(&Some(other)) if other != unit => owners.insert(prefix, None),
                    Some(_) => break,
                };
            }
        }
        let (mut map, mut keys) = (Vec::new(), HashSet::with_capacity(self.paths.len()));
        for (at, &(unit, path)) in paths.iter().enumerate() {
            let name = self.description.units[unit].name.as_str();
            let owned = |prefix: &&str| owners.get(prefix) == Some(&Some(unit));
            let key = (Some(name).filter(|name| is_under(path, name) && owned(name)))
                .or_else(|| prefixes(path).find(owned));
            // A tensor's name can be a prefix of another's. The longest key decides.
            let key = key.or((path != name || self.is_weight(unit, path)).then_some(path));
            if let Some(key) = key.filter(|&key| keys.insert(key)) {
                map.push((key.to_owned(), placements[unit].stored));
            }
            if paths.get(at + 1).is_none_or(|&(next, _)| next != unit) {
                let is_own =
                    |prefix: &str| owned(&prefix) && prefixes(prefix).any(|it| keys.contains(it));
                for (key, place) in
                    children_keys(&self.description.units[unit], &placements[unit], is_own)
                {
                    if keys.contains(key) {
                        map.retain(|(other, _)| other != key);
                    }
                    map.push((key.to_owned(), place));
                }
            }
        }
        for tensor in &self.description.unused {
            if !prefixes(&tensor.key).any(|prefix| keys.contains(prefix)) {
                let key = prefixes(&tensor.key).find(|prefix| !owners.contains_key(prefix));
                let key = key.unwrap_or(&tensor.key);
                keys.insert(key);
                map.push((
                    key.to_owned(),
                    placements.first().map_or(Place::Cpu, |first| first.stored),
                ));
            }
        }
        map
    }

    fn is_weight(&self, unit: usize, path: &str) -> bool {
        (self.description.units[unit].weights()).any(|weight| weight.key == path)
    }
}

/// The shortest keys that cover the children which are cut from a unit, and nothing else. `is_own` tells whether a
/// prefix is within the unit's own keys.
fn children_keys<'a>(
    unit: &'a Unit,
    placement: &Placement,
    is_own: impl Fn(&str) -> bool,
) -> Vec<(&'a str, Place)> {
    if placement.apart.is_empty() {
        return Vec::new();
    }
    let places: Vec<_> = (unit.children.iter())
        .map(|child| Some(placement.of_child(child)?.stored))
        .collect();
    let weights =
        || (unit.weights()).map(|it| (it.key.as_str(), it.child.and_then(|child| places[child])));
    // For each prefix, the place of everything under it, if all of that is cut off and goes to one place.
    let mut common = HashMap::<&str, Option<Place>>::new();
    for (key, place) in weights() {
        for prefix in prefixes(key) {
            let all = common.entry(prefix).or_insert(place);
            *all = all.filter(|_| *all == place);
        }
    }
    let (mut keys, mut seen) = (Vec::new(), HashSet::new());
    for (key, place) in weights().filter_map(|(key, place)| Some((key, place?))) {
        let key = prefixes(key)
            .find(|it| common[it].is_some() && is_own(it))
            .unwrap_or(key);
        if seen.insert(key) {
            keys.push((key, place));
        }
    }
    keys
}
