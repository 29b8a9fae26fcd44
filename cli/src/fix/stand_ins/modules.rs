//! Reads what each module of a file names of `shardable`, and where its stand-ins go.

use std::collections::BTreeMap;
use std::ops::Range;

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};

/// What one module of a file names of `shardable`, outside attributes.
#[derive(Default)]
pub struct Module {
    /// Each segment of those paths, as often as it is written.
    pub mentions: Vec<String>,
    /// Where a new item goes: after the others, but before tests.
    pub end: usize,
    /// The braces of the stand-ins that it has.
    pub present: Option<Range<usize>>,
}

/// A file's modules, by the names that lead to them.
pub type Modules = BTreeMap<Vec<String>, Module>;

pub fn modules(file: &str) -> Modules {
    // A byte order mark and a first line with `#!` are no tokens. Blanks keep the places of those that follow.
    let code = file.trim_start_matches('\u{feff}');
    let has_shebang = code.starts_with("#!") && !code[2..].trim_start().starts_with('[');
    let code = code.trim_start_matches(|letter| has_shebang && letter != '\n');
    let text = " ".repeat(file.len() - code.len()) + code;
    let mut modules = Modules::new();
    read_module(text.parse().unwrap_or_default(), Vec::new(), &mut modules);
    modules
}

fn read_module(tokens: TokenStream, mut path: Vec<String>, modules: &mut Modules) {
    let (all, mut module) = (Vec::from_iter(tokens), Module::default());
    let is_tests = |at: &usize| is(&all, *at, "mod") && is(&all, at + 1, "tests");
    let mut earlier = all[..(0..all.len()).find(is_tests).unwrap_or(all.len())].iter();
    let ends_item = |token: &&TokenTree| {
        braces(token).is_some() || matches!(token, TokenTree::Punct(it) if it.as_char() == ';')
    };
    let last = earlier.rfind(ends_item).or(all.last());
    module.end = last.map_or(0, |token| token.span().byte_range().end);
    read(&all, &path, &mut module, modules);
    // Twins under `#[cfg]` share a name.
    while modules.contains_key(&path) {
        path.last_mut().into_iter().for_each(|name| name.push('\''));
    }
    modules.insert(path, module);
}

fn read(tokens: &[TokenTree], path: &[String], module: &mut Module, modules: &mut Modules) {
    for (at, token) in tokens.iter().enumerate() {
        let is_module = at >= 2 && is(tokens, at - 2, "mod") && braces(token).is_some();
        match token {
            TokenTree::Group(group) if is_module && is(tokens, at - 1, "shardable") => {
                module.present = Some(group.span().byte_range());
            }
            TokenTree::Group(group) if is_module => {
                let inner = [path, &[tokens[at - 1].to_string()]].concat();
                read_module(group.stream(), inner, modules);
            }
            TokenTree::Group(_) if at >= 1 && is(tokens, at - 1, "#") => {}
            TokenTree::Group(group) => read(&Vec::from_iter(group.stream()), path, module, modules),
            TokenTree::Ident(name) if name == "shardable" => {
                let steps = tokens[at + 1..].chunks_exact(3);
                for step in steps.take_while(|step| is(step, 0, ":") && is(step, 1, ":")) {
                    let names = braces(&step[2]).map_or(step[2].clone().into(), Group::stream);
                    module
                        .mentions
                        .extend(names.into_iter().map(|name| name.to_string()));
                }
            }
            _ => {}
        }
    }
}

fn is(tokens: &[TokenTree], at: usize, text: &str) -> bool {
    tokens
        .get(at)
        .is_some_and(|token| !matches!(token, TokenTree::Group(_)) && token.to_string() == text)
}

fn braces(token: &TokenTree) -> Option<&Group> {
    match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => Some(group),
        _ => None,
    }
}
