//! The methods of `Shardable` for a struct: one list of its fields, from which the runtime makes every walk.

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::visit::{self, Visit};
use syn::{GenericArgument, Member, PathArguments, Type};

pub(crate) struct Field<'a> {
    pub member: Member,
    pub binding: Ident,
    pub ty: &'a Type,
    pub skip: bool,
    /// If it is declared opaque, the type that it is viewed as.
    pub opaque: Option<TokenStream>,
    /// A variant of `Follow`, if the field declares one.
    pub follow: Option<TokenStream>,
}

impl Field<'_> {
    pub fn following(&self) -> TokenStream {
        let variant = self.follow.clone().unwrap_or_else(|| quote!(No));
        quote!(::shardable::__private::Follow::#variant)
    }

    pub fn name(&self) -> String {
        match &self.member {
            Member::Named(name) => name.unraw().to_string(),
            Member::Unnamed(index) => index.index.to_string(),
        }
    }
}

pub(crate) fn methods(fields: &[Field], role: &TokenStream) -> TokenStream {
    let [list, this] = ["fields", "this"].map(|name| Ident::new(name, Span::mixed_site()));
    let cloning = |ty: &dyn ToTokens| quote!(::shardable::__private::Cloner::<#ty>::NEW.__shardable_cloning());
    let mut calls = TokenStream::new();
    for field @ Field {
        member, ty, follow, ..
    } in fields
    {
        let (name, address) = (field.name(), quote!(&raw const (*#this).#member));
        if field.skip {
            let clone = cloning(ty);
            calls.extend(quote!(#list.skipped(#address, #clone);));
        } else if let Some(view) = &field.opaque {
            let (clone, follow) = (cloning(view), field.following());
            calls.extend(
                quote!(#list.field_with::<#view>(#name, (#address).cast(), #follow, #clone);),
            );
        } else if follow.is_some() || needs_clone(ty.to_token_stream()) {
            let (clone, boxed, follow) = (cloning(ty), boxed(ty), field.following());
            calls.extend(
                quote!(#list.field_with::<#ty>(#name, #address, #follow, #clone);
                    #(#list.boxed::<#boxed>();)*),
            );
        } else {
            calls.extend(quote!(#list.field::<#ty>(#name, #address);));
        }
    }
    let (members, clone) = (
        fields.iter().map(|field| &field.member),
        cloning(&quote!(Self)),
    );
    // SAFETY (of the generated block): the pattern reads nothing, and proves that these are all the fields, even if a
    // later attribute edits the struct. The caller rules out `repr(packed)`, and an opaque field's view is transparent.
    quote! {
        fn __visit(&self, visitor: &mut dyn ::shardable::__private::Visitor) {
            ::shardable::__private::Fields::visit(self, visitor)
        }
        fn __visit_mut(&mut self, visitor: &mut dyn ::shardable::__private::Visitor) {
            ::shardable::__private::Fields::visit_mut(self, visitor)
        }
        fn __fields(#list: &mut ::shardable::__private::Fields<'_, Self>) {
            let #this = #list.address();
            unsafe {
                let Self { #(#members: _),* } = *#this;
                if #list.begin(::shardable::__private::Role::#role, #clone,
                    ::shardable::__private::Cloner::<Self>::NEW.__shardable_has_drop()) {
                    #calls
                    #list.end();
                }
            }
        }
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

/// The sized types inside a `Box`. The census cannot reach them through `Box<T: ?Sized>`.
pub(crate) fn boxed(ty: &Type) -> Vec<Type> {
    let mut found = Boxed(Vec::new());
    found.visit_type(ty);
    found.0
}

struct Boxed(Vec<Type>);

impl Visit<'_> for Boxed {
    fn visit_path_segment(&mut self, segment: &syn::PathSegment) {
        if segment.ident == "Box"
            && let PathArguments::AngleBracketed(arguments) = &segment.arguments
            && let Some(GenericArgument::Type(inner)) = arguments.args.first()
        {
            match inner {
                Type::Slice(slice) => self.0.push((*slice.elem).clone()),
                Type::Path(path) if !path.path.is_ident("str") => self.0.push(inner.clone()),
                _ => return,
            }
        }
        visit::visit_path_segment(self, segment);
    }
}
