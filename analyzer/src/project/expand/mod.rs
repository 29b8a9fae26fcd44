//! Expands `macro_rules!`.

mod matcher;

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};

use matcher::{Bindings, Fragment};

/// One piece of a rule's pattern or of its body.
enum Piece {
    Token(TokenTree),
    Group(Delimiter, Vec<Piece>),
    /// `$name`, and in a pattern the kind of fragment.
    Variable(String, String),
    /// `$( pieces ) separator *`, and whether it is `?`.
    Repeat(Vec<Piece>, Vec<TokenTree>, bool),
}

/// What the first rule that accepts `input` makes of it. The tokens that the rule itself gives get the span `mark`.
///
/// It fails if that would take more than `budget` tokens, which it lowers by those that it takes.
pub(super) fn expand(
    rules: &TokenStream,
    input: &TokenStream,
    mark: Span,
    budget: &mut usize,
) -> Option<TokenStream> {
    let groups: Vec<_> = (rules.clone().into_iter())
        .filter_map(|token| match token {
            TokenTree::Group(group) => Some(group.stream()),
            _ => None,
        })
        .collect();
    let (bindings, body) = groups.chunks_exact(2).find_map(|rule| {
        Some((
            matcher::bind(&pieces(rule[0].clone(), true), input)?,
            &rule[1],
        ))
    })?;
    let mut written = Vec::new();
    Writer {
        bindings: &bindings,
        mark,
        budget,
    }
    .write(&pieces(body.clone(), false), &[], &mut written)?;
    Some(written.into_iter().collect())
}

fn is_punct(token: &TokenTree, characters: &str) -> bool {
    matches!(token, TokenTree::Punct(punct) if characters.contains(punct.as_char()))
}

fn pieces(tokens: TokenStream, is_pattern: bool) -> Vec<Piece> {
    let (mut tokens, mut found) = (tokens.into_iter().peekable(), Vec::new());
    while let Some(token) = tokens.next() {
        let after_dollar = tokens.next_if(|next| {
            is_punct(&token, "$") && matches!(next, TokenTree::Ident(_) | TokenTree::Group(_))
        });
        found.push(match (token, after_dollar) {
            (_, Some(TokenTree::Group(repeated))) => {
                let mut separator: Vec<_> =
                    std::iter::from_fn(|| tokens.next_if(|next| !is_punct(next, "*+?"))).collect();
                let mut operator = tokens.next();
                // The separator may be a `+` or a `*` itself.
                if separator.is_empty()
                    && let Some(next) = tokens.next_if(|next| is_punct(next, "*+"))
                {
                    separator.extend(operator.replace(next));
                }
                Piece::Repeat(
                    pieces(repeated.stream(), is_pattern),
                    separator,
                    operator.is_some_and(|last| is_punct(&last, "?")),
                )
            }
            (_, Some(name)) => {
                let kind = tokens
                    .next_if(|next| is_pattern && is_punct(next, ":"))
                    .and_then(|_| tokens.next());
                Piece::Variable(
                    name.to_string(),
                    kind.map(|kind| kind.to_string()).unwrap_or_default(),
                )
            }
            (TokenTree::Group(group), None) => {
                Piece::Group(group.delimiter(), pieces(group.stream(), is_pattern))
            }
            (token, None) => Piece::Token(token),
        });
    }
    found
}

/// Visits the name of each variable in the pieces.
fn variables<'p>(pieces: &'p [Piece], visit: &mut impl FnMut(&'p str)) {
    for piece in pieces {
        match piece {
            Piece::Token(_) => {}
            Piece::Variable(name, _) => visit(name),
            Piece::Group(_, inner) | Piece::Repeat(inner, ..) => variables(inner, visit),
        }
    }
}

fn size(tokens: TokenStream) -> usize {
    let of = |token| match token {
        TokenTree::Group(group) => 1 + size(group.stream()),
        _ => 1,
    };
    tokens.into_iter().map(of).sum()
}

struct Writer<'a> {
    bindings: &'a Bindings,
    mark: Span,
    budget: &'a mut usize,
}

impl<'a> Writer<'a> {
    /// What a variable holds in these turns of the repetitions around it.
    fn fragment(&self, name: &str, turns: &[usize]) -> Option<&'a Fragment> {
        turns
            .iter()
            .try_fold(self.bindings.get(name)?, |fragment, turn| match fragment {
                Fragment::Repeated(all) => all.get(*turn),
                same => Some(same),
            })
    }

    fn marked(&self, mut token: TokenTree) -> TokenTree {
        token.set_span(self.mark);
        token
    }

    fn write(
        &mut self,
        pieces: &[Piece],
        turns: &[usize],
        written: &mut Vec<TokenTree>,
    ) -> Option<()> {
        for piece in pieces {
            *self.budget = self.budget.checked_sub(1)?;
            match piece {
                Piece::Token(token) => written.push(self.marked(token.clone())),
                Piece::Group(delimiter, inner) => {
                    let mut inside = Vec::new();
                    self.write(inner, turns, &mut inside)?;
                    written.push(
                        self.marked(Group::new(*delimiter, inside.into_iter().collect()).into()),
                    );
                }
                Piece::Variable(name, _) if name == "crate" => {
                    written.push(Ident::new(name, self.mark).into())
                }
                // It belongs to a macro that this one defines.
                Piece::Variable(name, _) if !self.bindings.contains_key(name) => {
                    written.extend(
                        format!("${name}")
                            .parse::<TokenStream>()
                            .ok()?
                            .into_iter()
                            .map(|token| self.marked(token)),
                    );
                }
                Piece::Variable(name, _) => {
                    let Fragment::Tokens(tokens) = self.fragment(name, turns)? else {
                        return None;
                    };
                    *self.budget = self.budget.checked_sub(size(tokens.clone()))?;
                    written.extend(tokens.clone());
                }
                Piece::Repeat(inner, separator, _) => {
                    let mut count = None;
                    variables(inner, &mut |name| {
                        if let Some(Fragment::Repeated(all)) = self.fragment(name, turns) {
                            count = Some(all.len());
                        }
                    });
                    for turn in 0..count? {
                        written.extend(separator.iter().filter(|_| turn > 0).cloned());
                        self.write(inner, &[turns, &[turn]].concat(), written)?;
                    }
                }
            }
        }
        Some(())
    }
}
