//! Generates the implementations of `Shardable` and `Argument`.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote};
use shardable_analyzer::attrs::TypeAttrs;
use syn::ext::IdentExt;
use syn::visit::{self, Visit};
use syn::{Data, DeriveInput, Error, GenericParam, Generics, parse_quote};

use crate::fields::Field;

/// A struct, or one variant of an enum.
struct Variant<'a> {
    path: TokenStream,
    fields: Vec<Field<'a>>,
}

impl<'a> Variant<'a> {
    fn new(path: TokenStream, fields: &'a syn::Fields, errors: &mut Vec<Error>) -> Self {
        let fields = fields.iter().zip(fields.members()).enumerate();
        let fields =
            fields.map(|(index, (field, member))| Field::new(index, field, member, errors));
        Self {
            path,
            fields: fields.collect(),
        }
    }

    /// A pattern that binds each field, or an expression that is made of those bindings. `which` is 0 for `self`,
    /// and 1 for a second value.
    fn pattern(&self, which: usize) -> TokenStream {
        let members = self.fields.iter().map(|field| &field.member);
        let (path, bindings) = (
            &self.path,
            self.fields.iter().map(|field| &field.bindings[which]),
        );
        quote!(#path { #(#members: #bindings),* })
    }
}

struct Derive<'a> {
    input: &'a DeriveInput,
    variants: Vec<Variant<'a>>,
    generics: Generics,
    is_manual: bool,
    draws: bool,
    /// The kernels that its methods call, and that have no path for the CPU.
    kernels: &'a [&'static str],
}

pub(crate) fn expand(
    input: &DeriveInput,
    kernels: &[&'static str],
    errors: &mut Vec<Error>,
) -> TokenStream {
    let attrs = TypeAttrs::parse(&input.attrs);
    let role = match (attrs.is_split(), attrs.declarations.is_empty()) {
        (true, _) => quote!(Split),
        (false, true) => quote!(Undeclared),
        (false, false) => quote!(Whole),
    };
    let name = input.ident.unraw().to_string();
    let registration = (attrs.is_split() && !input.generics.params.is_empty()).then(|| {
        quote!(__shardable::submit!(__shardable::uses::GenericType {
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
        draws: attrs.draws,
        kernels,
    };
    derive.add_bounds();
    let (shardable, argument) = (derive.shardable(&role), derive.argument());
    quote! {
        #[allow(unused, irrefutable_let_patterns, unreachable_patterns)]
        const _: () = {
            use ::shardable::__private as __shardable;
            #shardable #argument #registration
        };
    }
}

impl Derive<'_> {
    /// The fields that must be `Shardable`.
    fn visited(&self) -> impl Iterator<Item = &Field<'_>> {
        self.variants
            .iter()
            .flat_map(|variant| &variant.fields)
            .filter(|field| !field.is_skipped && !field.is_opaque && !self.is_manual)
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
        let patterns = self.variants.iter().map(|variant| variant.pattern(0));
        let bodies = self.variants.iter().map(body);
        quote!(match self { #(#patterns => { #bodies })* })
    }

    /// A `match` on `self` and `__other`, which does nothing unless they are one variant.
    fn each_pair(&self, body: impl Fn(&[Field]) -> TokenStream) -> TokenStream {
        let with_fields = self
            .variants
            .iter()
            .filter(|variant| !variant.fields.is_empty());
        let arms = with_fields.map(|variant| {
            let (own, other, body) = (
                variant.pattern(0),
                variant.pattern(1),
                body(&variant.fields),
            );
            quote!((#own, #other) => { #body })
        });
        quote!(match (self, __other) { #(#arms)* _ => {} })
    }

    fn shardable(&self, role: &TokenStream) -> TokenStream {
        let (name, role) = (&self.input.ident, quote!(__shardable::Role::#role));
        let (impl_generics, type_generics, where_clause) = self.generics.split_for_impl();
        let Walks {
            visit,
            visit_mut,
            swap,
            write_back,
            duplicate,
            census,
        } = if self.is_manual {
            Walks::manual(&role)
        } else {
            self.walks(&role)
        };
        let draws = self.draws.then(|| quote!(__visitor.draws(#role);));
        let kernels = self.kernels;
        let needs = quote!(#(__visitor.needs_gpu(#kernels);)*);
        let known = self.generics.params.is_empty().then(|| {
            quote! {
                fn __known(&self) -> ::core::option::Option<&dyn __shardable::Known> {
                    ::core::option::Option::Some(self)
                }
                fn __known_mut(&mut self) -> ::core::option::Option<&mut dyn __shardable::Known> {
                    ::core::option::Option::Some(self)
                }
            }
        });
        quote! {
            #[automatically_derived]
            impl #impl_generics ::shardable::Shardable for #name #type_generics #where_clause {
                fn __visit(&self, __visitor: &mut dyn __shardable::Visitor) { #draws #needs #visit }
                fn __visit_mut(&mut self, __visitor: &mut dyn __shardable::Visitor) { #visit_mut }
                fn __swap(&mut self, __other: &mut Self, __route: __shardable::Route<'_>) { #swap }
                fn __write_back(&self, __other: &Self, __route: __shardable::Route<'_>) { #write_back }
                fn __duplicate(&self) -> ::core::option::Option<Self> { #duplicate }
                fn __census(__census: &mut __shardable::Census) {
                    if __census.enter(::core::any::type_name::<Self>(), #role) {
                        #census
                        __census.leave();
                    }
                }
                #known
            }
        }
    }

    fn walks(&self, role: &TokenStream) -> Walks {
        let has_drop = quote!(__shardable::Cloner::<Self>::NEW.__shardable_has_drop());
        let variant = matches!(self.input.data, Data::Enum(_))
            .then(|| quote!(__visitor.plain(&::core::mem::discriminant::<Self>(self));));
        let visit = |is_mutable| {
            let fields = self.each_variant(|it| {
                it.fields
                    .iter()
                    .map(|field| field.visit(is_mutable))
                    .collect()
            });
            quote! {
                if __visitor.enter_type(::core::any::type_name::<Self>(), #role, #has_drop) {
                    #variant
                    #fields
                    __visitor.leave();
                }
            }
        };
        let by_fields = self.each_variant(|variant| {
            let (copies, made) = (
                variant.fields.iter().map(Field::duplicate),
                variant.pattern(1),
            );
            let bindings = variant.fields.iter().map(|field| &field.bindings[1]);
            quote! {
                if let (#(::core::option::Option::Some(#bindings),)*) = (#(#copies,)*) {
                    return ::core::option::Option::Some(#made);
                }
            }
        });
        let all = self.variants.iter().flat_map(|variant| &variant.fields);
        Walks {
            visit: visit(false),
            visit_mut: visit(true),
            swap: self.each_pair(|fields| {
                let skipped_before =
                    |at| fields[..at].iter().filter(|field| field.is_skipped).count();
                fields
                    .iter()
                    .enumerate()
                    .map(|(at, field)| field.swap(skipped_before(at)))
                    .collect()
            }),
            write_back: self
                .each_pair(|fields| fields.iter().filter_map(Field::write_back).collect()),
            // Only its author knows how to copy a value that has a `Drop`.
            duplicate: quote! {
                if !#has_drop { #by_fields }
                __shardable::Cloner::<Self>::NEW.__shardable_clone(self)
            },
            census: all.filter_map(Field::census).collect(),
        }
    }

    /// A type that borrows is sent field by field, with its lifetimes shortened to that of the call.
    fn argument(&self) -> TokenStream {
        let (name, (_, type_generics, _)) = (&self.input.ident, self.generics.split_for_impl());
        let mut generics = self.generics.clone();
        let borrowing: Vec<_> = self
            .visited()
            .filter(|field| borrows(field.ty.to_token_stream()))
            .collect();
        let Some(call) = self
            .generics
            .lifetimes()
            .next()
            .filter(|_| !borrowing.is_empty())
        else {
            generics
                .params
                .insert(0, GenericParam::Lifetime(parse_quote!('__call)));
            let (impl_generics, _, where_clause) = generics.split_for_impl();
            return quote! {
                #[automatically_derived]
                impl #impl_generics __shardable::Argument<'__call> for #name #type_generics #where_clause {
                    type Copies = ();
                }
            };
        };
        let (call, types) = (
            &call.lifetime,
            Vec::from_iter(borrowing.iter().map(|field| field.ty)),
        );
        let bound = |ty| -> syn::WherePredicate { parse_quote!(#ty: __shardable::Argument<#call>) };
        generics
            .make_where_clause()
            .predicates
            .extend(types.iter().map(bound));
        let send = |field @ Field {
                        ty,
                        bindings: [own, _],
                        ..
                    }: &Field| {
            match borrowing
                .iter()
                .position(|other| std::ptr::eq(*other, field))
                .map(syn::Index::from)
            {
                Some(at) => quote!(__shardable::Argument::send(#own, &__copies.#at, __mover);),
                None if field.is_skipped || field.is_opaque => TokenStream::new(),
                None => quote!(<#ty as __shardable::Field>::show_mut(#own, __mover);),
            }
        };
        let send = self.each_variant(|variant| variant.fields.iter().map(send).collect());
        let (impl_generics, _, where_clause) = generics.split_for_impl();
        let defaults = (0..=types.len()).map(|_| quote!(::core::default::Default::default()));
        // A struct, and not a tuple, since an associated type may not name the private types of the fields.
        quote! {
            #[allow(private_bounds)]
            pub struct __Copies #impl_generics (
                #(<#types as __shardable::Argument<#call>>::Copies,)*
                ::core::marker::PhantomData<fn() -> #name #type_generics>,
            ) #where_clause;

            impl #impl_generics ::core::default::Default for __Copies #type_generics #where_clause {
                fn default() -> Self { Self(#(#defaults),*) }
            }

            #[automatically_derived]
            impl #impl_generics __shardable::Argument<#call> for #name #type_generics #where_clause {
                type Copies = __Copies #type_generics;

                fn send(&mut self, __copies: &#call Self::Copies, __mover: &mut __shardable::Mover<#call>) { #send }
            }
        }
    }
}

/// The bodies of the methods of `Shardable`.
struct Walks {
    visit: TokenStream,
    visit_mut: TokenStream,
    swap: TokenStream,
    write_back: TokenStream,
    duplicate: TokenStream,
    census: TokenStream,
}

impl Walks {
    /// Those of a type that lists its members itself.
    fn manual(role: &TokenStream) -> Self {
        Self {
            visit: quote!(__shardable::visit_members(self, #role, __visitor)),
            visit_mut: quote!(__shardable::visit_members_mut(self, #role, __visitor)),
            swap: quote!(__shardable::swap_members(self, __other, __route)),
            write_back: quote!(__shardable::write_back_members(self, __other, __route)),
            duplicate: quote!(::core::option::Option::Some(::core::clone::Clone::clone(
                self
            ))),
            census: TokenStream::new(),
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
