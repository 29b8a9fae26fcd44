//! Writes derives, declarations, attributes and bridges.

use super::bridge;
use super::changes::{Edit, Edits, range};
use super::code::Code;
use super::imports::Imports;
use super::layout::Layout;
use crate::attrs::{Declaration, attribute};
use crate::flow::At;
use crate::ids::{FileId, FnId, ImplId, TraitId, TypeId};
use crate::ir::Span;
use crate::report::Join;

/// The result of fixing one finding. An error says why a join cannot be bridged.
pub(crate) type Mended = Result<(), String>;

/// Collects the edits of one round.
pub(crate) struct Editor<'e, 'a, 'p> {
    pub code: &'e Code<'a, 'p>,
    pub edits: Edits,
    pub imports: Imports,
    /// The types that it would have declared `random`, were unsafe edits allowed.
    pub held_back: Vec<TypeId>,
    /// The variables that its bridges bring in.
    names: Vec<(FnId, String)>,
}

impl<'e, 'a, 'p> Editor<'e, 'a, 'p> {
    pub fn new(code: &'e Code<'a, 'p>) -> Self {
        Self {
            code,
            edits: Edits::default(),
            imports: Imports::default(),
            held_back: Vec::new(),
            names: Vec::new(),
        }
    }

    /// The layout of the file with the item at `head`. What a macro wrote has no text to edit.
    fn layout(&self, file: FileId, head: Span) -> Option<&'e Layout<'a>> {
        (!self.code.program.is_expanded(file, head)).then(|| self.code.layout(file))
    }

    /// An attribute as a type, its fields and its impls write it: under the condition of its derive.
    fn for_type(&self, id: TypeId, attribute: &str) -> String {
        match self.code.condition(id) {
            Some(condition) => format!(
                "#[cfg_attr({condition}, {})]",
                &attribute[2..attribute.len() - 1]
            ),
            None => attribute.into(),
        }
    }

    /// Puts an attribute of a type on the item at `head`.
    fn mark(&mut self, id: TypeId, file: FileId, head: Span, attribute: &str) {
        if let Some(layout) = self.layout(file, head) {
            let edit = layout.above(head.start as usize, &self.for_type(id, attribute));
            self.edits.add(file, edit);
        }
    }

    pub fn derive(&mut self, id: TypeId) {
        let info = &self.code.program.types[id];
        if let Some(layout) = self.layout(info.file, info.def.head) {
            let name = self.imports.path(self.code, info.scope, "Shardable");
            let head = info.def.head.start as usize;
            let edit = match self.code.condition(id) {
                None => layout.derive(head, &name),
                Some(_) => layout.above(head, &self.for_type(id, &format!("#[derive({name})]"))),
            };
            self.edits.add(info.file, edit);
        }
    }

    /// Changes a type's `#[shard(..)]`. It makes one such edit in a round, since the words may share an attribute.
    fn reword(&mut self, id: TypeId, edit: impl FnOnce(&Layout, usize) -> Option<Edit>) {
        let info = &self.code.program.types[id];
        if let Some(layout) = self.layout(info.file, info.def.head)
            && let Some(edit) = edit(layout, info.def.head.start as usize)
        {
            self.edits
                .claim(info.file, range(info.def.head), vec![edit]);
        }
    }

    /// Replaces a type's declarations.
    pub fn declare(&mut self, id: TypeId, declarations: &[Declaration]) {
        let present = &self.code.program.types[id].def.declarations;
        let new = self.for_type(id, &attribute(declarations));
        self.reword(id, |layout, head| match (&present[..], declarations) {
            ([], _) => Some(layout.above(head, &new)),
            ([(_, span)], [only]) => Some(Edit::replace(range(*span), only.keyword())),
            ([.., (last, _)], _) => layout.remove_word(head, last.keyword()),
        });
    }

    /// Declares a type `random`, after its other declarations. This is unsafe: a seeded run then draws other numbers.
    pub fn declare_random(&mut self, id: TypeId) {
        if !self.code.options.allows_unsafe {
            return self.held_back.push(id);
        }
        let last = self.code.program.types[id].def.declarations.last();
        let new = self.for_type(id, "#[shard(random)]");
        self.reword(id, |layout, head| match last {
            Some((_, span)) => Some(Edit::insert(span.end as usize, ", random")),
            None => Some(layout.above(head, &new)),
        });
    }

    pub fn undeclare(&mut self, id: TypeId, word: &str) {
        self.reword(id, |layout, head| layout.remove_word(head, word));
    }

    pub fn mark_field(&mut self, id: TypeId, at: usize, attribute: &str) {
        let info = &self.code.program.types[id];
        self.mark(id, info.file, info.def.fields[at].span, attribute);
    }

    pub fn unmark_field(&mut self, id: TypeId, at: usize, word: &str) {
        let info = &self.code.program.types[id];
        let (file, head) = (info.file, info.def.fields[at].span);
        if let Some(layout) = self.layout(file, head) {
            self.edits
                .extend(file, layout.remove_word(head.start as usize, word));
        }
    }

    /// Puts `#[shardable]` on an impl.
    pub fn route(&mut self, id: ImplId) {
        let info = &self.code.program.impls[id];
        if let Some(owner) = info.target.candidates().into_iter().next()
            && !info.def.shardable
            && self.layout(info.file, info.def.head).is_some()
        {
            let name = self.imports.path(self.code, info.scope, "shardable");
            self.mark(owner, info.file, info.def.head, &format!("#[{name}]"));
        }
    }

    /// Makes `Shardable` a supertrait.
    pub fn require_shardable(&mut self, id: TraitId) {
        let (code, info) = (self.code, &self.code.program.traits[id]);
        let (file, name) = (code.program.file_of(info.scope), info.def.name_span);
        if let Some(layout) = self.layout(file, name) {
            let bound = || self.imports.path(code, info.scope, "Shardable");
            self.edits.extend(
                file,
                layout.supertrait(layout.at(name.start as usize), bound),
            );
        }
    }

    /// Bridges a join. For one in a helper, tries the call's arguments first, and then the helper's operation.
    pub fn bridge(&mut self, join: &At<Join>) -> Mended {
        self.bridge_here(join).or_else(|reason| {
            let (function, inner) = *join.what.within.clone().ok_or(&reason)?;
            let inner = At::new(function, inner.location, inner);
            self.bridge_here(&inner).map_err(|_| reason)
        })
    }

    fn bridge_here(&mut self, join: &At<Join>) -> Mended {
        let (program, file) = (self.code.program, join.location.file_id());
        let span = Span {
            start: join.location.start as u32,
            end: join.location.end as u32,
            focus: 0,
        };
        let written = match join.function.filter(|_| !join.what.operands.is_empty()) {
            None => Err("the code cannot be followed"),
            Some(_) if program.is_expanded(file, span) => {
                Err("a macro writes it; put the bridge in the macro")
            }
            Some(function) => bridge::write(self.code, function, &join.what, &mut self.names),
        };
        let bridge = written.map_err(|obstacle| {
            let method = match &*join.what.method {
                "" => String::new(),
                method => format!("in `{method}`, "),
            };
            format!(
                "{method}{}. No bridge can be written: {obstacle}",
                join.what.reason()
            )
        })?;
        self.edits.claim(file, bridge.extent, bridge.edits);
        Ok(())
    }
}
