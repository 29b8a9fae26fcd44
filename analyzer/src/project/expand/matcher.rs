//! Matches a macro's input against the pattern of one rule.

use std::collections::HashMap;

use proc_macro2::{Delimiter, Group, Spacing, TokenStream, TokenTree};
use syn::ext::IdentExt;
use syn::parse::discouraged::Speculative;
use syn::parse::{ParseStream, Parser};

use super::{Piece, variables};

pub(super) enum Fragment {
    Tokens(TokenStream),
    Repeated(Vec<Fragment>),
}

pub(super) type Bindings = HashMap<String, Fragment>;

/// The operators of several characters, which count as one token.
const OPERATORS: [&str; 24] = [
    "::", "->", "=>", "==", "!=", "<=", ">=", "&&", "||", "+=", "-=", "*=", "/=", "%=", "^=", "&=",
    "|=", "<<", ">>", "<<=", ">>=", "..", "...", "..=",
];

pub(super) fn bind(pattern: &[Piece], input: &TokenStream) -> Option<Bindings> {
    let mut bindings = Bindings::new();
    (|input: ParseStream| sequence(pattern, input, &mut bindings))
        .parse2(input.clone())
        .ok()?;
    Some(bindings)
}

fn sequence(pattern: &[Piece], input: ParseStream, bindings: &mut Bindings) -> syn::Result<()> {
    for piece in pattern {
        match piece {
            Piece::Token(wanted) => literal(wanted, input)?,
            Piece::Group(delimiter, inner) => match input.parse()? {
                TokenTree::Group(group) if group.delimiter() == *delimiter => {
                    (|inside: ParseStream| sequence(inner, inside, bindings))
                        .parse2(group.stream())?
                }
                _ => return Err(input.error("expected a bracket")),
            },
            Piece::Variable(name, kind) => {
                drop(bindings.insert(name.clone(), Fragment::Tokens(fragment(kind, input)?)))
            }
            Piece::Repeat(inner, separator, is_optional) => {
                repetition(inner, separator, *is_optional, input, bindings)
            }
        }
    }
    Ok(())
}

/// Takes as many turns as match. rustc refuses a rule for which that could be the wrong choice.
fn repetition(
    inner: &[Piece],
    separator: &[TokenTree],
    is_optional: bool,
    input: ParseStream,
    bindings: &mut Bindings,
) {
    let mut turns: Vec<Bindings> = Vec::new();
    while !input.is_empty() && (!is_optional || turns.is_empty()) {
        let (ahead, mut turn) = (input.fork(), Bindings::new());
        let separated = separator
            .iter()
            .filter(|_| !turns.is_empty())
            .try_for_each(|wanted| literal(wanted, &ahead));
        if separated
            .and_then(|()| sequence(inner, &ahead, &mut turn))
            .is_err()
            || ahead.cursor() == input.cursor()
        {
            break;
        }
        input.advance_to(&ahead);
        turns.push(turn);
    }
    variables(inner, &mut |name| {
        let all = turns.iter_mut().filter_map(|turn| turn.remove(name));
        bindings.insert(name.into(), Fragment::Repeated(all.collect()));
    });
}

fn literal(wanted: &TokenTree, input: ParseStream) -> syn::Result<()> {
    match input.parse::<TokenTree>()?.to_string() == wanted.to_string() {
        true => Ok(()),
        false => Err(input.error("expected another token")),
    }
}

fn fragment(kind: &str, input: ParseStream) -> syn::Result<TokenStream> {
    let mut cursor = input.cursor();
    match kind {
        "tt" => token(input)?,
        "ident" => drop(input.call(syn::Ident::parse_any)?),
        "expr" | "expr_2021" | "stmt" => drop(input.parse::<syn::Expr>()?),
        "ty" => drop(input.parse::<syn::Type>()?),
        "path" => drop(input.parse::<syn::Path>()?),
        "pat" => drop(input.call(syn::Pat::parse_multi_with_leading_vert)?),
        "pat_param" => drop(input.call(syn::Pat::parse_single)?),
        "block" => drop(input.parse::<syn::Block>()?),
        "item" => drop(input.parse::<syn::Item>()?),
        "meta" => drop(input.parse::<syn::Meta>()?),
        "vis" => drop(input.parse::<syn::Visibility>()?),
        "lifetime" => drop(input.parse::<syn::Lifetime>()?),
        "literal" => drop(input.parse::<syn::Lit>()?),
        _ => return Err(input.error("unknown kind of fragment")),
    }
    let mut tokens = Vec::new();
    while let Some((token, next)) = cursor.token_tree().filter(|_| cursor < input.cursor()) {
        tokens.push(token);
        cursor = next;
    }
    // An expression stays one operand, whatever operators are put around it.
    Ok(match kind.starts_with("expr") && tokens.len() > 1 {
        true => TokenTree::from(Group::new(Delimiter::None, tokens.into_iter().collect())).into(),
        false => tokens.into_iter().collect(),
    })
}

/// One token as rustc counts them.
fn token(input: ParseStream) -> syn::Result<()> {
    let TokenTree::Punct(mut last) = input.parse()? else {
        return Ok(());
    };
    if last.as_char() == '\'' {
        return input.parse::<TokenTree>().map(drop);
    }
    let mut text = last.to_string();
    while let Some((next, _)) = input
        .cursor()
        .punct()
        .filter(|_| last.spacing() == Spacing::Joint)
    {
        text.push(next.as_char());
        if !OPERATORS.contains(&&*text) {
            break;
        }
        last = input.parse()?;
    }
    Ok(())
}
