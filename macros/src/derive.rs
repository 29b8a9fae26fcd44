//! Generates the implementations of `Shardable` and `Argument`.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use shardable_analyzer::attrs::{FieldAttrs, TypeAttrs};
use syn::ext::IdentExt;
use syn::visit::{self, Visit};
use syn::{Data, DeriveInput, Error, GenericParam, Generics, parse_quote};

use crate::fields::{Field, boxed};
use crate::opaque::opaque;

/// A struct, or one variant of an enum.
struct Variant<'a> {
    path: TokenStream,
    fields: Vec<Field<'a>>,
}

impl<'a> Variant<'a> {
    fn new(path: TokenStream, fields: &'a syn::Fields, errors: &mut Vec<Error>) -> Self {
        let fields =
            fields
                .iter()
                .zip(fields.members())
                .enumerate()
                .map(|(index, (field, member))| {
                    let attrs = FieldAttrs::parse(&field.attrs);
                    // A field whose attribute is mistyped may have been meant to be skipped.
                    let skip = attrs.skip.is_some() || !attrs.errors.is_empty();
                    errors.extend(attrs.errors);
                    let binding = format_ident!("__field{index}", span = Span::mixed_site());
                    Field {
                        member,
                        binding,
                        ty: &field.ty,
                        skip,
                        opaque: attrs.opaque.map(|_| opaque(&field.ty)),
                        follow: attrs.follow.map(|_| {
                            if attrs.follows_reads {
                                quote!(Reads)
                            } else {
                                quote!(Always)
                            }
                        }),
                    }
                });
        Self {
            path,
            fields: fields.collect(),
        }
    }
}

struct Derive<'a> {
    input: &'a DeriveInput,
    variants: Vec<Variant<'a>>,
    generics: Generics,
    is_manual: bool,
}

pub(crate) fn expand(input: &DeriveInput, errors: &mut Vec<Error>) -> TokenStream {
    let attrs = TypeAttrs::parse(&input.attrs);
    let role = match (attrs.is_split(), attrs.declarations.is_empty()) {
        (true, _) => quote!(Split),
        (false, true) => quote!(Undeclared),
        (false, false) => quote!(Whole),
    };
    let name = input.ident.unraw().to_string();
    let registration = (attrs.is_split() && !input.generics.params.is_empty()).then(|| {
        quote!(::shardable::__private::submit!(::shardable::__private::uses::GenericType {
            module: ::core::module_path!(), name: #name });)
    });
    errors.extend(attrs.errors);
    let variants = match &input.data {
        Data::Struct(data) => vec![Variant::new(quote!(Self), &data.fields, errors)],
        Data::Enum(data) => {
            let variant = |syn::Variant { ident, .. }: &syn::Variant| quote!(Self::#ident);
            data.variants
                .iter()
                .map(|each| Variant::new(variant(each), &each.fields, errors))
                .collect()
        }
        Data::Union(data) => {
            errors.push(Error::new(
                data.union_token.span,
                "a union cannot be `Shardable`: use an enum",
            ));
            return TokenStream::new();
        }
    };
    let mut derive = Derive {
        input,
        variants,
        generics: input.generics.clone(),
        is_manual: attrs.manual.is_some(),
    };
    derive.add_bounds();
    let (shardable, argument) = (derive.shardable(&role), derive.argument());
    quote!(#shardable #argument #registration)
}

impl Derive<'_> {
    /// The fields that must be `Shardable`.
    fn visited(&self) -> impl Iterator<Item = &Field<'_>> {
        self.variants
            .iter()
            .flat_map(|variant| &variant.fields)
            .filter(|field| !field.skip && field.opaque.is_none() && !self.is_manual)
    }

    /// Bounds the type parameters, and their associated types, that the visited fields hold.
    fn add_bounds(&mut self) {
        let mut held = HeldParameters {
            generics: &self.input.generics,
            found: Vec::new(),
        };
        self.visited().for_each(|field| held.visit_type(field.ty));
        for ty in held.found {
            self.generics
                .make_where_clause()
                .predicates
                .push(parse_quote!(#ty: ::shardable::Shardable));
        }
    }

    /// A `match` on `self` with each field bound by reference.
    fn each_variant(&self, body: impl Fn(&Variant) -> TokenStream) -> TokenStream {
        if self.variants.is_empty() {
            return quote!(match *self {});
        }
        let arms = self.variants.iter().map(|variant| {
            let (path, body) = (&variant.path, body(variant));
            let fields = variant.fields.iter().map(
                |Field {
                     member, binding, ..
                 }| quote!(#member: #binding),
            );
            quote!(#path { #(#fields),* } => { #body })
        });
        quote!(match self { #(#arms)* })
    }

    fn each_visited(&self, statement: impl Fn(&Field) -> TokenStream) -> TokenStream {
        self.each_variant(|variant| {
            variant
                .fields
                .iter()
                .filter(|field| !field.skip && field.opaque.is_none())
                .map(&statement)
                .collect()
        })
    }

    /// `member` is the visitor's method for a field, and `slot` the constructor of a skipped field's `Slot`.
    fn visit(&self, member: &TokenStream, slot: &TokenStream, role: &TokenStream) -> TokenStream {
        let visit = |field @ Field { binding, ty, .. }: &Field| {
            let (name, follow) = (field.name(), field.following());
            if field.skip {
                return quote!(visitor.skipped(::shardable::__private::Slot::#slot(#binding)););
            }
            let member = match &field.opaque {
                Some(view) => quote!(#member(<#view>::#slot(#binding))),
                None => quote!(#member::<#ty>(#binding)),
            };
            quote! {
                if visitor.enter_field(#name, #follow) {
                    visitor.#member;
                    visitor.leave();
                }
            }
        };
        let fields = self.each_variant(|variant| variant.fields.iter().map(visit).collect());
        let variant = matches!(self.input.data, Data::Enum(_))
            .then(|| quote!(visitor.plain(&::core::mem::discriminant::<Self>(self));));
        quote! {
            if visitor.enter_type(::core::any::type_name::<Self>(), ::shardable::__private::Role::#role) {
                if ::shardable::__private::Cloner::<Self>::NEW.__shardable_has_drop() {
                    visitor.destructor();
                }
                #variant
                #fields
                visitor.leave();
            }
        }
    }

    /// The body of `__discard`, which takes each field out of a value that is then forgotten.
    fn discard(&self) -> TokenStream {
        let arms = self.variants.iter().map(|Variant { path, fields }| {
            let bindings = fields.iter().map(
                |Field {
                     member, binding, ..
                 }| quote!(#member: ref #binding),
            );
            let drops = fields.iter().map(
                |Field {
                     binding,
                     skip,
                     opaque,
                     ..
                 }| match *skip || opaque.is_some() {
                    true => quote!(let _ = ::core::ptr::read(#binding);),
                    false => {
                        quote!(::shardable::Shardable::__discard(::core::ptr::read(#binding));)
                    }
                },
            );
            // SAFETY (of the generated block): each field is read once, and the value is never dropped.
            quote!(#path { #(#bindings),* } => unsafe { #(#drops)* })
        });
        quote!(match *::core::mem::ManuallyDrop::new(self) { #(#arms)* })
    }

    fn shardable(&self, role: &TokenStream) -> TokenStream {
        let name = &self.input.ident;
        let (impl_generics, type_generics, where_clause) = self.generics.split_for_impl();
        // The fields of a packed struct may be misaligned, which only references make the compiler check.
        let is_packed = self.input.attrs.iter().any(|attr| {
            attr.path().is_ident("repr")
                && attr.meta.to_token_stream().to_string().contains("packed")
        });
        let methods = match &self.input.data {
            _ if self.is_manual => manual_methods(role),
            Data::Struct(_) if !is_packed => crate::fields::methods(&self.variants[0].fields, role),
            _ => self.matching_methods(role),
        };
        quote! {
            #[automatically_derived]
            #[allow(unused)]
            impl #impl_generics ::shardable::Shardable for #name #type_generics #where_clause { #methods }
        }
    }

    /// The methods of an enum, each a `match` of its own.
    fn matching_methods(&self, role: &TokenStream) -> TokenStream {
        let (visit, visit_mut) = (
            self.visit(&quote!(member), &quote!(shared), role),
            self.visit(&quote!(member_mut), &quote!(exclusive), role),
        );
        let discard = self.discard();
        let duplicate = self.each_variant(|Variant { path, fields }| {
            let fields = fields.iter().map(|Field { member, binding, ty, skip, opaque, .. }| {
                let clone = quote!(::shardable::__private::cloned(#binding,
                    ::shardable::__private::Cloner::<#ty>::NEW.__shardable_cloning()));
                if *skip || opaque.is_some() {
                    quote!(#member: #clone?)
                } else {
                    quote!(#member: <#ty as ::shardable::Shardable>::__duplicate(#binding).or_else(|| #clone)?)
                }
            });
            quote!(::core::option::Option::Some(#path { #(#fields),* }))
        });
        let types = self
            .visited()
            .flat_map(|field| [field.ty.clone()].into_iter().chain(boxed(field.ty)));
        quote! {
            fn __visit(&self, visitor: &mut dyn ::shardable::__private::Visitor) { #visit }
            fn __visit_mut(&mut self, visitor: &mut dyn ::shardable::__private::Visitor) { #visit_mut }
            fn __duplicate(&self) -> ::core::option::Option<Self> { #duplicate }
            fn __discard(self) { #discard }
            fn __census(census: &mut ::shardable::__private::Census) {
                if census.enter(::core::any::type_name::<Self>(), ::shardable::__private::Role::#role) {
                    #(<#types as ::shardable::Shardable>::__census(census);)*
                    census.leave();
                }
            }
        }
    }

    /// A type that borrows is sent field by field, with its lifetimes shortened to that of the call.
    fn argument(&self) -> TokenStream {
        let name = &self.input.ident;
        let lifetimes: Vec<_> = self
            .generics
            .lifetimes()
            .map(|param| &param.lifetime)
            .collect();
        let mut generics = self.generics.clone();
        let borrowing: Vec<_> = self
            .visited()
            .filter(|field| borrows(field.ty.to_token_stream()))
            .collect();
        let call = match lifetimes.first() {
            Some(lifetime) if !borrowing.is_empty() => quote!(#lifetime),
            _ => {
                generics
                    .params
                    .insert(0, GenericParam::Lifetime(parse_quote!('__call)));
                quote!('__call)
            }
        };
        let predicates = &mut generics.make_where_clause().predicates;
        for Field { ty, .. } in &borrowing {
            predicates.push(parse_quote!(#ty: ::shardable::__private::Argument<#call>));
        }
        let send = if borrowing.is_empty() {
            TokenStream::new()
        } else {
            let body = self.each_visited(|Field { binding, ty, .. }| {
                if borrows(ty.to_token_stream()) {
                    quote!(::shardable::__private::Argument::send(#binding, mover);)
                } else {
                    quote!(<#ty as ::shardable::Shardable>::__visit_mut(#binding, mover);)
                }
            });
            quote!(fn send(&mut self, mover: &mut ::shardable::__private::Mover<#call>) { #body })
        };
        let (impl_generics, _, where_clause) = generics.split_for_impl();
        let type_generics = self.generics.split_for_impl().1;
        quote! {
            #[automatically_derived]
            #[allow(unused)]
            impl #impl_generics ::shardable::__private::Argument<#call> for #name #type_generics #where_clause { #send }
        }
    }
}

/// The methods of a type that lists its members itself.
fn manual_methods(role: &TokenStream) -> TokenStream {
    let role = quote!(::shardable::__private::Role::#role);
    quote! {
        fn __visit(&self, visitor: &mut dyn ::shardable::__private::Visitor) {
            ::shardable::__private::visit_members(self, #role, visitor)
        }
        fn __visit_mut(&mut self, visitor: &mut dyn ::shardable::__private::Visitor) {
            ::shardable::__private::visit_members_mut(self, #role, visitor)
        }
        fn __duplicate(&self) -> ::core::option::Option<Self> {
            ::core::option::Option::Some(::core::clone::Clone::clone(self))
        }
        fn __census(census: &mut ::shardable::__private::Census) {
            if census.enter(::core::any::type_name::<Self>(), #role) {
                census.leave();
            }
        }
    }
}

/// Whether a type names a lifetime other than `'static`.
fn borrows(tokens: TokenStream) -> bool {
    let mut after_quote = false;
    tokens.into_iter().any(|token| {
        let is_lifetime = std::mem::replace(
            &mut after_quote,
            matches!(&token, TokenTree::Punct(mark) if mark.as_char() == '\''),
        );
        match token {
            TokenTree::Ident(name) => is_lifetime && name != "static",
            TokenTree::Group(group) => borrows(group.stream()),
            _ => false,
        }
    })
}

struct HeldParameters<'a> {
    generics: &'a Generics,
    found: Vec<syn::TypePath>,
}

impl Visit<'_> for HeldParameters<'_> {
    fn visit_type_path(&mut self, ty: &syn::TypePath) {
        let segments = &ty.path.segments;
        if segments
            .last()
            .is_some_and(|last| last.ident == "PhantomData")
        {
            return;
        }
        let starts_with = |param: &syn::TypeParam| {
            segments
                .first()
                .is_some_and(|first| first.ident == param.ident)
        };
        if ty.qself.is_some() || self.generics.type_params().any(starts_with) {
            self.found.push(ty.clone());
        } else {
            visit::visit_type_path(self, ty);
        }
    }
}
