//! Parses `#[shard(..)]` and the arguments of `#[shardable(..)]`.
//!
//! Parsing never stops at the first mistake: each result carries what could be read and every error.

use proc_macro2::{Span, TokenStream};
use syn::meta::ParseNestedMeta;
use syn::parse::Parser;
use syn::{Attribute, Error, Ident};

/// What a type says about where it may be cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Declaration {
    /// Whole: an earlier value meets a child's output.
    Residual,
    /// Whole: projections meet in a matmul or an attention kernel.
    Attention,
    /// Whole, for any other reason.
    NoSplit,
    /// Its children may live on different devices.
    Split,
}

impl Declaration {
    const ALL: [Self; 4] = [Self::Residual, Self::Attention, Self::NoSplit, Self::Split];

    /// The word inside `#[shard(..)]`.
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Residual => "residual",
            Self::Attention => "attention",
            Self::NoSplit => "no_split",
            Self::Split => "split",
        }
    }

    fn named_by(meta: &ParseNestedMeta) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|declaration| meta.path.is_ident(declaration.keyword()))
    }
}

/// The `#[shard(..)]` attributes of a struct or an enum.
#[derive(Default)]
pub struct TypeAttrs {
    /// Each declaration, with the span of its keyword.
    pub declarations: Vec<(Declaration, Span)>,
    /// The span of `manual`: the type lists its own members, in place of its fields.
    pub manual: Option<Span>,
    /// Whether it is declared `random`: its methods may draw random numbers on a device.
    pub draws: bool,
    /// The lints named in `allow(..)`.
    pub allow: Vec<Ident>,
    /// What could not be read.
    pub errors: Vec<Error>,
}

impl TypeAttrs {
    /// Reads the `shard` attributes among `attrs`.
    pub fn parse(attrs: &[Attribute]) -> Self {
        let mut parsed = Self::default();
        (parsed.allow, parsed.errors) = each_word(attrs, |meta| {
            if meta.path.is_ident("manual") {
                parsed.manual = Some(meta.path.require_ident()?.span());
                return Ok(());
            }
            if meta.path.is_ident("random") {
                parsed.draws = true;
                return Ok(());
            }
            let Some(declaration) = Declaration::named_by(&meta) else {
                return Err(meta.error(if is_field_word(&meta) {
                    "this attribute belongs on a field, not on the type"
                } else {
                    "unknown declaration: write `residual`, `attention`, `no_split`, `split` or `random`"
                }));
            };
            let splits = declaration == Declaration::Split;
            if !parsed.declarations.is_empty() && parsed.is_split() != splits {
                return Err(
                    meta.error("a type is either whole or `split`: remove one of its declarations")
                );
            }
            parsed
                .declarations
                .push((declaration, meta.path.require_ident()?.span()));
            Ok(())
        });
        if let Some(manual) = parsed.manual.filter(|_| parsed.is_split()) {
            parsed.errors.push(Error::new(
                manual,
                "a `manual` type is whole: remove `split`, or let the derive list its fields",
            ));
        }
        parsed
    }

    /// Whether the type is declared `split`.
    pub fn is_split(&self) -> bool {
        matches!(self.declarations[..], [(Declaration::Split, _), ..])
    }
}

/// The `#[shard(..)]` attributes of a field.
#[derive(Default)]
pub struct FieldAttrs {
    /// The span of `skip`: the field is not visited.
    pub skip: Option<Span>,
    /// The span of `opaque`: the field's type need not be `Shardable`, and what it holds stays where it was built.
    pub opaque: Option<Span>,
    /// The span of `follow` or `follow_reads`: as state, any part of the field can be used by each callee.
    pub follow: Option<Span>,
    /// Whether it is `follow_reads`, under which a part moves only if it is read.
    pub follows_reads: bool,
    /// The span of `stay`: in a result, the field is left where it was computed.
    pub stay: Option<Span>,
    /// The span of `apart`: in a whole type, the field may be placed on another device.
    pub apart: Option<Span>,
    /// The lints named in `allow(..)`.
    pub allow: Vec<Ident>,
    /// What could not be read.
    pub errors: Vec<Error>,
}

impl FieldAttrs {
    /// Reads the `shard` attributes among `attrs`.
    pub fn parse(attrs: &[Attribute]) -> Self {
        let mut parsed = Self::default();
        (parsed.allow, parsed.errors) = each_word(attrs, |meta| {
            if !is_field_word(&meta) {
                let is_type_word =
                    Declaration::named_by(&meta).is_some() || meta.path.is_ident("random");
                return Err(meta.error(if is_type_word {
                    "a declaration belongs on a type: move it to the definition of this field's type"
                } else {
                    "unknown field attribute: write `skip`, `opaque`, `follow`, `follow_reads`, `stay`, `apart` \
                     or `allow(..)`"
                }));
            }
            let earlier = [
                parsed.skip,
                parsed.opaque,
                parsed.follow,
                parsed.stay,
                parsed.apart,
            ];
            if earlier.iter().any(Option::is_some) {
                return Err(meta.error(
                    "a field takes only one of `skip`, `opaque`, `follow`, `follow_reads`, `stay` and `apart`",
                ));
            }
            let word = meta.path.require_ident()?;
            parsed.follows_reads = word == "follow_reads";
            let slot = match word.to_string().as_str() {
                "skip" => &mut parsed.skip,
                "opaque" => &mut parsed.opaque,
                "stay" => &mut parsed.stay,
                "apart" => &mut parsed.apart,
                _ => &mut parsed.follow,
            };
            *slot = Some(word.span());
            Ok(())
        });
        parsed
    }
}

/// The arguments of `#[shardable(..)]` on an impl.
#[derive(Default)]
pub struct ImplAttrs {
    /// The lints named in `allow(..)`.
    pub allow: Vec<Ident>,
    /// What could not be read.
    pub errors: Vec<Error>,
}

impl ImplAttrs {
    /// Reads the tokens between the attribute's parentheses.
    pub fn parse(arguments: TokenStream) -> Self {
        let mut allow = Vec::new();
        let parser = syn::meta::parser(|meta| {
            if meta.path.is_ident("allow") {
                lint_names(&meta, &mut allow)
            } else {
                Err(meta.error("`#[shardable]` takes only `allow(..)`; declarations go on the type, in `#[shard(..)]`"))
            }
        });
        let errors = parser.parse2(arguments).err().into_iter().collect();
        Self { allow, errors }
    }

    /// Reads `#[shardable]` among an impl's attributes, if it is there.
    pub fn find(attrs: &[Attribute]) -> Option<Self> {
        let attr = attrs.iter().find(|attr| Self::is_it(attr))?;
        let arguments = attr.meta.require_list().map(|list| list.tokens.clone());
        Some(Self::parse(arguments.unwrap_or_default()))
    }

    pub(crate) fn is_it(attr: &Attribute) -> bool {
        (attr.path().segments.last()).is_some_and(|last| last.ident == "shardable")
    }
}

fn is_field_word(meta: &ParseNestedMeta) -> bool {
    ["skip", "opaque", "follow", "follow_reads", "stay", "apart"]
        .iter()
        .any(|word| meta.path.is_ident(word))
}

/// Gives the lints in each `allow(..)`, and the errors. `read` gets the other words.
fn each_word(
    attrs: &[Attribute],
    mut read: impl FnMut(ParseNestedMeta) -> syn::Result<()>,
) -> (Vec<Ident>, Vec<Error>) {
    let (mut allow, mut errors) = (Vec::new(), Vec::new());
    for attr in attrs.iter().filter(|attr| attr.path().is_ident("shard")) {
        let parsed = attr.parse_nested_meta(|meta| match meta.path.is_ident("allow") {
            true => lint_names(&meta, &mut allow),
            false => read(meta),
        });
        errors.extend(parsed.err());
    }
    (allow, errors)
}

fn lint_names(meta: &ParseNestedMeta, names: &mut Vec<Ident>) -> syn::Result<()> {
    meta.parse_nested_meta(|lint| {
        names.push(lint.path.require_ident()?.clone());
        Ok(())
    })
}

/// `#[shard(..)]` with these declarations.
pub(crate) fn attribute(declarations: &[Declaration]) -> String {
    let words = Vec::from_iter(declarations.iter().map(|it| it.keyword()));
    format!("#[shard({})]", words.join(", "))
}
