//! Cuts a file down to what the macros need, before syn sees it.
//!
//! Macros are built without optimisation, and parsing is most of their cost. Only `split` and
//! undeclared types are checked, with those that have a field `apart` or may call a kernel that needs a
//! GPU. So only their methods and the helpers that those name keep their bodies. Other methods that they
//! name keep their signatures, and the rest go.

use std::collections::HashSet;
use std::ops::Range;

use crate::ir::{ExprKind, Module};
use crate::library::GPU_KERNELS;
use crate::scan::{self, Depth, Kind, Tokens};

/// Tighter than the lint's, since a macro runs on the compiler's stack.
const LIMIT: Depth = Depth {
    brackets: 24,
    tokens: 256,
};

struct Text<'t> {
    tokens: Vec<(Kind, &'t str, usize)>,
    /// For each opening bracket, the token that closes it.
    closes: Vec<usize>,
    names_kernel: bool,
}

struct Function<'t> {
    name: &'t str,
    /// The tokens of its impl's head, if it is in one.
    owner: Option<Range<usize>>,
    has_receiver: bool,
    /// Its first token, and the brace that opens its body.
    start: usize,
    body: usize,
}

/// The part of a file that its checked types need, or nothing if it has none.
pub(super) fn of(source: &str) -> Option<String> {
    let text = Text::new(source.strip_prefix('\u{feff}').unwrap_or(source))?;
    let (mut checked, mut functions) = (HashSet::new(), Vec::new());
    text.items(0..text.tokens.len(), None, &mut checked, &mut functions, 0);
    let is_checked = |function: &Function| {
        function
            .owner
            .clone()
            .is_some_and(|head| text.words(head).any(|word| checked.contains(word)))
    };
    let mut kept = vec![false; functions.len()];
    let mut named = HashSet::from(["forward"]);
    while let Some(at) = (0..functions.len()).find(|at| {
        let function = &functions[*at];
        !kept[*at]
            && if function.has_receiver {
                is_checked(function)
            } else {
                named.contains(function.name)
                    && (function.owner.is_none() || is_checked(function) && !text.builds(function))
            }
    }) {
        kept[at] = true;
        let body = functions[at].body;
        let called = (body..text.closes[body]).filter(|at| {
            text.tokens[*at].0 == Kind::Word
                && text.tokens.get(at + 1).is_some_and(|next| next.1 == "(")
        });
        named.extend(called.map(|at| text.tokens[at].1));
    }
    let mut outline = String::with_capacity(source.len() / 4);
    let mut next = 0;
    for (function, _) in functions.iter().zip(kept).filter(|(_, is_kept)| !is_kept) {
        // A free function may shadow another meaning of its name, so it stays if any kept code can see it.
        let is_named = named.contains(function.name) || function.name == "forward_t";
        text.write(
            next..if is_named {
                function.body
            } else {
                function.start
            },
            &mut outline,
        );
        outline += if is_named { "{}" } else { "" };
        next = text.closes[function.body] + 1;
    }
    text.write(next..text.tokens.len(), &mut outline);
    (!checked.is_empty() && scan::too_deep(&outline, LIMIT).is_none()).then_some(outline)
}

/// Whether a file may call a kernel of candle that has no path for the CPU.
pub(super) fn names_kernel(source: &str) -> bool {
    let mut words = source.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    GPU_KERNELS.iter().any(|name| source.contains(name))
        && words.any(|it| GPU_KERNELS.contains(&it))
}

/// Makes unknown code of the functions whose bodies were left out.
pub(super) fn drop_blank_bodies(module: &mut Module) {
    let in_impls = module
        .impls
        .iter_mut()
        .flat_map(|block| &mut block.functions);
    let in_traits = module
        .traits
        .iter_mut()
        .flat_map(|block| &mut block.functions);
    for function in in_impls.chain(in_traits).chain(&mut module.functions) {
        function
            .body
            .take_if(|body| matches!(&body.kind, ExprKind::Block(all, None) if all.is_empty()));
    }
    module.inline.iter_mut().for_each(drop_blank_bodies);
}

impl<'t> Text<'t> {
    fn new(source: &'t str) -> Option<Self> {
        let mut text = Self {
            tokens: Vec::with_capacity(source.len() / 4),
            closes: Vec::with_capacity(source.len() / 4),
            names_kernel: names_kernel(source),
        };
        let mut open = Vec::new();
        for (kind, range) in Tokens::new(source) {
            match kind {
                Kind::Open => open.push(text.tokens.len()),
                Kind::Close => text.closes[open.pop()?] = text.tokens.len(),
                _ => {}
            }
            text.closes.push(text.tokens.len());
            text.tokens
                .push((kind, source.get(range.start..range.end)?, range.start));
        }
        open.is_empty().then_some(text)
    }

    fn words(&self, range: Range<usize>) -> impl Iterator<Item = &'t str> {
        self.tokens[range].iter().map(|token| token.1)
    }

    /// Whether a function's signature names a `VarBuilder`, as a constructor's does.
    fn builds(&self, function: &Function) -> bool {
        self.words(function.start..function.body)
            .any(|word| word == "VarBuilder")
    }

    /// Writes tokens without the comments between them, touching where they touched.
    fn write(&self, range: Range<usize>, outline: &mut String) {
        let mut end = 0;
        for (_, token, start) in &self.tokens[range] {
            if *start != end {
                outline.push(' ');
            }
            outline.push_str(token);
            end = start + token.len();
        }
    }

    /// Finds the checked types and the functions among some items.
    fn items(
        &self,
        range: Range<usize>,
        owner: Option<Range<usize>>,
        checked: &mut HashSet<&'t str>,
        functions: &mut Vec<Function<'t>>,
        depth: usize,
    ) {
        let (mut start, mut at, mut keyword) = (range.start, range.start, None);
        while at < range.end {
            let token = self.tokens[at].1;
            if keyword.is_none()
                && matches!(
                    token,
                    "fn" | "struct"
                        | "enum"
                        | "impl"
                        | "mod"
                        | "trait"
                        | "use"
                        | "type"
                        | "static"
                        | "="
                )
            {
                keyword = Some(at);
            }
            if let (Some(keyword), "{" | ";") = (keyword, token) {
                let name = self.tokens[keyword + 1].1;
                let inside = at + 1..self.closes[at];
                match (self.tokens[keyword].1, token) {
                    ("struct" | "enum", _) => {
                        let has = |words: &[&str]| {
                            self.words(start..keyword).any(|word| words.contains(&word))
                        };
                        let is_wanted = !has(&["residual", "attention", "no_split"])
                            || self.names_kernel
                            || self.words(keyword..inside.end).any(|word| word == "apart");
                        checked.extend((has(&["Shardable"]) && is_wanted).then_some(name));
                    }
                    ("fn", "{") => {
                        let has_receiver = self.words(keyword..at).any(|word| word == "self");
                        functions.push(Function {
                            name,
                            owner: owner.clone(),
                            has_receiver,
                            start,
                            body: at,
                        });
                    }
                    ("impl" | "trait", "{") if depth < LIMIT.brackets => {
                        self.items(inside, Some(keyword..at), checked, functions, depth + 1)
                    }
                    ("mod", "{") if depth < LIMIT.brackets => {
                        self.items(inside, None, checked, functions, depth + 1)
                    }
                    _ => {}
                }
            }
            at = self.closes[at] + 1;
            if matches!(token, "{" | ";") {
                (start, keyword) = (at, None);
            }
        }
    }
}
