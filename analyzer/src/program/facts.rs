//! What each type holds.

use std::collections::HashSet;

use super::models::is_forward;
use super::{Program, Ty};
use crate::domain::Collection;
use crate::ids::{FnId, TypeId};
use crate::library::Layer;

/// Whether a value holds a tensor or a device, which decides whether a call of it moves anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Holding {
    #[default]
    Nothing,
    Perhaps,
    Surely,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Facts {
    pub holding: Holding,
    /// The type is known to hold tensors or a device. This is false for a type that only may hold them.
    pub tensors: bool,
    /// It is, or holds, a layer with weights.
    pub weights: bool,
    /// There is evidence for those weights. A closure or a type parameter in code with no tensors is not enough.
    pub is_model: bool,
    /// It holds tensors in a lock or a cell.
    pub cells: bool,
    /// It holds one of candle's caches.
    pub caches: bool,
    /// It is, or holds, a type declared `split`.
    pub split: bool,
    /// It has a field that is left where it is in a result.
    pub stays: bool,
    /// It holds a model that a loader has built, and so is a user of models and no part of one.
    pub loaded: bool,
}

impl Facts {
    pub fn holds_any(self) -> bool {
        self.holding != Holding::Nothing
    }

    fn and(self, other: Self) -> Self {
        Self {
            holding: self.holding.max(other.holding),
            tensors: self.tensors | other.tensors,
            weights: self.weights | other.weights,
            is_model: self.is_model | other.is_model,
            cells: self.cells | other.cells,
            caches: self.caches | other.caches,
            split: self.split | other.split,
            stays: self.stays | other.stays,
            loaded: self.loaded | other.loaded,
        }
    }

    fn or(self, other: Self) -> Self {
        let holding = if self.holding == other.holding {
            self.holding
        } else {
            Holding::Perhaps
        };
        Self {
            holding,
            ..self.and(other)
        }
    }

    fn perhaps(self) -> Self {
        self.or(Self::default())
    }
}

impl Program<'_> {
    pub fn facts(&self, ty: &Ty) -> Facts {
        let held = |holding, weights| Facts {
            holding,
            weights,
            tensors: true,
            ..Facts::default()
        };
        let unknown = Facts {
            holding: Holding::Perhaps,
            ..Facts::default()
        };
        let either = |types: &[TypeId]| {
            types
                .iter()
                .map(|id| self.types[*id].facts)
                .reduce(Facts::or)
        };
        match ty {
            Ty::Plain
            | Ty::Inert
            | Ty::Function(_)
            | Ty::Layer(Layer::Weightless | Layer::Dropout) => Facts::default(),
            Ty::Tensor | Ty::Device | Ty::Layer(Layer::State | Layer::Opaque) => {
                held(Holding::Surely, false)
            }
            Ty::Layer(Layer::Weighted | Layer::Hidden) => Facts {
                is_model: true,
                ..held(Holding::Surely, true)
            },
            Ty::Layer(Layer::Closures) => held(Holding::Perhaps, true),
            Ty::Layer(Layer::Cache) => Facts {
                caches: true,
                ..held(Holding::Perhaps, false)
            },
            Ty::Unknown | Ty::Foreign | Ty::Builder => unknown,
            Ty::Bounded(bounds) if let Some(given) = &bounds.gives => self.facts(given).perhaps(),
            Ty::Maybe(inner) => self.facts(inner).perhaps(),
            Ty::Parameter(_, bounds) => self.facts(bounds),
            Ty::Many(kind, inner) => {
                let mut facts = self.facts(inner);
                facts.cells |= *kind == Collection::Cell && facts.holds_any();

                // A list of layers is assumed not to be empty.
                if facts.weights {
                    facts
                } else {
                    facts.perhaps()
                }
            }
            Ty::Tuple(members) => members.iter().fold(Facts::default(), |facts, member| {
                facts.and(self.facts(member))
            }),
            Ty::Named(id, arguments) => {
                let info = &self.types[*id];
                arguments.iter().enumerate().fold(info.facts, |facts, (at, argument)| {
                    let is_field = info.def.variants.is_empty() && info.fields.iter().any(|field|
                        matches!(field, Ty::Parameter(position, _) if *position == at));
                    let argument = self.facts(argument);
                    facts.and(if is_field { argument } else { argument.perhaps() })
                })
            }
            Ty::Twins(types) => either(types).unwrap_or(unknown),
            Ty::Bounded(bounds) => match either(&self.implementors(ty)) {
                Some(facts) if bounds.traits.iter().any(|id| !self.traits[*id].is_open) => facts,
                facts => Facts {
                    weights: true,
                    ..facts.unwrap_or_default().or(unknown)
                },
            },
        }
    }

    /// Whether every value of the type shows a device, even if its lists are empty.
    pub fn is_never_empty(&self, ty: &Ty, depth: usize) -> bool {
        let all = |ids: Vec<TypeId>, arguments: &[Ty]| {
            let shows = |id: TypeId, variant| {
                let mut fields = self.types[id].typed();
                fields.any(|(field, ty)| {
                    field.variant == variant
                        && !field.skip
                        && self.is_never_empty(&ty.with(arguments), depth + 1)
                })
            };
            ids.into_iter().all(|id| {
                (0..self.types[id].def.variants.len().max(1)).all(|variant| shows(id, variant))
            })
        };
        depth < 8
            && self.facts(ty).holding == Holding::Surely
            && match ty {
                Ty::Many(..) => false,
                Ty::Tuple(members) => members
                    .iter()
                    .any(|member| self.is_never_empty(member, depth + 1)),
                other => all(self.implementors(other), other.parts()),
            }
    }

    /// Whether a type is declared `split`.
    pub fn is_split(&self, id: TypeId) -> bool {
        self.types[id].def.is_split()
    }

    /// The types of the program that a value of this type may be.
    pub fn implementors(&self, ty: &Ty) -> Vec<TypeId> {
        match ty {
            Ty::Bounded(bounds) => bounds
                .traits
                .iter()
                .flat_map(|id| &self.traits[*id].implementors)
                .copied()
                .collect(),
            other => other.candidates(),
        }
    }

    /// Each type of the program that `ty` names, and whether it is in a list.
    pub fn held_in(&self, ty: &Ty) -> Vec<(TypeId, bool)> {
        let is_list = matches!(ty, Ty::Many(Collection::List | Collection::Map, _));
        let own = self.implementors(ty).into_iter().map(|id| (id, false));
        let parts = ty.parts().iter().flat_map(|part| self.held_in(part));
        (own.chain(parts.map(|(id, is_listed)| (id, is_listed || is_list)))).collect()
    }

    /// The types of the program that `ty` names.
    pub fn named_in(&self, ty: &Ty) -> Vec<TypeId> {
        self.held_in(ty).into_iter().map(|(id, _)| id).collect()
    }

    /// The types in a type's fields, and whether each is in a list.
    pub fn children(&self, id: TypeId) -> Vec<(TypeId, bool)> {
        let placed = self.types[id].typed().filter(|(field, _)| !field.skip);
        placed.flat_map(|(_, ty)| self.held_in(ty)).collect()
    }

    /// These types, and all that they hold.
    pub fn inside(&self, types: impl IntoIterator<Item = TypeId>) -> HashSet<TypeId> {
        super::reachable(self, types.into_iter().collect(), |_, _| true)
    }

    /// These types and all that they hold, in opaque fields too.
    pub fn under(&self, types: impl IntoIterator<Item = TypeId>) -> HashSet<TypeId> {
        let mut all = self.inside(types);
        let hidden = all.iter().flat_map(|id| &self.types[*id].hidden);
        all.extend(self.inside(hidden.copied()));
        all
    }

    /// Whether a field of one of these types, or of one inside them, has a part that passes `test`.
    pub fn has_inside(&self, types: Vec<TypeId>, test: impl Fn(&Ty) -> bool) -> bool {
        let mut fields = (self.inside(types).into_iter()).flat_map(|id| &self.types[id].fields);
        fields.any(|ty| ty.any(&test))
    }

    /// Every type, each after those that it holds, as far as cycles allow.
    pub fn children_first(&self) -> Vec<TypeId> {
        let mut seen = index_vec::index_vec![false; self.types.len()];
        let mut order = Vec::new();
        let mut pending: Vec<_> = self.types.indices().rev().map(|id| (id, false)).collect();
        while let Some((id, is_done)) = pending.pop() {
            if is_done {
                order.push(id);
            } else if !std::mem::replace(&mut seen[id], true) {
                pending.push((id, true));
                pending.extend(self.children(id).iter().map(|(child, _)| (*child, false)));
            }
        }
        order
    }

    pub(super) fn gather_facts(&mut self) {
        let order = self.children_first();
        // Facts only grow, so recursive types settle.
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for &id in &order {
                self.types[id].is_builder |= self.wraps_builder(id);
                let facts = self.types[id].facts.and(self.own_facts(id));
                changed |= std::mem::replace(&mut self.types[id].facts, facts) != facts;
            }
        }
    }

    fn own_facts(&self, id: TypeId) -> Facts {
        let info = &self.types[id];
        let variant = |variant: usize| {
            let fields = info.typed().filter(|(field, _)| field.variant == variant);
            // The runtime does not see a skipped field, so that cannot make it move anything.
            fields.fold(Facts::default(), |facts, (field, ty)| {
                let own = self.facts(ty);
                facts.and(if field.skip { own.perhaps() } else { own })
            })
        };
        let mut facts = (0..info.def.variants.len().max(1))
            .map(variant)
            .reduce(Facts::or)
            .unwrap_or_default();
        facts.stays |= info.typed().any(|(field, _)| field.stay || field.follow);
        let is_raw = |ty: &Ty| {
            matches!(ty, Ty::Tensor | Ty::Layer(Layer::Opaque) | Ty::Builder) || ty.is_unknown()
        };
        facts.weights |= info.has_field(is_raw)
            && (info.functions.iter()).any(|function| self.loads_weights(*function, id));
        // An object of the program's own trait may as well be a sampler or a callback.
        let is_module = |ty: &Ty| match ty {
            Ty::Bounded(bounds) => bounds.is_module || bounds.is_shardable,
            other => *other == Ty::Layer(Layer::Closures),
        };
        let has_modules = info.is_annotated() || info.has_field(is_module);
        facts.is_model |= facts.weights
            && info.functions.iter().any(|function| {
                self.loads_weights(*function, id) || has_modules && self.handles_tensors(*function)
            });
        facts.loaded |= info.def.fields.iter().any(|it| it.ty.names("Loaded"));
        facts.split |= info.def.is_split();
        if info.is_builder {
            (facts.weights, facts.is_model) = (false, false);
        }
        facts
    }

    /// Whether the function shows that its type's tensors are weights, and not state or a table.
    fn loads_weights(&self, function: FnId, owner: TypeId) -> bool {
        is_forward(self.functions[function].def)
            || self.builds(function, owner) && self.takes_builder(function)
    }
}
