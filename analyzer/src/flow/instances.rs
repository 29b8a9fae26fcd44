//! Makes values from types, and takes parts of them.

use std::rc::Rc;

use super::source::{Key, Kind, Source, Src};
use super::value::Val;
use super::{Flow, Placement};
use crate::foreign::Layer;
use crate::program::{Collection, Ty};

/// Where a type stands in the one around it.
#[derive(Clone, Copy, Default)]
struct Within {
    collection: bool,
    /// In a tuple, a map or a cell, where a tensor is state and no parameter.
    state: bool,
}

impl Flow<'_, '_> {
    /// A value of type `ty`, whose tensors are described by `parent` and are apart unless it is uniform.
    pub(super) fn instance(&mut self, ty: &Ty, parent: Src) -> Val {
        self.instance_within(ty, parent, Within::default())
    }

    fn instance_within(&mut self, ty: &Ty, parent: Src, within: Within) -> Val {
        match ty {
            Ty::Plain | Ty::Inert => Val::Plain,
            Ty::Unknown | Ty::Bounded(_) | Ty::Twins(_) | Ty::Layer(Layer::Closures)
                if self.proving() =>
            {
                Val::Lost
            }
            Ty::Parameter(_, bounds) => self.instance_within(bounds, parent, within),
            Ty::Maybe(inner) => Val::maybe(self.instance_within(inner, parent, within)),
            Ty::Tuple(members) => Val::Tuple(
                members
                    .iter()
                    .map(|member| {
                        self.instance_within(
                            member,
                            parent,
                            Within {
                                state: true,
                                ..within
                            },
                        )
                    })
                    .collect(),
            ),
            Ty::Many(kind, element) => {
                let within = Within {
                    collection: true,
                    state: within.state || *kind != Collection::List,
                };
                Val::Many(
                    *kind,
                    Rc::new(self.instance_within(element, parent, within)),
                )
            }
            Ty::Tensor => Val::Tensor(self.part(ty, parent, within)),
            Ty::Device => Val::Device(self.part(ty, parent, within)),
            Ty::Unknown if !matches!(self.kind(parent), Kind::Own | Kind::Child) => {
                Val::Opaque(self.part(ty, parent, within))
            }
            _ => Val::Object(ty.clone(), self.part(ty, parent, within)),
        }
    }

    fn part(&mut self, ty: &Ty, parent: Src, within: Within) -> Src {
        let mut source = Source {
            many: within.collection,
            ..self.sources[parent].clone()
        };
        source.kind = match (source.kind, ty) {
            (Kind::Own | Kind::Child, Ty::Device) => Kind::StoredDevice,
            (Kind::Own | Kind::Child, Ty::Tensor) if within.state => Kind::Stored,
            (Kind::Own, Ty::Tensor) => Kind::Parameter,
            (Kind::Child, Ty::Tensor)
                if source
                    .field
                    .is_none_or(|(owner, _)| self.program.types[owner].facts.weights) =>
            {
                Kind::Weight
            }
            (Kind::Child, Ty::Tensor) => Kind::Stored,
            (Kind::Own, _) => Kind::Child,
            (Kind::Argument | Kind::Unknown, Ty::Named(id, _))
                if self.program.types[*id].def.is_split() =>
            {
                Kind::Child
            }
            (kind, _) => kind,
        };
        if source.uniform {
            return self.alias(source, parent);
        }
        if within.collection {
            source.label = format!("{}[_]", source.label).into();
        }
        let born = self.sources[parent].born;
        let part = self.add(source);
        self.sources[part].born = born;
        part
    }

    pub(super) fn placement(&self, ty: &Ty) -> Placement {
        let placements = self
            .program
            .implementors(ty)
            .into_iter()
            .map(|id| self.task.placements[id]);
        let agreed =
            placements.reduce(|one, other| if one == other { one } else { Placement::Open });
        agreed.unwrap_or(if matches!(ty, Ty::Layer(_)) {
            Placement::Whole
        } else {
            Placement::Open
        })
    }

    /// Whether every tensor of an object is on the device of its source.
    pub(super) fn is_uniform(&self, ty: &Ty, source: Src) -> bool {
        self.sources[source].uniform
            || matches!(ty, Ty::Layer(Layer::Weighted | Layer::Hidden))
            || self.kind(source) == Kind::Child
                && self.placement(ty) == Placement::Whole
                && self.program.facts(ty).weights
    }

    /// A part of an object that is the same each time `key` asks for it.
    pub(super) fn remembered(
        &mut self,
        (owner, source): (&Ty, Src),
        key: Key,
        ty: &Ty,
        describe: impl FnOnce(&mut Source),
    ) -> Val {
        if matches!(ty, Ty::Plain | Ty::Inert) {
            return Val::Plain;
        }
        if let Some(known) = self.parts.get(&(source, key)) {
            return known.clone();
        }
        let mut parent = Source {
            uniform: self.is_uniform(owner, source),
            ..self.sources[source].clone()
        };
        describe(&mut parent);
        let parent = self.alias(parent, source);
        let mut value = self.instance(ty, parent);
        if self.is_many(source) {
            value = self.renew(&value, |_| true, |source, _| source.many = true);
        }
        self.parts.insert((source, key), value.clone());
        value
    }

    pub(super) fn field_of(&mut self, ty: &Ty, source: Src, at: usize) -> Val {
        let Ty::Named(id, arguments) = ty else {
            return self.member_of(ty, source, at);
        };
        if let Some(position) = self.stored_position((*id, at), source) {
            return position;
        }
        let info = &self.program.types[*id];
        let (Some(field), Some(field_type)) = (info.def.fields.get(at), info.fields.get(at)) else {
            return self.member_of(ty, source, at);
        };
        self.remembered(
            (ty, source),
            Key::Field(*id, at),
            &field_type.with(arguments),
            |part| {
                if info.def.variants.is_empty() {
                    part.label = format!("{}.{}", part.label, field.name).into();
                }
                part.field = Some((*id, at));
                part.skipped |= field.skip;
                part.follows |= field.follow;
            },
        )
    }

    /// A part of a value whose fields are not known.
    pub(super) fn member_of(&mut self, ty: &Ty, source: Src, hash: usize) -> Val {
        if !self.program.facts(ty).holds_any() {
            return Val::Plain;
        }
        self.remembered((ty, source), Key::Member(hash), &Ty::Unknown, |_| {})
    }

    /// An object as a record, so that its fields can differ.
    pub(super) fn expand(&mut self, value: &Val) -> Option<Val> {
        let Val::Object(ty @ Ty::Named(id, _), source) = value else {
            return None;
        };
        let fields =
            (0..self.program.types[*id].fields.len()).map(|at| self.field_of(ty, *source, at));
        Some(Val::Record(*id, fields.collect()))
    }

    /// A value of the type that holds no tensor.
    pub(super) fn hollow(&mut self, ty: &Ty, depth: usize) -> Val {
        match ty {
            _ if !self.program.facts(ty).holds_any() => {
                let source = self.add(self.sources[super::source::HOST].clone());
                self.instance(ty, source)
            }
            Ty::Maybe(_) => Val::maybe(Val::Never),
            Ty::Many(kind, _) => Val::Many(*kind, Rc::new(Val::Never)),
            Ty::Tuple(members) => Val::Tuple(
                members
                    .iter()
                    .map(|member| self.hollow(member, depth))
                    .collect(),
            ),
            Ty::Named(id, arguments) if depth < 3 => Val::Record(
                *id,
                self.program.types[*id]
                    .fields
                    .iter()
                    .map(|field| self.hollow(&field.with(arguments), depth + 1))
                    .collect(),
            ),
            Ty::Tensor | Ty::Device | Ty::Layer(Layer::Weighted | Layer::Hidden) => Val::Never,
            _ => Val::Plain,
        }
    }

    /// A number that is equal to no other.
    pub(super) fn scalar(&mut self) -> Src {
        self.add(Source {
            kind: Kind::Scalar,
            ..self.sources[super::source::HOST].clone()
        })
    }

    /// What an index names, or a key of its own if it cannot be recognised again.
    pub(super) fn key(&mut self, index: &Val) -> Key {
        match index {
            Val::Integer(number) => Key::Integer(*number),
            Val::Scalar(identity) => Key::Scalar(*identity),
            _ => Key::Scalar(self.scalar()),
        }
    }

    /// The element at `key`, of a collection whose elements are described by `element`.
    pub(super) fn pick(&mut self, element: &Val, key: Key) -> Val {
        let (number, born) = match key {
            Key::Scalar(identity) => (Val::Scalar(identity), identity),
            Key::Integer(number) => (Val::Integer(number), 0),
            _ => (Val::Plain, 0),
        };
        element.map(false, &mut |leaf, listed| match (leaf, leaf.source()) {
            (Val::Counter, _) if !listed => number.clone(),
            (Val::Borrow(places), _) if !listed => {
                Val::Borrow(places.iter().map(|place| place.at(key)).collect())
            }
            (_, Some(old)) if self.is_many(old) => {
                // An inner collection stays one, under a name of its own.
                let name = if listed { old } else { self.device(old) };
                let known = self
                    .parts
                    .get(&(name, key))
                    .and_then(Val::source)
                    .filter(|known| self.is_many(*known) == listed);
                let new = known.unwrap_or_else(|| {
                    let mut source = Source {
                        many: listed,
                        ..self.sources[old].clone()
                    };
                    source.position = (!source.shifted).then_some(key);
                    if source.kind == Kind::State && self.is_own_position(key) {
                        source.kind = Kind::Argument;
                    }
                    let born = born.max(source.born);
                    let new = self.add(source);
                    self.sources[new].born = born;
                    self.parts.insert((name, key), Val::Tensor(new));
                    new
                });
                leaf.from(if self.kind(old) == Kind::State {
                    new
                } else {
                    self.rebase(old, new)
                })
            }
            _ => leaf.clone(),
        })
    }

    /// Any one element.
    pub(super) fn pick_any(&mut self, element: &Val) -> Val {
        let key = self.key(&Val::Plain);
        self.pick(element, key)
    }
}
