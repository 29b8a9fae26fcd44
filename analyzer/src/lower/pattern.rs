//! Patterns.

use syn::Pat;
use syn::punctuated::Iter;

use super::{Lower, member, name, types};
use crate::ir::{Name, Pattern, Type};

impl Lower<'_> {
    /// Lowers a pattern and declares its variables. `conditional` is set under `#[cfg]`.
    pub(super) fn pattern(&mut self, pattern: &Pat, conditional: bool) -> Pattern {
        let first = self.body.locals;
        self.subpattern(pattern, first, conditional)
    }

    /// `first` is the whole pattern's first local: the alternatives of `a | b` share their variables.
    fn subpattern(&mut self, pattern: &Pat, first: u32, conditional: bool) -> Pattern {
        let inner = |lower: &mut Self, pattern: &Pat| lower.subpattern(pattern, first, conditional);
        let all = |lower: &mut Self, patterns: Iter<Pat>| {
            Vec::from_iter(patterns.map(|it| inner(lower, it)))
        };
        match pattern {
            Pat::Ident(bound) if bound.ident == "None" => Pattern::Ignore,
            Pat::Ident(bound) => {
                let name = name(&bound.ident);
                let earlier = self.local(&name, bound.ident.span());
                let local = earlier
                    .filter(|local| *local >= first)
                    .unwrap_or_else(|| self.declare(name, bound.ident.span()));
                self.body.mutable.extend(bound.mutability.map(|_| local));
                Pattern::Bind {
                    local,
                    borrows: bound.by_ref.is_some() && bound.mutability.is_some(),
                    shadowed: earlier.filter(|_| conditional),
                    inner: (bound.subpat.as_ref()).map(|(_, it)| Box::new(inner(self, it))),
                }
            }
            Pat::Type(typed) => {
                let (bound, ty) = (inner(self, &typed.pat), self.value_type(&typed.ty));
                if ty.any(&|part| matches!(part, Type::Bounded(_))) {
                    self.body.erased.extend(first..self.body.locals);
                }
                Pattern::Typed(Box::new((bound, ty, self.type_span(&typed.ty))))
            }
            Pat::Paren(wrapped) => inner(self, &wrapped.pat),
            Pat::Reference(wrapped) => inner(self, &wrapped.pat),
            Pat::Guard(guarded) => inner(self, &guarded.pat),
            Pat::Rest(_) => Pattern::Rest,
            Pat::Or(or) => Pattern::Or(all(self, or.cases.iter())),
            Pat::Tuple(tuple) => Pattern::Tuple(all(self, tuple.elems.iter())),
            Pat::Slice(slice) => {
                let elements = all(self, slice.elems.iter()).into_iter();
                Pattern::Slice(elements.zip(slice.elems.iter().map(is_rest)).collect())
            }
            Pat::Path(unit) => self.constructor(&unit.path, Vec::new()),
            Pat::Struct(record) => {
                let fields = record.fields.iter();
                let fields = fields
                    .map(|it| (member(&it.member), inner(self, &it.pat)))
                    .collect();
                self.constructor(&record.path, fields)
            }
            Pat::TupleStruct(record) => {
                let numbered = record.elems.iter().take_while(|it| !is_rest(it)).count();
                let names = (0..numbered).map(|position| position.to_string().into());
                let names = names.chain(std::iter::repeat(Name::default()));
                let fields = names.zip(all(self, record.elems.iter())).collect();
                self.constructor(&record.path, fields)
            }
            _ => Pattern::Ignore,
        }
    }

    fn constructor(&mut self, written: &syn::Path, fields: Vec<(Name, Pattern)>) -> Pattern {
        let (path, span) = (types::path(written), self.path_span(written));
        if path.is_device_kind() {
            self.body.kind_tests.push(span);
        }
        self.file
            .changed_fields
            .extend(fields.iter().map(|(name, _)| name.clone()));
        Pattern::Struct(path, fields, span)
    }
}

/// Whether it is `..` or `name @ ..`.
fn is_rest(pattern: &Pat) -> bool {
    match pattern {
        Pat::Ident(bound) => bound.subpat.as_ref().is_some_and(|(_, it)| is_rest(it)),
        other => matches!(other, Pat::Rest(_)),
    }
}
