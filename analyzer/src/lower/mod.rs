//! Turns syn's trees into the [`ir`](crate::ir).

mod attributes;
mod block;
mod calls;
mod expr;
mod items;
mod macros;
mod pattern;
mod types;

use std::collections::{HashMap, HashSet};

use syn::Ident;

use crate::ir::{self, Label, Local, Name, Span};
use crate::routing::Routes;

/// Gives numbers to spans. They are byte offsets in the command, and ordinals in a macro.
pub(crate) trait Positions {
    fn of(&mut self, span: proc_macro2::Span) -> Span;

    /// Called before each function.
    fn begin(&mut self) {}

    /// Called after each function, for a number that two equal functions share.
    fn finish(&mut self, _name: &str) -> u64 {
        0
    }
}

/// Lowers a file's items.
pub(crate) fn file(items: &[syn::Item], positions: &mut dyn Positions) -> ir::File {
    let mut lower = Lower::new(positions);
    let module = lower.module("", items);
    ir::File {
        module,
        called: lower.called,
        called_on_self: lower.called_on_self,
        mutates_in_place: lower.mutates_in_place,
    }
}

/// Lowers one method.
pub(crate) fn method(method: &syn::ImplItemFn, positions: &mut dyn Positions) -> ir::Function {
    Lower::new(positions).method(method, true)
}

struct Lower<'a> {
    positions: &'a mut dyn Positions,
    called: HashSet<Name>,
    called_on_self: HashSet<Name>,
    mutates_in_place: bool,
    /// The rules of each `macro_rules!` in the function, which may name its variables.
    rules: HashMap<Name, proc_macro2::TokenStream>,
    body: Body,
}

/// The function being lowered.
#[derive(Default)]
struct Body {
    scope: Vec<Variable>,
    locals: Local,
    /// The enclosing loops and labelled blocks: name, number, and whether it is a loop.
    labels: Vec<(Option<Name>, Label, bool)>,
    next_label: Label,
    items: Option<Box<ir::Module>>,
    kind_tests: Vec<Span>,
    stored_kind_tests: Vec<Span>,
    routes: std::rc::Rc<Routes>,
    macro_depth: usize,
}

struct Variable {
    name: Name,
    local: Local,
}

impl<'a> Lower<'a> {
    fn new(positions: &'a mut dyn Positions) -> Self {
        Self {
            positions,
            called: HashSet::new(),
            called_on_self: HashSet::new(),
            mutates_in_place: false,
            rules: HashMap::new(),
            body: Body::default(),
        }
    }

    fn at(&mut self, span: proc_macro2::Span) -> Span {
        self.positions.of(span)
    }

    fn declare(&mut self, name: Name) -> Local {
        let local = self.body.locals;
        self.body.locals += 1;
        self.body.scope.push(Variable { name, local });
        local
    }

    fn local(&self, name: &str) -> Option<Local> {
        self.body
            .scope
            .iter()
            .rfind(|variable| *variable.name == *name)
            .map(|variable| variable.local)
    }

    fn scoped<T>(&mut self, lower: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.body.scope.len();
        let lowered = lower(self);
        self.body.scope.truncate(outer);
        lowered
    }
}

fn name(ident: &Ident) -> Name {
    let text = ident.to_string();
    match text.strip_prefix("r#") {
        Some(raw) => raw.into(),
        None => text.into(),
    }
}

fn member(member: &syn::Member) -> Name {
    match member {
        syn::Member::Named(ident) => name(ident),
        syn::Member::Unnamed(index) => index.index.to_string().into(),
    }
}
