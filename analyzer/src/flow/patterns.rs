//! Binds the variables of a pattern.

use super::Flow;
use super::places::Step;
use super::source::{Key, Kind, Source};
use super::value::Val;
use crate::foreign::Layer;
use crate::ir::Pattern;
use crate::program::{Collection, Ty};

impl<'p> Flow<'_, 'p> {
    pub(super) fn bind(&mut self, pattern: &'p Pattern, value: &Val) {
        match pattern {
            Pattern::Ignore | Pattern::Rest => {}
            Pattern::Bind {
                local,
                shadowed,
                inner,
                ..
            } => {
                let mut bound = if *value == Val::Plain {
                    Val::Scalar(self.scalar())
                } else {
                    value.clone()
                };
                if let Some(shadowed) = shadowed {
                    bound = self.either(&self.slots[self.slot(*shadowed)].clone(), &bound);
                }
                let slot = self.slot(*local);
                self.slots[slot] = bound;
                inner.iter().for_each(|inner| self.bind(inner, value));
            }
            Pattern::Typed(typed) => {
                let ty = self
                    .program
                    .ty(&typed.1, &self.program.context(self.frame.function));
                let value = self.conform(value, &ty);
                self.bind(&typed.0, &value);
            }
            Pattern::Tuple(members) => {
                let rest = members
                    .iter()
                    .position(|member| matches!(member, Pattern::Rest))
                    .unwrap_or(usize::MAX);
                let length = self.load(value).parts().len();
                for (at, member) in members.iter().enumerate() {
                    let at = if at > rest {
                        (length + at).checked_sub(members.len()).unwrap_or(at)
                    } else {
                        at
                    };
                    let part = self.project(value, Step::Field(at));
                    self.bind(member, &part);
                }
            }
            Pattern::Slice(elements) => {
                let mut from_start = true;
                for (at, (element, is_rest)) in (0..).zip(elements) {
                    from_start &= !is_rest;
                    let step = if *is_rest {
                        Step::Slice
                    } else {
                        Step::Element(from_start.then_some(Key::Integer(at)))
                    };
                    let part = self.project(value, step);
                    self.bind(element, &part);
                }
            }
            Pattern::Struct(path, fields, span) => {
                if matches!(&path.segments[..], [.., owner, _] if matches!(&**owner, "Device" | "DeviceLocation"))
                {
                    self.note_kind_test(*span);
                }
                for (name, field) in fields {
                    let part = match (path.last(), path.segments.len()) {
                        ("Some" | "Ok", 1) => self.inside_of(value),
                        ("Err", 1) => Val::Plain,
                        (variant, _) => {
                            let step = self.step_to(value, Some(variant), name);
                            self.project(value, step)
                        }
                    };
                    self.bind(field, &part);
                }
            }
            Pattern::Or(cases) => drop(self.choose(cases.iter(), |flow, case| {
                flow.bind(case, value);
                Val::Plain
            })),
        }
    }

    /// A child that is coerced to a trait object is no longer seen to be `Shardable`, so calls of it move nothing.
    pub(super) fn erase(&mut self, value: &Val, ty: &Ty) -> Val {
        if !ty.any(&Ty::is_erased) {
            return value.clone();
        }
        let is_kept = |own: &Ty| ty.any(&|declared| declared == own);
        let held = value.map(false, &mut |leaf, _| match self.load(leaf) {
            held if held.any(&|part| matches!(part, Val::Object(own, source) if self.kind(*source) == Kind::Child && !is_kept(own))) => held,
            _ => leaf.clone(),
        });
        held.map(false, &mut |leaf, listed| match leaf {
            Val::Object(own, source) if self.kind(*source) == Kind::Child && !is_kept(own) => {
                leaf.from(self.unrouted(*source))
            }
            // So is whatever is put in an empty list of them.
            Val::Never
                if listed && self.building.is_none() && ty.parts().iter().all(Ty::is_erased) =>
            {
                let element = Source {
                    skipped: true,
                    many: true,
                    ..Source::new(
                        Kind::Child,
                        "a trait object".into(),
                        self.locate(self.program.functions[self.frame.function].def.name_span),
                    )
                };
                Val::Object(Ty::Layer(Layer::Closures), self.add(element))
            }
            _ => leaf.clone(),
        })
    }

    /// Sharpens a value by the type that it is declared to have.
    pub(super) fn conform(&mut self, value: &Val, ty: &Ty) -> Val {
        match (value, ty) {
            (Val::Opaque(_) | Val::Lost, Ty::Plain | Ty::Inert) => Val::Plain,
            (Val::Opaque(source), Ty::Tensor) if !self.is_many(*source) => Val::Tensor(*source),
            (Val::Opaque(source), Ty::Named(..) | Ty::Many(..) | Ty::Tuple(_)) => {
                self.instance(ty, *source)
            }
            (Val::Opaque(_) | Val::Many(Collection::List, _), Ty::Maybe(inner)) => {
                let inside = self.inside_of(value);
                Val::maybe(self.conform(&inside, inner))
            }
            (Val::Maybe(inside), Ty::Maybe(inner)) => Val::maybe(self.conform(inside, inner)),
            (Val::Many(Collection::List, entry), Ty::Many(Collection::Map, _)) => {
                Val::Many(Collection::Map, self.project(entry, Step::Field(1)).into())
            }
            _ => self.erase(value, ty),
        }
    }
}
