//! A field of a derived type, and the call that each walk makes for it.

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use shardable_analyzer::attrs::FieldAttrs;
use syn::ext::IdentExt;
use syn::visit::{self, Visit};
use syn::{Error, Member, PathSegment, Type};

use crate::syntax::only_argument;

pub(crate) struct Field<'a> {
    pub member: Member,
    /// What a pattern calls it, in `self` and in a second value of the type.
    pub bindings: [Ident; 2],
    pub ty: &'a Type,
    pub is_skipped: bool,
    pub is_opaque: bool,
    /// A variant of `Follow`.
    follow: TokenStream,
    /// The type, as an implementor of the runtime's `Field`.
    walked: TokenStream,
}

impl<'a> Field<'a> {
    pub fn new(
        index: usize,
        field: &'a syn::Field,
        member: Member,
        errors: &mut Vec<Error>,
    ) -> Self {
        let (attrs, ty) = (FieldAttrs::parse(&field.attrs), &field.ty);
        // A field whose attribute is mistyped may have been meant to be skipped.
        let is_skipped = attrs.skip.is_some() || !attrs.errors.is_empty();
        errors.extend(attrs.errors);
        let marker =
            marker(ty, attrs.opaque.is_some()).unwrap_or_else(|| quote!(__shardable::Plain));
        Self {
            member,
            bindings: ["field", "other"]
                .map(|name| format_ident!("__{name}{index}", span = Span::mixed_site())),
            ty,
            is_skipped,
            is_opaque: attrs.opaque.is_some(),
            follow: match attrs.follow {
                None if attrs.stay.is_some() => quote!(Stay),
                None if attrs.apart.is_some() => quote!(Apart),
                None => quote!(No),
                Some(_) if attrs.follows_reads => quote!(Reads),
                Some(_) => quote!(Always),
            },
            walked: quote!(<#ty as __shardable::Field<#marker>>),
        }
    }

    fn name(&self) -> String {
        match &self.member {
            Member::Named(name) => name.unraw().to_string(),
            Member::Unnamed(index) => index.index.to_string(),
        }
    }

    pub fn visit(&self, is_mutable: bool) -> TokenStream {
        let (name, [own, _], follow, walked) =
            (self.name(), &self.bindings, &self.follow, &self.walked);
        match (self.is_skipped, is_mutable) {
            (true, false) => quote!(__visitor.skipped(__shardable::Slot::shared(#own));),
            (true, true) => quote!(__visitor.skipped(__shardable::Slot::exclusive(#own));),
            (false, false) => {
                quote!(#walked::visit(#own, #name, __shardable::Follow::#follow, __visitor);)
            }
            (false, true) => {
                quote!(#walked::visit_mut(#own, #name, __shardable::Follow::#follow, __visitor);)
            }
        }
    }

    /// `skipped_before` is the number of skipped fields before this one.
    pub fn swap(&self, skipped_before: usize) -> TokenStream {
        let (name, [own, other], walked) = (self.name(), &self.bindings, &self.walked);
        match self.is_skipped {
            true => quote!(__route.swap_skipped(#skipped_before, #own, #other);),
            false => quote!(#walked::swap(#own, #other, #name, __route);),
        }
    }

    pub fn write_back(&self) -> Option<TokenStream> {
        let (name, [own, other], walked) = (self.name(), &self.bindings, &self.walked);
        (!self.is_skipped).then(|| quote!(#walked::write_back(#own, #other, #name, __route);))
    }

    /// An `Option` of a copy.
    pub fn duplicate(&self) -> TokenStream {
        let ([own, _], ty, walked) = (&self.bindings, self.ty, &self.walked);
        let clone = quote!(__shardable::Cloner::<#ty>::NEW.__shardable_clone(#own));
        if self.is_skipped || self.is_opaque {
            clone
        } else if needs_clone(ty.to_token_stream()) {
            quote!(#walked::duplicate(#own).or_else(|| #clone))
        } else {
            quote!(#walked::duplicate(#own))
        }
    }

    pub fn census(&self) -> Option<TokenStream> {
        let (walked, mut pointees) = (&self.walked, Pointees::default());
        if !self.is_opaque {
            pointees.visit_type(self.ty);
        }
        let pointees = pointees.found;
        (!self.is_skipped).then(|| {
            quote!(#walked::census(__census); #(__shardable::Cloner::<#pointees>::NEW.__shardable_census(__census);)*)
        })
    }
}

/// The runtime's marker for a type, unless `Shardable` does all that is needed. It names the options and vectors
/// around an opaque type or a boxed slice. The analyzer's `written::opaque` sees the same ones.
fn marker(ty: &Type, is_opaque: bool) -> Option<TokenStream> {
    let last = match ty {
        Type::Group(inner) => return marker(&inner.elem, is_opaque),
        Type::Paren(inner) => return marker(&inner.elem, is_opaque),
        Type::Path(ty) => ty.path.segments.last(),
        _ => None,
    };
    match last.and_then(|last| Some((last, only_argument(last)?))) {
        Some((last, inner)) if last.ident == "Option" => {
            marker(inner, is_opaque).map(|inner| quote!(__shardable::InOption<#inner>))
        }
        Some((last, inner)) if last.ident == "Vec" => {
            marker(inner, is_opaque).map(|inner| quote!(__shardable::InVec<#inner>))
        }
        _ if is_opaque => Some(quote!(__shardable::Sealed)),
        Some((last, Type::Slice(_))) if last.ident == "Box" => Some(quote!(__shardable::Boxed)),
        _ => None,
    }
}

/// Whether the type names a `Box`, a `Cell` or a `RefCell`, which `Shardable` cannot copy but `Clone` may.
fn needs_clone(ty: TokenStream) -> bool {
    ty.into_iter().any(|token| match token {
        TokenTree::Ident(name) => matches!(&*name.to_string(), "Box" | "Cell" | "RefCell"),
        TokenTree::Group(group) => needs_clone(group.stream()),
        _ => false,
    })
}

/// The types behind a `Box`, an `Arc` or an `Rc`. The census cannot reach them through a pointer to a `?Sized` type.
#[derive(Default)]
struct Pointees<'a> {
    found: Vec<&'a Type>,
    is_in_list: bool,
}

impl<'a> Pointees<'a> {
    fn within(&mut self, is_list: bool, walk: impl FnOnce(&mut Self)) {
        let outer = self.is_in_list;
        self.is_in_list |= is_list;
        walk(self);
        self.is_in_list = outer;
    }
}

impl<'a> Visit<'a> for Pointees<'a> {
    fn visit_path_segment(&mut self, segment: &'a PathSegment) {
        let name = segment.ident.to_string();
        if matches!(&*name, "Box" | "Arc" | "Rc") {
            let (inner, is_slice) = match only_argument(segment) {
                Some(Type::Slice(slice)) => (&*slice.elem, true),
                None | Some(Type::TraitObject(_)) => return,
                Some(inner) => (inner, false),
            };
            // A list may hold many of its element, and the census tells only one from several.
            let count = if self.is_in_list || is_slice { 2 } else { 1 };
            self.found.extend(std::iter::repeat_n(inner, count));
        }
        let is_list = matches!(&*name, "Vec" | "VecDeque" | "HashMap" | "BTreeMap");
        self.within(is_list, |this| visit::visit_path_segment(this, segment));
    }

    fn visit_type_array(&mut self, array: &'a syn::TypeArray) {
        self.within(true, |this| this.visit_type(&array.elem));
    }
}
