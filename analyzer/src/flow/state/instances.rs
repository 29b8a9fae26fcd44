//! Makes values from types.

use std::rc::Rc;

use super::State;
use crate::domain::{Collection, HOST, Kind, Layers};
use crate::flow::{Division, Val};
use crate::ids::Src;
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

impl State<'_, '_> {
    /// A value of type `ty`, whose tensors are described by `parent` and are apart unless it is uniform.
    pub fn instance(&mut self, ty: &Ty, parent: Src) -> Val {
        self.instance_within(ty, parent, Within::default())
    }

    fn instance_within(&mut self, ty: &Ty, parent: Src, mut within: Within) -> Val {
        match ty {
            Ty::Plain | Ty::Inert => Val::Plain,
            Ty::Function(_) => Val::Object(ty.clone(), HOST),
            Ty::Parameter(_, bounds) => self.instance_within(bounds, parent, within),
            Ty::Maybe(inner) => Val::maybe(self.instance_within(inner, parent, within)),
            Ty::Tuple(members) => {
                within.state = true;
                let member = |member| self.instance_within(member, parent, within);
                Val::Tuple(members.iter().map(member).collect())
            }
            Ty::Many(kind, element) => {
                within.collection = true;
                within.list |= *kind == Collection::List;
                within.state |= *kind != Collection::List;
                let element = self.instance_within(element, parent, within);
                Val::Many(*kind, Rc::new(element))
            }
            Ty::Tensor => Val::Tensor(self.part(ty, parent, within)),
            Ty::Device => Val::Device(self.part(ty, parent, within)),
            _ if ty.is_unknown() && !matches!(self[parent].kind, Kind::Field | Kind::Child) => {
                Val::Opaque(self.part(ty, parent, within))
            }
            _ => Val::Object(ty.clone(), self.part(ty, parent, within)),
        }
    }

    fn part(&mut self, ty: &Ty, parent: Src, within: Within) -> Src {
        let (mut source, types) = (self[parent].clone(), &self.program.types);
        let is_weight = (source.field).is_none_or(|(owner, _)| types[owner].facts.weights);
        source.kind = match (source.kind, ty) {
            (Kind::Field | Kind::Child, Ty::Device) => Kind::StoredDevice,
            (Kind::Field | Kind::Child, Ty::Tensor) if within.state => Kind::Stored,
            (Kind::Field, Ty::Tensor) => Kind::Parameter,
            (Kind::Child, Ty::Tensor) if is_weight => Kind::Weight,
            (Kind::Child, Ty::Tensor) => Kind::Stored,
            (Kind::Field, Ty::Builder) => Kind::StoredDevice,
            (Kind::Field, _) => Kind::Child,
            (Kind::Argument | Kind::Unknown, Ty::Named(id, _)) if types[*id].def.is_split() => {
                Kind::Child
            }
            (kind, _) => kind,
        };
        source.is_guess |=
            !ty.is_weighted_layer() && !matches!(ty, Ty::Tensor | Ty::Device | Ty::Named(..));
        source.many = within.collection;
        source.listed |= within.collection;
        if within.list && source.kind == Kind::State && source.layers == Layers::This {
            source.layers = Layers::All(parent);
        }
        if source.uniform {
            return self.alias(source, parent);
        }
        if within.collection {
            source.label = format!("{}[_]", source.label).into();
        }
        let part = self.add(source);
        self[part].newest = self[parent].newest;
        part
    }

    /// Whether every tensor of an object is on the device of its source.
    pub fn is_uniform(&self, ty: &Ty, source: Src) -> bool {
        self[source].uniform
            || matches!(
                ty,
                Ty::Layer(Layer::Weighted | Layer::Hidden | Layer::Opaque)
            )
            || matches!(ty, Ty::Bounded(bounds) if bounds.gives == Some(Ty::Tensor))
            || self[source].kind == Kind::Child
                && self.task.placement(ty) == Division::Whole
                && self.program.facts(ty).weights
    }
}
