//! Turns syn's trees into the [`ir`](crate::ir).

mod attributes;
mod block;
mod calls;
mod expr;
mod functions;
mod item_macros;
mod items;
mod macros;
mod own_macros;
mod pattern;
mod type_defs;
mod types;

use proc_macro2::TokenStream;
use syn::Ident;

use crate::ir::{self, Label, Local, Name, Span};
use crate::routing::Routes;

/// What lowering asks of its caller, which is the command or a macro. Only the command expands macros.
pub(crate) trait Source {
    /// Numbers a span: by byte offsets in the command, and by ordinals in a macro.
    fn of(&mut self, span: proc_macro2::Span) -> Span;

    /// Called before each function.
    fn begin(&mut self) {}

    /// Called after each function, for a number that two equal functions share, and others rarely do.
    fn finish(&mut self, _name: &str) -> u64 {
        0
    }

    /// Offers a `macro_rules!` to the other files.
    fn share(&mut self, _name: &str, _rules: &TokenStream) {}

    /// The rules of each macro of this name that any file shares.
    fn shared(&mut self, _name: &str) -> Vec<TokenStream> {
        Vec::new()
    }

    /// What `rules` make of `input`. Until [`Source::leave`], every span is numbered as `call`.
    fn expand(
        &mut self,
        _rules: &TokenStream,
        _input: &TokenStream,
        _call: Span,
    ) -> Option<TokenStream> {
        None
    }

    fn leave(&mut self) {}

    /// Which of the expansions in progress wrote a token, counting from 1; 0 for the file itself.
    fn writer(&self, _token: proc_macro2::Span) -> usize {
        0
    }
}

/// Lowers a file's items.
pub(crate) fn file(items: &[syn::Item], source: &mut dyn Source) -> ir::File {
    let mut lower = Lower::new(source);
    let module = lower.module("", items);
    ir::File {
        module,
        ..lower.file
    }
}

/// Lowers one method.
pub(crate) fn method(method: &syn::ImplItemFn, source: &mut dyn Source) -> ir::Function {
    Lower::new(source).method(method, true)
}

struct Lower<'a> {
    source: &'a mut dyn Source,
    /// What is known of the file so far, but for its module.
    file: ir::File,
    /// The `macro_rules!` in scope.
    macros: Vec<own_macros::Definition>,
    /// The names that the file imports from other crates.
    imported: Vec<Name>,
    /// For each expansion in progress, how many variables its macro's definition could see.
    expanding: Vec<usize>,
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
    routed_stores: Vec<Span>,
    /// The variables that are declared `mut`.
    mutable: Vec<Local>,
    erased: Vec<Local>,
    routes: std::rc::Rc<Routes>,
    macro_depth: usize,
    /// Whether the statements being lowered are one of several that `#[cfg]` chooses from.
    is_conditional: bool,
    /// For each enclosing `move` closure: its first local, and what it has captured.
    moves: Vec<(Local, Vec<(Local, Local)>)>,
}

impl Body {
    fn has_self(&self) -> bool {
        self.scope.first().is_some_and(|it| &*it.name == "self")
    }
}

struct Variable {
    name: Name,
    local: Local,
    /// The expansion that declared it, which alone can name it.
    writer: usize,
}

impl<'a> Lower<'a> {
    fn new(source: &'a mut dyn Source) -> Self {
        Self {
            source,
            file: ir::File::default(),
            macros: Vec::new(),
            imported: Vec::new(),
            expanding: Vec::new(),
            body: Body::default(),
        }
    }

    fn at(&mut self, span: proc_macro2::Span) -> Span {
        self.source.of(span)
    }

    /// Lowers the type that a value is cast to or declared with.
    fn value_type(&mut self, written: &syn::Type) -> ir::Type {
        let ty = types::ty(written);
        self.file.has_mutable_pointer |= matches!(ty, ir::Type::MutablePointer);
        ty
    }

    /// A local that has no name.
    fn temporary(&mut self) -> Local {
        self.body.locals += 1;
        self.body.locals - 1
    }

    fn declare(&mut self, name: Name, token: proc_macro2::Span) -> Local {
        let (local, writer) = (self.temporary(), self.source.writer(token));
        self.body.scope.push(Variable {
            name,
            local,
            writer,
        });
        local
    }

    /// The variable that a name means, where `token` is written.
    fn local(&self, name: &str, token: proc_macro2::Span) -> Option<Local> {
        let writer = self.source.writer(token);
        let visible = writer.checked_sub(1).map_or(0, |at| self.expanding[at]);
        let mut variables = self.body.scope.iter().enumerate();
        let found = variables.rfind(|(at, variable)| {
            *variable.name == *name && (variable.writer == writer || *at < visible)
        });
        found.map(|(_, variable)| variable.local)
    }

    /// The local through which a variable is used here. A `move` closure has one of its own.
    fn captured(&mut self, mut local: Local) -> Local {
        for at in 0..self.body.moves.len() {
            let (first, captures) = &self.body.moves[at];
            let mut around = self.body.moves[..at].iter().flat_map(|(_, outer)| outer);
            if let Some((_, own)) = captures.iter().find(|(outer, _)| *outer == local) {
                local = *own;
            } else if local < *first || around.any(|(_, own)| *own == local) {
                let own = self.temporary();
                self.body.moves[at].1.push((local, own));
                local = own;
            }
        }
        local
    }

    fn scoped<T>(&mut self, lower: impl FnOnce(&mut Self) -> T) -> T {
        let outer = (self.body.scope.len(), self.macros.len());
        let lowered = lower(self);
        self.body.scope.truncate(outer.0);
        self.macros.truncate(outer.1);
        lowered
    }
}

impl ir::ExprKind {
    fn at(self, span: Span) -> ir::Expr {
        ir::Expr { kind: self, span }
    }
}

impl Span {
    fn focused(self, focus: u32) -> Self {
        Self { focus, ..self }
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
