//! Offers the planner the children that are declared `apart`, and makes units of those that a plan places so.

use std::collections::{HashMap, HashSet};

use shardable_planner::{Child, ChildKind, Description, Place, Plan};

use super::parts::ChildPart;
use super::{Claim, Form, Hold, PathSegment, Survey, SurveyedUnit, dotted, prefixes};
use crate::nn::has_fused_kernel;
use crate::weights::{Source, ggml_dtype};

/// Where a plan puts a unit, or a child that it has cut from one.
#[derive(Clone)]
pub(crate) struct PlannedUnit {
    pub name: String,
    pub stored: Place,
    pub executes: Place,
    /// Whether it is an expert, or a fused weight of experts.
    pub is_expert: bool,
    /// Whether it is a fused weight that stays on the host, and reaches its GPU expert by expert.
    pub is_in_pieces: bool,
}

/// Keeps with its unit each child that has no weight, or that shares a weight or a lock with anything else.
///
/// No call enters a root that is whole, so its children stay too.
pub(super) fn bind_entangled(survey: &mut Survey) {
    let name_of = |request: usize| survey.requests[request].name.as_str();
    let (mut weights, mut cells) = (HashMap::<_, HashSet<_>>::new(), HashMap::<_, usize>::new());
    for (index, unit) in survey.units.iter().enumerate() {
        let own = unit.claims.iter().map(|claim| (claim.request, claim.child));
        for (request, child) in own.chain(unit.borrowed.iter().map(|request| (*request, None))) {
            weights
                .entry(name_of(request))
                .or_default()
                .insert((index, child));
        }
        unit.part
            .cells
            .iter()
            .for_each(|cell| *cells.entry(*cell).or_default() += 1);
    }
    for unit in &mut survey.units {
        let is_root = unit.part.steps.is_empty();
        for (child, claims) in unit.part.children.iter_mut().zip(by_child(&unit.claims)) {
            let is_shared =
                |cell| cells[cell] > child.cells.iter().filter(|own| *own == cell).count();
            child.is_bound |= is_root
                || claims.is_empty()
                || claims
                    .iter()
                    .any(|claim| weights[name_of(claim.request)].len() > 1)
                || child.cells.iter().any(is_shared)
                || (child.whole.is_none() && child.stacked.is_none());
        }
    }
}

/// The claims of each child in turn, and then none for ever.
fn by_child(claims: &[Claim]) -> impl Iterator<Item = Vec<&Claim>> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    claims
        .iter()
        .for_each(|claim| groups.entry(claim.child).or_default().push(claim));
    (0..).map(move |child| groups.remove(&Some(child)).unwrap_or_default())
}

impl SurveyedUnit {
    /// For each child, its index among those that the planner is offered.
    pub(super) fn child_numbers(&self) -> Vec<Option<usize>> {
        let mut numbers = 0..;
        let number = |child: &ChildPart| (!child.is_bound).then(|| numbers.next()).flatten();
        self.part.children.iter().map(number).collect()
    }
}

/// Gives each child a name of its own.
pub(super) struct ChildNames<'a> {
    /// How many weights are under each checkpoint prefix.
    counts: HashMap<&'a str, usize>,
    taken: HashSet<String>,
}

impl<'a> ChildNames<'a> {
    pub fn new(survey: &'a Survey, units: &[String]) -> Self {
        let mut counts = HashMap::new();
        if survey.units.iter().any(|it| !it.part.children.is_empty()) {
            for prefix in survey.owners.keys().flat_map(|name| prefixes(name)) {
                *counts.entry(prefix).or_default() += 1;
            }
        }
        Self {
            counts,
            taken: units.iter().cloned().collect(),
        }
    }

    /// The checkpoint prefix that it has to itself. With none, it goes by its fields under its unit's name.
    fn of(&mut self, child: &ChildPart, weights: &HashSet<&str>, unit: &str) -> String {
        let first = weights.iter().min().copied().unwrap_or_default();
        let is_own = |prefix: &&str| {
            self.counts.get(prefix) == Some(&weights.len())
                && weights
                    .iter()
                    .all(|name| prefixes(name).any(|other| other == *prefix))
                && !self.taken.contains(*prefix)
        };
        let own: Vec<_> = prefixes(first).filter(is_own).collect();
        let index = child.index().map(|index| index.to_string());
        let element = own
            .iter()
            .find(|prefix| prefix.rsplit('.').next() == index.as_deref());
        let module = own.iter().find(|prefix| **prefix != first);
        let mut name = match element.or(module).or(own.first()) {
            Some(prefix) => prefix.to_string(),
            None => {
                let is_named = |step: &&PathSegment| {
                    !matches!(step, PathSegment::Field(_)) || step.field_name().is_some()
                };
                let steps: Vec<_> = child.steps.iter().filter(is_named).cloned().collect();
                let name = format!("{unit}.{}", dotted(&steps));
                // In a device map, a prefix of the checkpoint would also mean other weights.
                if self.counts.contains_key(name.as_str()) {
                    name + "'"
                } else {
                    name
                }
            }
        };
        while !self.taken.insert(name.clone()) {
            name.push('\'');
        }
        name
    }
}

impl ChildPart {
    /// Its place in its list.
    fn index(&self) -> Option<usize> {
        self.steps
            .iter()
            .rev()
            .find(|step| **step != PathSegment::Hidden)
            .and_then(|step| match step {
                PathSegment::Item(at) => Some(at.index),
                _ => None,
            })
    }
}

impl Survey {
    pub(super) fn describe_children(
        &self,
        unit: &SurveyedUnit,
        unit_name: &str,
        source: &Source,
        names: &mut ChildNames<'_>,
    ) -> Vec<Child> {
        let children = unit.part.children.iter().zip(by_child(&unit.claims));
        let describe = |(part, claims): (&ChildPart, Vec<&Claim>)| {
            let weights = claims
                .iter()
                .map(|claim| self.requests[claim.request].name.as_str());
            let name = names.of(part, &weights.collect(), unit_name);
            let kind = match (part.stacked, part.index()) {
                (Some(experts), _) => ChildKind::Fused { experts },
                (None, None) => ChildKind::Dense,
                (None, Some(index)) => {
                    let list = name.strip_suffix(&format!(".{index}"));
                    let in_model = part.path.rsplit_once('.').map_or("", |(list, _)| list);
                    ChildKind::Expert {
                        list: list.unwrap_or(in_model).into(),
                        index,
                    }
                }
            };
            let mut child = Child::new(name, kind);
            let is_kept = |claim: &&Claim| self.requests[claim.request].form == Form::Kept;
            match part.stacked {
                Some(_) => child.in_memory = !claims.iter().all(is_kept),
                None => {
                    child.resident = !claims
                        .iter()
                        .all(|claim| self.can_stream(claim, false, source))
                }
            }
            child
        };
        children
            .filter(|(part, _)| !part.is_bound)
            .map(describe)
            .collect()
    }

    /// Makes a unit of each child that the plan places apart, just after its host. Gives the place of every unit.
    pub fn cut(
        &mut self,
        description: &Description,
        plan: &Plan,
        source: &Source,
    ) -> Vec<PlannedUnit> {
        let (mut planned, mut new_indices) = (Vec::new(), Vec::new());
        let units = std::mem::take(&mut self.units).into_iter();
        for ((mut unit, described), placed) in units.zip(description.units()).zip(plan.units()) {
            let numbers = unit.child_numbers().into_iter().zip(by_child(&unit.claims));
            let place = |(number, claims): (Option<usize>, Vec<&Claim>)| {
                let child = &described.children[number?];
                let is_fused = matches!(child.kind, ChildKind::Fused { .. });
                let lacks_kernel =
                    is_fused && claims.iter().any(|claim| self.lacks_kernel(claim, source));
                let apart = placed.of_child(child);
                let (stored, executes) = apart.map_or((placed.stored, placed.executes), |it| {
                    (it.stored, it.executes)
                });
                let is_in_pieces =
                    is_fused && executes != Place::Cpu && (lacks_kernel || stored != executes);
                (apart.is_some() || (is_in_pieces && lacks_kernel)).then(|| PlannedUnit {
                    name: child.name.clone(),
                    stored,
                    executes,
                    is_expert: child.kind != ChildKind::Dense,
                    is_in_pieces,
                })
            };
            let places: Vec<_> = numbers.map(place).collect();
            let host = self.units.len();
            new_indices.push(host);
            planned.push(PlannedUnit {
                name: placed.name.clone(),
                stored: placed.stored,
                executes: placed.executes,
                is_expert: false,
                is_in_pieces: false,
            });
            let children = unit.cut(host, |child| places[child].is_some());
            self.units.extend([unit].into_iter().chain(children));
            planned.extend(places.into_iter().flatten());
        }
        for index in self.owners.values_mut().chain(self.followers.values_mut()) {
            *index = new_indices.get(*index).copied().unwrap_or(0);
        }
        planned
    }

    /// Whether it is a `QTensor` of a type that candle's fused kernels do not take.
    fn lacks_kernel(&self, claim: &Claim, source: &Source) -> bool {
        let request = &self.requests[claim.request];
        let entry = source.weights.checkpoint.get(&request.name);
        (claim.hold, request.form) == (Hold::Direct, Form::Kept)
            && entry
                .and_then(ggml_dtype)
                .is_some_and(|dtype| !has_fused_kernel(dtype))
    }
}

impl SurveyedUnit {
    /// Takes out the children that `is_cut`, as units. `host` is this unit's index.
    fn cut(&mut self, host: usize, is_cut: impl Fn(usize) -> bool) -> Vec<Self> {
        let mut children = std::collections::BTreeMap::new();
        for (index, part) in self.part.cut(|index, _| is_cut(index)) {
            let child = Self {
                part,
                claims: Vec::new(),
                borrowed: Default::default(),
                buffers: Vec::new(),
                stays_with_previous: false,
                may_hide_weights: false,
                converting: 0,
                is_only_called: true,
                host: Some(host),
                fused: self.part.children[index].stacked,
            };
            children.insert(index, child);
        }
        for claim in std::mem::take(&mut self.claims) {
            let holder = claim.child.and_then(|child| children.get_mut(&child));
            holder.unwrap_or(self).claims.push(claim);
        }
        for buffer in std::mem::take(&mut self.buffers) {
            let holder = buffer.child.and_then(|child| children.get_mut(&child));
            holder.unwrap_or(self).buffers.push(buffer);
        }
        children.into_values().collect()
    }
}
