//! Patterns and struct literals, which name a field without selecting it.

use super::{Held, Walk};
use crate::apart::{Cause, FieldId};
use crate::ir::{Closure, Expr, ExprKind, Path, Pattern, Span};
use crate::program::Def;

/// How large a variable's shape may be. Each `let` could otherwise double it.
const MAX_SIZE: usize = 64;

impl<'p> Walk<'_, 'p> {
    /// `span` is that of the value.
    pub(super) fn bind(&mut self, pattern: &'p Pattern, held: &Held, span: Span) {
        let is_rest = |member: &Pattern| matches!(member, Pattern::Rest);
        match (pattern, held) {
            _ if held.size() > MAX_SIZE => drop(self.note(held, span, Cause::Escapes, false)),
            (
                Pattern::Bind {
                    local, shadowed, ..
                },
                _,
            ) => {
                let mut bound = held.clone();
                // The cases of `a | b` share their variables.
                for earlier in shadowed.iter().chain([local]) {
                    let earlier = self.locals.get(earlier).cloned().unwrap_or_default();
                    bound = self.merge(earlier, bound, span);
                }
                if !matches!(bound, Held::Nothing) {
                    self.locals.insert(*local, bound);
                }
                (pattern.parts().into_iter()).for_each(|inner| self.bind(inner, held, span));
            }
            (Pattern::Struct(path, fields, span), _) => {
                for (name, inner) in fields {
                    let part = match held {
                        _ if matches!(inner, Pattern::Ignore | Pattern::Rest) => continue,
                        Held::Each(_) if path.last() == "Err" => Held::Nothing,
                        Held::Each(inside) => (**inside).clone(),
                        _ => {
                            self.open(held, Some(path.last()), name, *span);
                            self.matched(path, name, *span)
                        }
                    };
                    self.bind(inner, &part, *span);
                }
            }
            (Pattern::Tuple(members), Held::Tuple(parts)) if !members.iter().any(is_rest) => {
                (members.iter().zip(parts)).for_each(|(it, part)| self.bind(it, part, span))
            }
            (Pattern::Slice(elements), Held::Each(inside)) => {
                for (element, is_rest) in elements {
                    self.bind(element, if *is_rest { held } else { inside }, span);
                }
            }
            (Pattern::Tuple(_) | Pattern::Slice(_), _) => {
                self.note(held, span, Cause::Escapes, false);
                (pattern.parts().into_iter()).for_each(|it| self.bind(it, &Held::Nothing, span));
            }
            _ => (pattern.parts().into_iter()).for_each(|inner| self.bind(inner, held, span)),
        }
    }

    /// What a pattern takes from a struct or a variant.
    fn matched(&mut self, path: &'p Path, name: &str, span: Span) -> Held {
        let fields = self.fields_named(path, name).into_iter();
        fields.fold(Held::Nothing, |held, field| {
            self.merge(held, Held::of(self.program, field), span)
        })
    }

    /// The followed fields that a name in a pattern or a literal may mean. After a `..`, a position has no name.
    fn fields_named(&mut self, path: &'p Path, name: &str) -> Vec<FieldId> {
        let program = self.program;
        let mut fields = match name {
            "" => (self.named.keys().filter(|it| it.parse::<usize>().is_ok()))
                .flat_map(|position| self.visible(position))
                .collect(),
            _ => self.visible(name),
        };
        if fields.is_empty() {
            return fields;
        }
        let defs = program.meanings(self.function, path);
        let is_unsure =
            |def: &Def| matches!(def, Def::Alias(..) | Def::Missing | Def::Associated(..));
        let is_unsure = defs.iter().any(is_unsure) && !matches!(path.last(), "Some" | "Ok" | "Err");
        self.is_sure &= !is_unsure;
        fields.retain(|(host, at)| {
            let own = (*host, program.types[*host].def.fields[*at].variant);
            is_unsure || defs.iter().any(|def| def.variant() == Some(own))
        });
        fields
    }

    /// Whether this is `experts: self.experts.clone()`, in the `clone` of the type that has that field.
    pub(super) fn is_cloned_with_host(
        &mut self,
        path: &'p Path,
        name: &str,
        value: &'p Expr,
    ) -> bool {
        let ExprKind::Method(call) = &value.kind else {
            return false;
        };
        if &*call.name != "clone" || &*self.program.functions[self.function].def.name != "clone" {
            return false;
        }
        let held = self.expr(&call.receiver);
        if held.fields() != self.fields_named(path, name) {
            self.reject(&held, value.span, Cause::Moved);
        }
        true
    }

    pub(super) fn closure_body(&mut self, closure: &'p Closure) -> Held {
        for (outer, own) in &closure.captures {
            if let Some(held) = self.locals.get(outer).cloned() {
                self.locals.insert(*own, held);
            }
        }
        self.expr(&closure.body)
    }
}
