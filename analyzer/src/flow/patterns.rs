//! Binds the variables of a pattern.

use super::{Arg, Event, Flow, Val};
use crate::domain::{Access, Key};
use crate::ir::{self, Pattern};
use crate::program::{Def, Ty};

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
                let value = self.conform(value, &self.ty(&typed.1), typed.2);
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
                    let part = self.project(value, Access::Field(at));
                    self.bind(member, &part);
                }
            }
            Pattern::Slice(elements) => {
                let mut from_start = true;
                for (at, (element, is_rest)) in (0..).zip(elements) {
                    from_start &= !is_rest;
                    let step = if *is_rest {
                        Access::Slice
                    } else {
                        Access::Element(from_start.then_some(Key::Integer(at)))
                    };
                    let part = self.project(value, step);
                    self.bind(element, &part);
                }
            }
            Pattern::Struct(path, fields, span) => {
                if matches!(&path.segments[..], [.., owner, _] if matches!(&**owner, "Device" | "DeviceLocation"))
                {
                    self.tell(Event::TestsKind, *span);
                }
                // Unknown code, such as a `downcast`, has given a struct of the program.
                let value = &match value {
                    Val::Opaque(source) => match self.meanings(path)[..] {
                        [Def::Type(id)] => self.instance(&Ty::Named(id, [].into()), *source),
                        _ => value.clone(),
                    },
                    _ => value.clone(),
                };
                for (name, field) in fields {
                    let part = match (path.last(), path.segments.len()) {
                        ("Some" | "Ok", _)
                            if path.segments.len() == 1
                                || matches!(self.load(value), Val::Maybe(_)) =>
                        {
                            self.inside_of(value)
                        }
                        ("Err", _)
                            if path.segments.len() == 1
                                || matches!(self.load(value), Val::Maybe(_)) =>
                        {
                            self.error(*span)
                        }
                        // An entry of a map, through which anything may be stored.
                        _ if matches!(value, Val::Maybe(_))
                            && value.any(&|part| matches!(part, Val::Borrow(_))) =>
                        {
                            self.disturb(&[Arg::new(value.clone(), *span)], &[], *span);
                            self.unknown_part(value, false)
                        }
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

    /// A type that is written in the running function.
    pub(super) fn ty(&self, written: &'p ir::Type) -> Ty {
        self.program
            .ty(written, &self.program.context(self.frame.function))
    }
}
