//! Applies a device map to the units of a model.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;

use super::DeviceMap;
use super::keys::{hint, in_file_names, is_weightless, known_prefixes, misspelt_index};
use super::patterns::written_out;
use crate::child::DECLARE_APART;
use crate::error::{PlanError, Result, refuse};
use crate::model::Model;
use crate::names::Names;
use crate::paths::{is_under, prefixes};
use crate::piece::Piece;
use crate::{Engine, MaxMemory, Place};

/// The place of each key of a map.
type Keys = HashMap<String, Place>;
/// The key that decides where a weight goes, and its place.
type Match<'a> = (&'a str, Place);

/// Where a map puts each unit.
pub(crate) struct Pins {
    pub places: Vec<Option<Place>>,
    /// The children that it places by keys of their own, by their unit and their place in it.
    children: HashMap<(usize, usize), Place>,
    /// The keys that were passed over because they name modules without weights.
    pub ignored: Vec<String>,
    /// The keys that name nothing, in a map that is complete without them.
    pub spare: Vec<String>,
}

impl Pins {
    /// `model` is not cut.
    pub fn new(
        map: &DeviceMap,
        model: &Model,
        names: &Names,
        engine: Option<Engine>,
    ) -> Result<Self> {
        let mut pins = Self {
            places: vec![None; model.len()],
            children: HashMap::new(),
            ignored: Vec::new(),
            spare: Vec::new(),
        };
        if *map == DeviceMap::new() {
            return Ok(pins);
        }
        let known = known_prefixes(model, names);
        let prefixes = in_file_names(&map.prefixes, model, &known);
        let keys = pins.expand(&prefixes, &known)?;
        for unit in 0..model.len() {
            match pins.place(unit, &keys, model, names, engine) {
                // The key that names nothing is the likelier mistake.
                Err(_) if !pins.spare.is_empty() => {}
                placed => placed?,
            }
        }
        pins.apply_layers(map, model, &keys)?;
        pins.spread(model)?;
        // As in accelerate, which takes only complete maps. In a partial one such a key is a pin that would be lost.
        let mut units = model.description.units.iter().zip(&pins.places);
        let is_partial = units.any(|(unit, pin)| pin.is_none() && unit.weight_bytes() > 0);
        if !pins.spare.is_empty() && (is_partial || keys.contains_key("")) {
            let line = |key: &String| format!("\n  `{key}`{}", hint(key, model, &known));
            let lines: String = pins.spare.iter().map(line).collect();
            refuse!("the device map has keys that name nothing in this model:{lines}");
        }
        Ok(pins)
    }

    pub fn of_child(&self, unit: usize, child: usize) -> Option<Place> {
        self.children.get(&(unit, child)).copied()
    }

    pub fn of_pieces(&self, pieces: &[Piece]) -> Vec<Option<Place>> {
        let pin = |piece: &Piece| match piece.is_child() {
            true => self.of_child(piece.unit, piece.children.start),
            false => self.places[piece.unit],
        };
        pieces.iter().map(pin).collect()
    }

    /// Finds the pins of a unit and of its children.
    fn place(
        &mut self,
        unit: usize,
        keys: &Keys,
        model: &Model,
        names: &Names,
        engine: Option<Engine>,
    ) -> Result<()> {
        let whole = model.unit(unit);
        let name = whole.name.as_str();
        // The unit's own name stands for those of its weights that are not under it.
        let by_name = keys
            .get_key_value(name)
            .map(|(key, &place)| (key.as_str(), place));
        let found = |path: &str| match longest(keys, path) {
            None | Some(("", _)) if by_name.is_some() && !is_under(path, name) => by_name,
            found => found,
        };
        let can_part = |&child: &usize| engine.is_none_or(|it| it.parts(&whole.children[child]));
        let child_of: HashMap<&str, usize> = (whole.weights())
            .filter_map(|weight| Some((weight.key.as_str(), weight.child.filter(can_part)?)))
            .collect();
        let (mut own, mut children) = (Vec::new(), vec![Vec::new(); whole.children.len()]);
        for &path in &names.paths[unit] {
            let matches = child_of
                .get(path)
                .map_or(&mut own, |&child| &mut children[child]);
            matches.push((path, found(path)));
        }

        let first = match agreed(&own) {
            _ if own.is_empty() => longest(keys, name),
            Ok(first) => first,
            Err(how) => return Err(cuts_a_unit(model, unit, &how, engine)),
        };
        let aliases = (names.aliases.iter()).filter(|(_, holders)| holders.contains(&unit));
        let by_alias = || {
            aliases
                .filter_map(|(path, _)| longest(keys, path))
                .find(|(key, _)| !key.is_empty())
        };
        let specific = first.filter(|(key, _)| !key.is_empty()).or_else(by_alias);
        self.places[unit] = specific.or(first).map(|(_, place)| place);

        for (index, (child, matches)) in whole.children.iter().zip(children).enumerate() {
            let found = match agreed(&matches) {
                Ok(found) => found,
                Err(cut) => refuse!(
                    "the device map cuts `{0}`, which is placed as a whole: {cut}; map `{0}` to one device",
                    child.name
                ),
            };
            // A key that also covers the rest of the unit leaves the child with it.
            let is_own = |&(key, _): &Match| {
                !is_under(name, key) && !own.iter().any(|(path, _)| is_under(path, key))
            };
            // A child whose weights have no prefix to themselves is named by its field.
            let mut own_names = [&*child.name]
                .into_iter()
                .chain(child.list().map(|(list, _)| list));
            let by_name = own_names.find_map(|it| keys.get_key_value(it));
            let by_name = by_name
                .map(|(key, &place)| (key.as_str(), place))
                .filter(|_| can_part(&index));
            let differs = found.filter(|&(_, place)| Some(place) != self.places[unit]);
            if let Some((_, place)) = (found.filter(is_own))
                .or(by_name.filter(is_own))
                .or(differs)
            {
                self.children.insert((unit, index), place);
            }
        }
        Ok(())
    }

    /// The map's keys with ranges and `*` written out, each checked against the model.
    fn expand(&mut self, prefixes: &[(String, Place)], known: &HashSet<&str>) -> Result<Keys> {
        let mut keys = HashMap::new();
        for (key, place) in prefixes {
            for key in written_out(key, known) {
                let (parent, last) = key.rsplit_once('.').unwrap_or(("", &key));
                let stem = &key[..key.len() - last.len()];
                if known.contains(key.as_str()) {
                    if let Some(other) = keys.insert(key.clone(), *place).filter(|p| p != place) {
                        refuse!("the device map puts `{key}` on both {other} and {place}");
                    }
                } else if let Some((written, index)) = misspelt_index(&key) {
                    refuse!(
                        "the device map's key `{key}` names nothing: write `{written}` as `{index}`"
                    );
                } else if known.contains(parent) && is_weightless(stem, last, known) {
                    self.ignored.push(key);
                } else {
                    self.spare.push(key);
                    break;
                }
            }
        }
        Ok(keys)
    }

    fn apply_layers(&mut self, map: &DeviceMap, model: &Model, keys: &Keys) -> Result<()> {
        if map.layers.is_empty() {
            return Ok(());
        }
        let units = &model.description.units;
        let mut lasts = BTreeMap::<&str, usize>::new();
        for (stack, index) in units.iter().filter_map(|unit| unit.stack.as_ref()) {
            let last = lasts.entry(stack).or_default();
            *last = (*last).max(*index);
        }
        let Some(main) = model.description.main_stack() else {
            refuse!("the device map gives layer numbers, but this model has no stack of layers");
        };
        let last = lasts[main];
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
                if lasts[stack.as_str()] == last && range.contains(index) {
                    if let Some(other) = chosen.replace(*place).filter(|other| other != place) {
                        refuse!("the device map puts layer {index} on both {other} and {place}");
                    }
                    *pin = chosen;
                }
            }
        }
        Ok(())
    }

    /// Extends each pin to the units that must share its device.
    fn spread(&mut self, model: &Model) -> Result<()> {
        for run in &model.runs {
            let mut pins = run
                .iter()
                .filter_map(|&unit| Some((unit, self.places[unit]?)));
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
            run.iter().for_each(|&unit| self.places[unit] = Some(place));
        }
        Ok(())
    }
}

/// Completes a map that pins every layer and uses every GPU. Each unpinned unit goes to its neighbour's GPU, so that
/// each GPU's units stay contiguous. Returns `None` for any other map.
pub(crate) fn completed(
    pins: &[Option<Place>],
    model: &Model,
    budgets: &MaxMemory,
) -> Option<Vec<Option<Place>>> {
    let layers = || {
        model
            .parents()
            .filter(|&unit| model.unit(unit).stack.is_some())
    };
    let layers_pinned = layers().all(|unit| pins[unit].is_some());
    let has_layer = |gpu| layers().any(|unit| pins[unit] == Some(Place::Gpu(gpu)));
    if !layers_pinned || !budgets.gpus().all(|(gpu, _)| has_layer(gpu)) {
        return None;
    }
    let on_gpu = |pin: &Option<Place>| pin.filter(|place| place.gpu().is_some());
    let mut neighbour = model.parents().find_map(|unit| on_gpu(&pins[unit]))?;
    let mut places = pins.to_vec();
    for unit in model.parents() {
        places[unit] = places[unit]
            .or(places[model.bound_to[unit]])
            .or(Some(neighbour));
        neighbour = on_gpu(&places[unit]).unwrap_or(neighbour);
    }
    Some(places)
}

fn cuts_a_unit(model: &Model, unit: usize, how: &str, engine: Option<Engine>) -> PlanError {
    let name = model.name(unit);
    let why = match model.unit(unit).type_name.as_str() {
        "" => "is kept whole".to_owned(),
        type_name => format!("is a whole `{type_name}`"),
    };
    let or_else = match engine.is_none() && !model.description.assumed {
        true => format!(", or let its children be placed: {DECLARE_APART}"),
        false => String::new(),
    };
    PlanError::invalid(format!(
        "the device map cuts `{name}`, which {why}: {how}; map `{name}` to one device{or_else}"
    ))
}

fn longest<'a>(keys: &'a Keys, path: &str) -> Option<Match<'a>> {
    let mut candidates = prefixes(path).rev().chain([""]);
    let (key, &place) = candidates.find_map(|prefix| keys.get_key_value(prefix))?;
    Some((key, place))
}

/// The first key that places any of these weights, or else how the map parts them.
fn agreed<'a>(weights: &[(&str, Option<Match<'a>>)]) -> Result<Option<Match<'a>>, String> {
    let Some((key, place)) = weights.iter().find_map(|&(_, found)| found) else {
        return Ok(None);
    };
    match (weights.iter()).find(|(_, found)| found.is_none_or(|(_, other)| other != place)) {
        None => Ok(Some((key, place))),
        Some((_, Some((other, to)))) => {
            Err(format!("`{key}` goes to {place}, but `{other}` to {to}"))
        }
        Some((path, None)) => Err(format!("`{key}` goes to {place}, but `{path}` is left out")),
    }
}
