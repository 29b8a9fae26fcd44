//! Makes values from types, and takes parts of them.

use std::rc::Rc;

use super::{Division, Flow, Val, Viewpoint};
use crate::domain::{Collection, HOST, Key, Kind, Layers, Source};
use crate::ids::{Src, TypeId};
use crate::library::Layer;
use crate::program::Ty;

/// Where a type stands in the one around it.
#[derive(Clone, Copy, Default)]
struct Within {
    collection: bool,
    list: bool,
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
            Ty::Function(_) => Val::Object(ty.clone(), HOST),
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
                    list: within.list || *kind == Collection::List,
                    state: within.state || *kind != Collection::List,
                };
                Val::Many(
                    *kind,
                    Rc::new(self.instance_within(element, parent, within)),
                )
            }
            Ty::Tensor => Val::Tensor(self.part(ty, parent, within)),
            Ty::Device => Val::Device(self.part(ty, parent, within)),
            Ty::Unknown | Ty::Foreign
                if !matches!(self.kind(parent), Kind::Field | Kind::Child) =>
            {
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
            (Kind::Field | Kind::Child, Ty::Device) => Kind::StoredDevice,
            (Kind::Field | Kind::Child, Ty::Tensor) if within.state => Kind::Stored,
            (Kind::Field, Ty::Tensor) => Kind::Parameter,
            (Kind::Child, Ty::Tensor)
                if source
                    .field
                    .is_none_or(|(owner, _)| self.program.types[owner].facts.weights) =>
            {
                Kind::Weight
            }
            (Kind::Child, Ty::Tensor) => Kind::Stored,
            (Kind::Field, Ty::Builder) => Kind::StoredDevice,
            (Kind::Field, _) => Kind::Child,
            (Kind::Argument | Kind::Unknown, Ty::Named(id, _))
                if self.program.types[*id].def.is_split() =>
            {
                Kind::Child
            }
            (kind, _) => kind,
        };
        source.is_guess |= !matches!(
            ty,
            Ty::Tensor | Ty::Device | Ty::Named(..) | Ty::Layer(Layer::Weighted | Layer::Hidden)
        );
        source.listed |= within.collection;
        if within.list && source.kind == Kind::State && source.layers == Layers::This {
            source.layers = Layers::All(parent);
        }
        if source.uniform {
            return self.sources.alias(source, parent);
        }
        if within.collection {
            source.label = format!("{}[_]", source.label).into();
        }
        let newest = self.sources[parent].newest;
        let part = self.sources.add(source);
        self.sources[part].newest = newest;
        part
    }

    pub(super) fn placement(&self, ty: &Ty) -> Division {
        let placements = self
            .program
            .implementors(ty)
            .into_iter()
            .map(|id| self.task.placements[id]);
        let agreed =
            placements.reduce(|one, other| if one == other { one } else { Division::Open });
        agreed.unwrap_or(if matches!(ty, Ty::Layer(_)) {
            Division::Whole
        } else {
            Division::Open
        })
    }

    /// Whether every tensor of an object is on the device of its source.
    pub(super) fn is_uniform(&self, ty: &Ty, source: Src) -> bool {
        self.sources[source].uniform
            || matches!(
                ty,
                Ty::Layer(Layer::Weighted | Layer::Hidden | Layer::Opaque)
            )
            || matches!(ty, Ty::Bounded(bounds) if bounds.gives == Some(Ty::Tensor))
            || self.kind(source) == Kind::Child
                && self.placement(ty) == Division::Whole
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
            familiar: self.sources[source].familiar
                || matches!(owner, Ty::Layer(layer) if layer.is_known()),
            ..self.sources[source].clone()
        };
        describe(&mut parent);
        let parent = self.sources.alias(parent, source);
        if let Key::Scalar(number) = key {
            self.sources[parent].newest = self.sources[parent].newest.max(number);
        }
        if matches!(key, Key::Field(id, at) if self.program.types[id].def.fields[at].skip) {
            self.sources[parent].unplaced.get_or_insert(parent);
        }
        let mut value = self.instance(ty, parent);
        if self.sources.is_many(source) {
            value = self
                .sources
                .renew(&value, |_| true, |source| source.many = true);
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
                part.unrouted |= field.skip;
                part.follows |= field.follow;
            },
        )
    }

    /// A part of a value whose fields are not known.
    pub(super) fn member_of(&mut self, ty: &Ty, source: Src, hash: usize) -> Val {
        if !self.program.facts(ty).holds_any() {
            return Val::Plain;
        }
        self.remembered((ty, source), Key::Member(hash), &Ty::Unknown, |part| {
            // A call finds an opaque child by its address, which its parts do not have.
            part.unrouted |= *ty == Ty::Layer(Layer::Opaque);
        })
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

    /// The callee's position, if this field of it or of one of its children holds that.
    fn stored_position(&self, field: (TypeId, usize), owner: Src) -> Option<Val> {
        let Viewpoint::Callee(callee) = self.task.viewpoint else {
            return None;
        };
        let position = self
            .position
            .filter(|_| self.kind(owner) == Kind::Child && callee.fields.contains(&field));
        position.map(Val::Scalar)
    }

    fn is_own_position(&self, key: Key) -> bool {
        match (key, self.task.viewpoint) {
            (Key::Integer(number), Viewpoint::Callee(callee)) => callee.literal == Some(number),
            _ => self.position.map(Key::Scalar) == Some(key),
        }
    }

    /// A number that is equal to no other.
    pub(super) fn scalar(&mut self) -> Src {
        self.sources
            .apart(HOST, |number| number.kind = Kind::Scalar)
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
        self.pick_from(true, element, key)
    }

    /// Like `pick`. `by_position` says that `key` is a position in a list, and so tells which layer's state is read.
    pub(super) fn pick_from(&mut self, by_position: bool, element: &Val, key: Key) -> Val {
        let (number, newest) = match key {
            Key::Scalar(identity) => (Val::Scalar(identity), identity),
            Key::Integer(number) => (Val::Integer(number), HOST),
            _ => (Val::Plain, HOST),
        };
        element.map(false, &mut |leaf, listed| match (leaf, leaf.source()) {
            (Val::Counter, _) if !listed => number.clone(),
            (Val::Borrow(places), _) if !listed => {
                Val::Borrow(places.iter().map(|place| place.at(key)).collect())
            }
            (_, Some(old)) if self.sources.is_many(old) => {
                // An inner collection stays one, under a name of its own.
                let name = if listed {
                    old
                } else {
                    self.sources.device(old)
                };
                let known = self
                    .parts
                    .get(&(name, key))
                    .and_then(Val::source)
                    .filter(|known| self.sources.is_many(*known) == listed);
                let new = known.unwrap_or_else(|| {
                    let mut source = Source {
                        many: listed,
                        ..self.sources[old].clone()
                    };
                    source.position = (!source.shifted).then_some(key);
                    match source.layers {
                        Layers::All(_) if !by_position => {}
                        Layers::All(_) if self.is_own_position(key) => {
                            (source.kind, source.layers) = (Kind::Argument, Layers::This)
                        }
                        Layers::All(list) => source.layers = Layers::Other(list),
                        _ => {}
                    }
                    let newest = newest.max(source.newest);
                    let new = self.sources.add(source);
                    self.sources[new].newest = newest;
                    self.parts.insert((name, key), Val::Tensor(new));
                    new
                });
                leaf.from(if self.kind(old) == Kind::State {
                    new
                } else {
                    self.sources.rebase(old, new)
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
