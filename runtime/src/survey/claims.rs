//! Works out which unit holds each weight.

use std::collections::{HashMap, HashSet};

use candle_core::Tensor;

use super::closures::Hidden;
use super::dry_run::{Provenance, Request, Tracer};
use super::opaque_paths::OpaquePaths;
use super::parts::{Part, Shown};
use super::{Survey, SurveyedUnit, residency};
use crate::internals::{storage_address, stored_elements};

/// How a unit holds a weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hold {
    /// As it was loaded, or as a view of that.
    Direct,
    /// As part of something that the constructor computed.
    Computed,
    /// Where no walk reaches it, as in a closure.
    Hidden,
    /// Likewise, while another unit shows it.
    HiddenTie,
    /// Not at all: the constructor only looked at it, or copied it by a way that leaves no trace.
    Consumed,
}

/// One weight of a unit.
pub(crate) struct Claim {
    pub request: usize,
    pub hold: Hold,
    pub bytes: u64,
    /// The named fields that lead to it inside the unit, if it shows.
    pub fields: Vec<&'static str>,
    /// The one of the unit's children that holds it.
    pub child: Option<usize>,
}

/// A tensor that the constructor computed from no weight.
pub(crate) struct Buffer {
    pub key: String,
    pub bytes: u64,
    /// The one of the unit's children that holds it.
    pub child: Option<usize>,
}

/// A unit for each part, with what it shows. Their tensors are dropped.
pub(super) fn visible(parts: Vec<Part>, requests: &[Request]) -> Vec<SurveyedUnit> {
    let (tracer, mut buffer_keys) = (Tracer::new(requests), HashMap::new());
    let mut units: Vec<_> = parts
        .into_iter()
        .map(|part| shown_by(part, &tracer, requests, &mut buffer_keys))
        .collect();
    units.iter_mut().for_each(|unit| unit.part.tensors.clear());
    units
}

/// Adds what the units hide, and leaves out those that hold nothing.
pub(super) fn attribute(
    mut units: Vec<SurveyedUnit>,
    requests: Vec<Request>,
    hidden: &Hidden,
    keeps_builder: bool,
    scaled: HashMap<String, String>,
) -> Survey {
    let shown: HashSet<usize> = units
        .iter()
        .flat_map(|unit| &unit.claims)
        .map(|claim| claim.request)
        .collect();
    let mut groups = attribute_unseen(&mut units, &requests, &shown, &hidden.in_closures);
    attribute_ties(&mut units, &requests, &shown, hidden);
    let hiding = groups.len();
    let mut cells: HashMap<usize, Vec<usize>> = HashMap::new();
    for (index, unit) in units.iter().enumerate() {
        unit.part
            .cells
            .iter()
            .for_each(|cell| cells.entry(*cell).or_default().push(index));
    }
    // What units share behind a lock cannot be copied for each of their devices.
    groups.extend(cells.into_values());

    for index in groups.iter().take(hiding).flatten() {
        units[*index].may_hide_weights = true;
    }
    let is_kept = |unit: &SurveyedUnit| {
        !unit.claims.is_empty() || !unit.buffers.is_empty() || unit.may_hide_weights
    };
    for group in groups {
        let mut kept: Vec<_> = group
            .into_iter()
            .filter(|index| is_kept(&units[*index]))
            .collect();
        kept.sort_unstable();
        if let [first, .., last] = kept[..] {
            units[first + 1..=last]
                .iter_mut()
                .for_each(|unit| unit.stays_with_previous = true);
        }
    }
    let (mut followers, mut kept) = (HashMap::new(), 0usize);
    for unit in &units {
        if is_kept(unit) {
            kept += 1;
        } else if unit.part.is_opaque {
            followers.insert(unit.part.path.clone(), kept.saturating_sub(1));
        }
    }
    units.retain(is_kept);

    let mut owners = HashMap::new();
    for (index, unit) in units.iter().enumerate() {
        for claim in unit
            .claims
            .iter()
            .filter(|it| !requests[it.request].is_second())
        {
            owners
                .entry(requests[claim.request].name.clone())
                .or_insert(index);
        }
    }
    Survey {
        units,
        requests,
        owners,
        followers,
        keeps_builder,
        scaled,
        made: HashMap::new(),
        traces: HashMap::new(),
    }
}

fn stored_bytes(tensor: &Tensor) -> u64 {
    (stored_elements(tensor).unwrap_or(tensor.elem_count()) * tensor.dtype().size_in_bytes()) as u64
}

/// The bytes of the steps by which a tensor was computed from weights.
fn intermediate_bytes(tensor: &Tensor, tracer: &Tracer) -> u64 {
    let mut seen = HashSet::from([storage_address(tensor)]);
    let steps = tensor
        .sorted_nodes()
        .into_iter()
        .filter(|step| !step.is_variable() && !tracer.is_view(step));
    steps
        .filter(|step| seen.insert(storage_address(step)))
        .map(stored_bytes)
        .sum()
}

/// Sorts the tensors that a part shows into weights and buffers.
fn shown_by(
    mut part: Part,
    tracer: &Tracer,
    requests: &[Request],
    buffer_keys: &mut HashMap<usize, String>,
) -> SurveyedUnit {
    let (mut claims, mut weight_fields) = (Vec::<Claim>::new(), Vec::new());
    let mut computed: Vec<_> = (part.quantized.iter())
        .map(|it| (it.address, it.bytes, it.child))
        .collect();
    let (mut seen, mut converting) = (HashMap::new(), 0);
    for &Shown {
        ref fields,
        ref tensor,
        child,
    } in &part.tensors
    {
        let address = storage_address(tensor);
        let bytes = stored_bytes(tensor);
        let provenance = tracer.trace(tensor);
        let is_weight = !matches!(&provenance, Provenance::Computed(sources) if sources.is_empty());
        if is_weight {
            weight_fields.push(fields.as_slice());
        }
        let holders: &mut Vec<_> = seen.entry(address).or_default();
        if holders.contains(&child) {
            continue;
        }
        holders.push(child);
        match provenance {
            // Each child that has a table needs it on its own device, but a weight is in one place.
            _ if is_weight && holders.len() > 1 => holders
                .iter()
                .flatten()
                .for_each(|child| part.children[*child].is_bound = true),
            Provenance::View(request) => claims.push(Claim {
                request,
                hold: Hold::Direct,
                fields: fields.clone(),
                child,
                bytes: requests[request].bytes,
            }),
            Provenance::Computed(sources) if sources.is_empty() => {
                computed.push((address, bytes, child))
            }
            Provenance::Computed(sources) => {
                let total: u64 = sources.iter().map(|request| requests[*request].bytes).sum();
                converting = converting.max(total + intermediate_bytes(tensor, tracer));
                claims.extend(sources.into_iter().map(|request| {
                    let share = (u128::from(bytes) * u128::from(requests[request].bytes))
                        .div_ceil(total.max(1).into());
                    Claim {
                        request,
                        hold: Hold::Computed,
                        fields: fields.clone(),
                        child,
                        bytes: share as u64,
                    }
                }));
            }
        }
    }
    let buffers = computed
        .into_iter()
        .enumerate()
        .map(|(number, (address, bytes, child))| Buffer {
            key: buffer_keys
                .entry(address)
                .or_insert_with(|| format!("{}#{number}", part.path))
                .clone(),
            bytes,
            child,
        });
    let buffers = buffers.collect();
    let is_only_called = part.whole.is_some() && residency::is_only_called(&part, &weight_fields);
    SurveyedUnit {
        part,
        claims,
        borrowed: Default::default(),
        buffers,
        stays_with_previous: false,
        may_hide_weights: false,
        converting,
        is_only_called,
        host: None,
        fused: None,
    }
}

/// Gives each weight that no unit shows to the unit whose closure holds it, or else whose names are nearest to its own.
///
/// Where several units could hide a weight, they are returned as a group that must share a device.
fn attribute_unseen(
    units: &mut [SurveyedUnit],
    requests: &[Request],
    seen: &HashSet<usize>,
    closures: &HashMap<usize, String>,
) -> Vec<Vec<usize>> {
    let mut scopes: HashMap<String, Vec<usize>> = HashMap::new();
    if seen.len() < requests.len() {
        for (index, unit) in units.iter().enumerate() {
            let names = unit
                .claims
                .iter()
                .map(|claim| requests[claim.request].name.as_str());
            for prefix in names.chain([unit.part.path.as_str()]).flat_map(prefixes) {
                let holders = scopes.entry(prefix.to_owned()).or_default();
                if holders.last() != Some(&index) {
                    holders.push(index);
                }
            }
        }
    }
    let any_opaque = units.iter().any(|unit| unit.part.is_opaque);
    let paths = OpaquePaths::of(units, requests);
    let mut groups = Vec::new();
    for (index, request) in requests
        .iter()
        .enumerate()
        .filter(|(index, _)| !seen.contains(index))
    {
        let is_held = request.is_held() || closures.contains_key(&index);
        let could_hold = |unit: &usize| !(is_held && any_opaque) || units[*unit].part.is_opaque;
        let nearest = prefixes(&request.name).find_map(|prefix| {
            let holders: Vec<_> = scopes
                .get(prefix)?
                .iter()
                .copied()
                .filter(could_hold)
                .collect();
            (!holders.is_empty()).then_some((prefix, holders))
        });
        let nearest = match nearest {
            // A prefix that several units share says little.
            Some((prefix, holders))
                if is_held && any_opaque && (prefix.is_empty() || scopes[prefix].len() > 1) =>
            {
                Some((prefix, paths.likeliest(&request.name, holders)))
            }
            other => other,
        };
        let known = closures
            .get(&index)
            .and_then(|path| units.iter().position(|unit| unit.part.path == *path));
        let holders = match (known, nearest) {
            // Other closures may hold it too: the same one in another unit, or one of a unit with a like name.
            (Some(known), nearest) => {
                let shares = |other: &usize| {
                    units[*other]
                        .part
                        .identities
                        .iter()
                        .any(|id| units[known].part.identities.contains(id))
                };
                let named = nearest
                    .filter(|(prefix, _)| !prefix.is_empty())
                    .into_iter()
                    .flat_map(|(_, holders)| holders);
                let others = (0..units.len()).filter(shares).chain(named);
                [known]
                    .into_iter()
                    .chain(others.filter(|other| *other != known))
                    .collect()
            }
            (None, Some((_, holders))) => holders,
            (None, None) => continue,
        };
        let (hold, bytes) = if is_held {
            (Hold::Hidden, request.bytes)
        } else {
            (Hold::Consumed, 0)
        };
        units[holders[0]].claims.push(Claim {
            request: index,
            hold,
            bytes,
            fields: Vec::new(),
            child: None,
        });
        if is_held {
            groups.push(holders);
        } else {
            let converting = &mut units[holders[0]].converting;
            *converting = request.bytes.max(*converting);
        }
    }
    groups
}

/// Finds hidden ties. A weight that one unit shows is also claimed by a unit whose closure holds it. If the hidden
/// holder is no closure, it is claimed by each opaque unit that has no other weight.
fn attribute_ties(
    units: &mut [SurveyedUnit],
    requests: &[Request],
    shown: &HashSet<usize>,
    hidden: &Hidden,
) {
    for unit in units {
        let is_empty = unit.claims.is_empty() && !unit.part.identities.is_empty();
        let holds = |index: &usize| match hidden.in_closures.get(index) {
            Some(path) => *path == unit.part.path,
            None => is_empty && hidden.elsewhere.contains(index),
        };
        let is_new = |index: &usize| unit.claims.iter().all(|claim| claim.request != *index);
        let tied: Vec<_> = (0..requests.len())
            .filter(|index| holds(index) && shown.contains(index) && is_new(index))
            .collect();
        unit.claims.extend(tied.into_iter().map(|request| Claim {
            request,
            hold: Hold::HiddenTie,
            fields: Vec::new(),
            child: None,
            bytes: requests[request].bytes,
        }));
    }
}

/// A dotted name, then each of its prefixes down to the empty one.
pub(crate) fn prefixes(name: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(name), |name| {
        (!name.is_empty()).then(|| name.rsplit_once('.').map_or("", |(prefix, _)| prefix))
    })
}
