//! Binds the variables of a pattern.

use super::{Event, Flow, Val};
use crate::domain::{Access, Key, Language};
use crate::ir::{self, Pattern, Span};
use crate::program::{Def, Ty};

impl<'p> Flow<'_, 'p> {
    pub(super) fn bind(&mut self, pattern: &'p Pattern, value: &Val) {
        match pattern {
            Pattern::Ignore | Pattern::Rest => {}
            Pattern::Bind {
                local, shadowed, ..
            } => {
                let mut bound = match value {
                    Val::Plain => Val::Scalar(self.state.scalar()),
                    _ => value.clone(),
                };
                if let Some(shadowed) = shadowed {
                    let shadowed = self.state.slots[self.stack.slot(*shadowed)].clone();
                    bound = self.state.either(&shadowed, &bound);
                }
                self.state.slots[self.stack.slot(*local)] = bound;
                (pattern.parts().into_iter()).for_each(|inner| self.bind(inner, value));
            }
            Pattern::Typed(typed) => {
                let value = self.conform(value, &self.ty(&typed.1), typed.2);
                self.bind(&typed.0, &value);
            }
            Pattern::Tuple(members) => {
                // How many members a `..` stands for, beyond one.
                let (mut skipped, length) = (0, self.state.load(value).parts().len());
                for (at, member) in members.iter().enumerate() {
                    let part = Access::Field(at.saturating_add_signed(skipped));
                    let part = self.state.project(value, part);
                    self.bind(member, &part);
                    if matches!(member, Pattern::Rest) && length > 0 {
                        skipped = length as isize - members.len() as isize;
                    }
                }
            }
            Pattern::Slice(elements) => {
                let mut from_start = true;
                for (at, (element, is_rest)) in (0..).zip(elements) {
                    from_start &= !is_rest;
                    let one = Access::Element(from_start.then_some(Key::Integer(at)));
                    let part =
                        (self.state).project(value, if *is_rest { Access::Slice } else { one });
                    self.bind(element, &part);
                }
            }
            Pattern::Struct(path, fields, span) => {
                if path.is_device_kind() {
                    self.tell(Event::TestsKind, *span);
                }
                let value = match value {
                    // Unknown code, such as a `downcast`, has given a struct of the program.
                    Val::Opaque(source) if let [Def::Type(id)] = self.meanings(path)[..] => {
                        self.state.instance(&Ty::Named(id, [].into()), *source)
                    }
                    _ => value.clone(),
                };
                for (name, field) in fields {
                    let part = self.matched_field(&value, path, name, *span);
                    self.bind(field, &part);
                }
            }
            Pattern::Or(cases) => drop(self.choose(cases.iter(), |flow, case| {
                flow.bind(case, value);
                Val::Plain
            })),
        }
    }

    fn matched_field(&mut self, value: &Val, path: &ir::Path, name: &str, span: Span) -> Val {
        let is_std = path.segments.len() == 1 || matches!(self.state.load(value), Val::Maybe(_));
        match path.last() {
            "Some" | "Ok" if is_std => self.state.inside_of(value),
            "Err" if is_std => self.opaque("a failure", span),
            // An entry of a map, through which anything may be stored.
            _ if matches!(value, Val::Maybe(_)) && value.has_borrow() => {
                self.disturb(&[value.at(span)], &[], span);
                self.state.unknown_part(value, false)
            }
            variant => self.field(value, Some(variant), name),
        }
    }
}
