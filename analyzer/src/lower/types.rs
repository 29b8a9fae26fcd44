//! Types, paths and generics.

use syn::{GenericArgument, PathArguments, TypeParamBound};

use super::name;
use syn::visit::Visit;

use crate::ir::{Generic, Name, Path, Type};

pub(super) fn ty(written: &syn::Type) -> Type {
    let boxed = |inner| Box::new(ty(inner));
    match written {
        syn::Type::Path(named) if named.qself.is_none() => Type::Path(path(&named.path)),
        syn::Type::Reference(inner) if inner.mutability.is_some() => {
            Type::Mutable(boxed(&inner.elem))
        }
        syn::Type::Reference(inner) => Type::Reference(boxed(&inner.elem)),
        syn::Type::Slice(inner) => Type::Slice(boxed(&inner.elem)),
        syn::Type::Array(inner) => Type::Slice(boxed(&inner.elem)),
        syn::Type::Paren(inner) => ty(&inner.elem),
        syn::Type::Group(inner) => ty(&inner.elem),
        syn::Type::Tuple(tuple) => Type::Tuple(tuple.elems.iter().map(ty).collect()),
        syn::Type::Never(_) => Type::Tuple(Vec::new()),
        syn::Type::ImplTrait(bounded) => Type::Bounded(bounds(&bounded.bounds)),
        syn::Type::TraitObject(bounded) => Type::Bounded(bounds(&bounded.bounds)),
        syn::Type::FnPtr(function) => Type::Function(Box::new(output(&function.output))),
        syn::Type::Ptr(pointer) if matches!(pointer.mutability, syn::PointerMutability::Mut(_)) => {
            Type::MutablePointer
        }
        _ => Type::Unknown,
    }
}

pub(super) fn output(written: &syn::ReturnType) -> Type {
    match written {
        syn::ReturnType::Default => Type::Tuple(Vec::new()),
        syn::ReturnType::Type(_, written) => ty(written),
    }
}

pub(super) fn path(written: &syn::Path) -> Path {
    let arguments = match written.segments.last().map(|last| &last.arguments) {
        Some(PathArguments::AngleBracketed(list)) => arguments(list),
        Some(PathArguments::Parenthesized(call)) => call
            .inputs
            .iter()
            .map(|input| ty(&input.ty))
            .chain([output(&call.output)])
            .collect(),
        _ => Vec::new(),
    };
    let segments = written.segments.iter().map(|it| name(&it.ident)).collect();
    Path {
        segments,
        arguments,
    }
}

pub(super) fn arguments(list: &syn::AngleBracketedGenericArguments) -> Vec<Type> {
    let types = list.args.iter().filter_map(|argument| match argument {
        GenericArgument::Type(written) => Some(written),
        GenericArgument::AssocType(associated) => Some(&associated.ty),
        _ => None,
    });
    types.map(ty).collect()
}

pub(super) fn bounds<'a>(written: impl IntoIterator<Item = &'a TypeParamBound>) -> Vec<Path> {
    let traits = written.into_iter().filter_map(|bound| match bound {
        TypeParamBound::Trait(bound) => Some(path(&bound.path)),
        _ => None,
    });
    traits.collect()
}

pub(super) fn generic<'a>(
    name: Name,
    written: impl IntoIterator<Item = &'a TypeParamBound>,
) -> Generic {
    let bounds = bounds(written);
    Generic { name, bounds }
}

/// The type parameters in order, and then each associated type that a `where` bounds, as `L::State`.
pub(super) fn generics(written: &syn::Generics) -> Vec<Generic> {
    let parameters = written.type_params();
    let mut all = Vec::from_iter(parameters.map(|own| generic(name(&own.ident), &own.bounds)));
    for clause in written.where_clause.iter().flat_map(|it| &it.predicates) {
        if let syn::WherePredicate::Type(clause) = clause
            && let Type::Path(bounded) = ty(&clause.bounded_ty)
        {
            let new = generic(bounded.segments.join("::").into(), &clause.bounds);
            match all.iter_mut().find(|known| known.name == new.name) {
                Some(known) => known.bounds.extend(new.bounds),
                None => all.extend((bounded.segments.len() > 1).then_some(new)),
            }
        }
    }
    all
}

/// Whether a parameter has a shared reference with a lifetime of the function's own that its output names.
pub(super) fn is_borrowed_by(parameter: &syn::Type, function: &syn::Signature) -> bool {
    struct Search<'a> {
        lifetime: &'a syn::Lifetime,
        is_named: bool,
        is_shared: bool,
    }
    impl Visit<'_> for Search<'_> {
        fn visit_lifetime(&mut self, found: &syn::Lifetime) {
            self.is_named |= found == self.lifetime;
        }

        fn visit_type_reference(&mut self, found: &syn::TypeReference) {
            self.is_shared |=
                found.mutability.is_none() && found.lifetime.as_ref() == Some(self.lifetime);
            syn::visit::visit_type_reference(self, found);
        }
    }
    function.generics.lifetimes().any(|declared| {
        let [mut input, mut output] = [(); 2].map(|()| Search {
            lifetime: &declared.lifetime,
            is_named: false,
            is_shared: false,
        });
        input.visit_type(parameter);
        output.visit_return_type(&function.output);
        input.is_shared && output.is_named
    })
}
