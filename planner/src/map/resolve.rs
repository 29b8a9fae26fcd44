//! Applies a device map to the units of a model.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;

use super::{DeviceMap, parse_range};
use crate::error::{Result, refuse};
use crate::model::Model;
use crate::names::{Names, is_under, prefixes};
use crate::{MaxMemory, Place};

/// Words in the names of modules that have no weights. accelerate's maps list such modules.
const WEIGHTLESS: [&str; 9] = [
    "rotary",
    "rope",
    "dropout",
    "drop",
    "positions",
    "act",
    "activation",
    "pool",
    "avgpool",
];

/// Where a map puts each unit.
pub(crate) struct Pins {
    pub places: Vec<Option<Place>>,
    /// The keys that were passed over because they name modules without weights.
    pub ignored: Vec<String>,
}

impl Pins {
    pub fn new(map: &DeviceMap, model: &Model, names: &Names) -> Result<Self> {
        let mut pins = Self {
            places: vec![None; model.len()],
            ignored: Vec::new(),
        };
        if *map == DeviceMap::new() {
            return Ok(pins);
        }
        let known = known_prefixes(model, names);
        let keys = pins.expand(map, model, &known)?;
        for (unit, place) in pins.places.iter_mut().enumerate() {
            *place = place_of(unit, &keys, model, names)?;
        }
        pins.apply_layers(map, model, &keys)?;
        pins.spread(model)?;
        Ok(pins)
    }

    /// The map's keys with ranges written out, each checked against the model.
    fn expand(
        &mut self,
        map: &DeviceMap,
        model: &Model,
        known: &HashSet<&str>,
    ) -> Result<HashMap<String, Place>> {
        let (mut keys, mut unknown) = (HashMap::new(), Vec::new());
        for (key, place) in &map.prefixes {
            let (parent, last) = key.rsplit_once('.').unwrap_or(("", key));
            let stem = &key[..key.len() - last.len()];
            let range = parse_range(last).ok().filter(|_| last.contains(['-', '–']));
            let expanded: Box<dyn Iterator<Item = String>> = match range {
                Some(range) if !known.contains(key.as_str()) => {
                    Box::new(range.map(|index| format!("{stem}{index}")))
                }
                _ => Box::new([key.clone()].into_iter()),
            };
            for key in expanded {
                if known.contains(key.as_str()) {
                    if let Some(other) = keys.insert(key.clone(), *place).filter(|p| p != place) {
                        refuse!("the device map puts `{key}` on both {other} and {place}");
                    }
                } else if known.contains(parent) && is_weightless(stem, last, known) {
                    self.ignored.push(key);
                } else {
                    unknown.push(format!("\n  `{key}`{}", hint(&key, model, known)));
                    break;
                }
            }
        }
        if !unknown.is_empty() {
            refuse!(
                "the device map has keys that name nothing in this model:{}",
                unknown.concat()
            );
        }
        Ok(keys)
    }

    fn apply_layers(
        &mut self,
        map: &DeviceMap,
        model: &Model,
        keys: &HashMap<String, Place>,
    ) -> Result<()> {
        if map.layers.is_empty() {
            return Ok(());
        }
        let units = &model.description.units;
        let mut stacks = BTreeMap::<&str, (u64, usize)>::new();
        for unit in units {
            if let Some((stack, index)) = &unit.stack {
                let (bytes, last) = stacks.entry(stack).or_default();
                *bytes += unit.weights().map(|weight| weight.bytes).sum::<u64>();
                *last = (*last).max(*index);
            }
        }
        let Some((main, &(_, last))) = stacks.iter().max_by_key(|(_, (bytes, _))| bytes) else {
            refuse!("the device map gives layer numbers, but this model has no stack of layers");
        };
        let beyond = |range: &&RangeInclusive<usize>| range.is_empty() || *range.end() > last;
        if let Some(range) = map.layers.iter().map(|(range, _)| range).find(beyond) {
            let (from, to) = (range.start(), range.end());
            refuse!("the device map names layers {from}-{to}, but `{main}` has layers 0-{last}");
        }
        for (unit, pin) in units.iter().zip(&mut self.places) {
            let Some((stack, index)) = &unit.stack else {
                continue;
            };
            let mut chosen = keys.get(&unit.name).copied();
            for (range, place) in &map.layers {
                if stacks[stack.as_str()].1 == last && range.contains(index) {
                    if let Some(other) = chosen.replace(*place).filter(|other| other != place) {
                        refuse!("the device map puts layer {index} on both {other} and {place}");
                    }
                    *pin = chosen;
                }
            }
        }
        Ok(())
    }

    /// Extends each pin to the units that are glued to it.
    fn spread(&mut self, model: &Model) -> Result<()> {
        for run in &model.runs {
            let mut pins = run
                .clone()
                .filter_map(|unit| Some((unit, self.places[unit]?)));
            let Some((first, place)) = pins.next() else {
                continue;
            };
            if let Some((unit, other)) = pins.find(|&(_, other)| other != place) {
                let (a, b) = (model.name(first), model.name(unit));
                refuse!(
                    "the device map puts `{a}` on {place} and `{b}` on {other}, \
                     but the model allows no cut between them"
                );
            }
            self.places[run.clone()].fill(Some(place));
        }
        Ok(())
    }

    /// If the map places every layer and uses every GPU, the same pins with each other unit beside
    /// its neighbour, so that each GPU's units stay contiguous.
    pub fn completed(&self, model: &Model, budgets: &MaxMemory) -> Option<Vec<Option<Place>>> {
        let units = &model.description.units;
        let layers_pinned = (units.iter().zip(&self.places))
            .all(|(unit, pin)| unit.stack.is_none() || pin.is_some());
        let has_layer = |gpu| {
            let mut pins = units.iter().zip(&self.places);
            pins.any(|(unit, &pin)| unit.stack.is_some() && pin == Some(Place::Gpu(gpu)))
        };
        if !layers_pinned || !budgets.gpus().all(|(gpu, _)| has_layer(gpu)) {
            return None;
        }
        let on_gpu = |pin: &Option<Place>| pin.filter(|place| place.gpu().is_some());
        let mut neighbour = self.places.iter().find_map(on_gpu)?;
        let mut places = self.places.clone();
        for unit in 0..places.len() {
            places[unit] = places[unit]
                .or(places[model.bound_to[unit]])
                .or(Some(neighbour));
            neighbour = on_gpu(&places[unit]).unwrap_or(neighbour);
        }
        Some(places)
    }
}

fn known_prefixes<'a>(model: &Model<'a>, names: &'a Names) -> HashSet<&'a str> {
    let description = model.description;
    let paths = (names.paths.iter().flatten().copied())
        .chain(names.aliases.iter().map(|(path, _)| path.as_str()))
        .chain(description.units.iter().map(|unit| unit.name.as_str()))
        .chain(description.unused.iter().map(|tensor| tensor.key.as_str()));
    paths.flat_map(prefixes).chain([""]).collect()
}

/// A module by a name that weightless ones have, or a gap in a numbered sequence.
fn is_weightless(stem: &str, last: &str, known: &HashSet<&str>) -> bool {
    let exists = |index: usize| known.contains(format!("{stem}{index}").as_str());
    match last.parse::<u16>().map(usize::from) {
        Ok(index) => (index + 1..index + 4).any(exists),
        Err(_) => last.split('_').any(|word| WEIGHTLESS.contains(&word)),
    }
}

fn hint(key: &str, model: &Model, known: &HashSet<&str>) -> String {
    let extends =
        |long: &str, short: &str| long.strip_suffix(short).is_some_and(|s| s.ends_with('.'));
    let names = || (0..model.len()).map(|unit| model.name(unit));
    let mut candidates = names().flat_map(prefixes);
    if let Some(name) = candidates.find(|name| extends(name, key)) {
        return format!(": did you mean `{name}`?");
    }
    let parent = prefixes(key)
        .rfind(|prefix| known.contains(prefix))
        .unwrap_or("");
    let mut siblings = names().filter(|name| is_under(name, parent));
    match (siblings.next(), siblings.next_back()) {
        (Some(first), Some(last)) => format!(": the nearest units run from `{first}` to `{last}`"),
        _ => String::new(),
    }
}

fn place_of(
    unit: usize,
    keys: &HashMap<String, Place>,
    model: &Model,
    names: &Names,
) -> Result<Option<Place>> {
    let longest = |path: &str| {
        let found = prefixes(path)
            .rev()
            .chain([""])
            .find_map(|prefix| keys.get_key_value(prefix));
        found.map(|(key, &place)| (key.as_str(), place))
    };
    let name = model.name(unit);
    // The unit's own name stands for those of its weights that are not under it.
    let by_name = keys
        .get_key_value(name)
        .map(|(key, &place)| (key.as_str(), place));
    let matches: Vec<_> = (names.paths[unit].iter())
        .map(|&path| match by_name {
            Some(_) if !is_under(path, name) && longest(path).is_none_or(|(k, _)| k.is_empty()) => {
                (path, by_name)
            }
            _ => (path, longest(path)),
        })
        .collect();
    let first = match matches.is_empty() {
        true => longest(name),
        false => matches.iter().find_map(|&(_, found)| found),
    };
    if let Some((key, place)) = first {
        let differs =
            |(_, found): &&(&str, Option<(&str, Place)>)| found.is_none_or(|(_, p)| p != place);
        if let Some((path, found)) = matches.iter().find(differs) {
            let other = match found {
                Some((key, place)) => format!("`{key}` to {place}"),
                None => format!("`{path}` is left out"),
            };
            let why = match model.description.units[unit].type_name.as_str() {
                "" => "is kept whole".to_owned(),
                type_name => format!("is a whole `{type_name}`"),
            };
            refuse!(
                "the device map cuts `{name}`, which {why}: `{key}` goes to {place}, but {other}; \
                 map `{name}` to one device"
            );
        }
    }
    let aliases = names
        .aliases
        .iter()
        .filter(|(_, holders)| holders.contains(&unit));
    let by_alias = || {
        aliases
            .filter_map(|(path, _)| longest(path))
            .find(|(key, _)| !key.is_empty())
    };
    let specific = first.filter(|(key, _)| !key.is_empty()).or_else(by_alias);
    Ok(specific.or(first).map(|(_, place)| place))
}
