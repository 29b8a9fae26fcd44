//! Patterns.

use syn::Pat;

use super::{Lower, member, name, types};
use crate::ir::{Name, Path, Pattern};

impl Lower<'_> {
    /// Lowers a pattern and declares its variables. `conditional` is set under `#[cfg]`.
    pub(super) fn pattern(&mut self, pattern: &Pat, conditional: bool) -> Pattern {
        let first = self.body.locals;
        self.subpattern(pattern, first, conditional)
    }

    /// `first` is the whole pattern's first local: the alternatives of `a | b` share their variables.
    fn subpattern(&mut self, pattern: &Pat, first: u32, conditional: bool) -> Pattern {
        let inner = |lower: &mut Self, pattern: &Pat| lower.subpattern(pattern, first, conditional);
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
                    inner: bound
                        .subpat
                        .as_ref()
                        .map(|(_, pattern)| Box::new(inner(self, pattern))),
                }
            }
            Pat::Type(typed) => Pattern::Typed(Box::new((
                inner(self, &typed.pat),
                types::ty(&typed.ty),
                self.type_span(&typed.ty),
            ))),
            Pat::Paren(wrapped) => inner(self, &wrapped.pat),
            Pat::Reference(wrapped) => inner(self, &wrapped.pat),
            Pat::Guard(guarded) => inner(self, &guarded.pat),
            Pat::Rest(_) => Pattern::Rest,
            Pat::Or(or) => Pattern::Or(or.cases.iter().map(|case| inner(self, case)).collect()),
            Pat::Tuple(tuple) => Pattern::Tuple(
                tuple
                    .elems
                    .iter()
                    .map(|member| inner(self, member))
                    .collect(),
            ),
            Pat::Slice(slice) => {
                let is_rest = |element: &Pat| match element {
                    Pat::Ident(bound) => bound
                        .subpat
                        .as_ref()
                        .is_some_and(|(_, inner)| matches!(**inner, Pat::Rest(_))),
                    other => matches!(other, Pat::Rest(_)),
                };
                Pattern::Slice(
                    slice
                        .elems
                        .iter()
                        .map(|element| (inner(self, element), is_rest(element)))
                        .collect(),
                )
            }
            Pat::Path(unit) => self.constructor(&unit.path, Vec::new()),
            Pat::Struct(record) => {
                let fields = record
                    .fields
                    .iter()
                    .map(|field| (member(&field.member), inner(self, &field.pat)))
                    .collect();
                self.constructor(&record.path, fields)
            }
            Pat::TupleStruct(record) => {
                let rest = record
                    .elems
                    .iter()
                    .position(|field| matches!(field, Pat::Rest(_)));
                let name = |position: usize| match rest {
                    Some(rest) if position >= rest => Name::default(),
                    _ => position.to_string().into(),
                };
                let fields = record
                    .elems
                    .iter()
                    .enumerate()
                    .map(|(position, field)| (name(position), inner(self, field)))
                    .collect();
                self.constructor(&record.path, fields)
            }
            _ => Pattern::Ignore,
        }
    }

    fn constructor(&mut self, written: &syn::Path, fields: Vec<(Name, Pattern)>) -> Pattern {
        let (path, span): (Path, _) = (types::path(written), self.path_span(written));
        if let [.., owner, _] = &path.segments[..]
            && matches!(&**owner, "Device" | "DeviceLocation")
        {
            self.body.kind_tests.push(span);
        }
        self.file
            .changed_fields
            .extend(fields.iter().map(|(name, _)| name.clone()));
        Pattern::Struct(path, fields, span)
    }
}
