//! Writes derives, declarations, attributes and bridges.

use super::bridge;
use super::changes::{Edit, Edits, range};
use super::code::Code;
use super::imports::Imports;
use crate::attrs::{Declaration, attribute};
use crate::flow::At;
use crate::ir::Span;
use crate::program::{FileId, FnId, ImplId, TraitId, TypeId};
use crate::report::Join;

/// The result of fixing one finding. An error says why a join cannot be bridged.
pub(crate) type Mended = Result<(), String>;

/// Collects the edits of one round.
pub(crate) struct Editor<'e, 'a, 'p> {
    pub code: &'e Code<'a, 'p>,
    pub edits: Edits,
    imports: Imports,
    /// The variables that its bridges bring in.
    names: Vec<(FnId, String)>,
}

impl<'e, 'a, 'p> Editor<'e, 'a, 'p> {
    pub fn new(code: &'e Code<'a, 'p>) -> Self {
        Self {
            code,
            edits: Edits::default(),
            imports: Imports::default(),
            names: Vec::new(),
        }
    }

    /// The edits, with the imports that they need.
    pub fn finish(mut self) -> Edits {
        self.imports.write(self.code, &mut self.edits);
        self.edits
    }

    /// Adds the edit that `write` gives for the item at `head`. What a macro wrote has no text to edit.
    fn at(
        &mut self,
        file: FileId,
        head: Span,
        write: impl FnOnce(&mut Imports, &super::Layout, usize) -> Option<Edit>,
    ) {
        if !self.code.program.is_expanded(file, head)
            && let Some(edit) = write(
                &mut self.imports,
                self.code.layout(file),
                head.start as usize,
            )
        {
            self.edits.add(file, edit);
        }
    }

    pub fn derive(&mut self, id: TypeId) {
        let (code, info) = (self.code, &self.code.program.types[id]);
        self.at(info.file, info.def.head, |imports, layout, head| {
            Some(layout.derive(head, &imports.derive(code, info.scope)))
        });
    }

    /// Replaces a type's declarations. Each old one goes in a round of its own, since they may share an attribute.
    pub fn declare(&mut self, id: TypeId, declarations: &[Declaration]) {
        let info = &self.code.program.types[id];
        self.at(info.file, info.def.head, |_, layout, head| {
            match (&info.def.declarations[..], declarations) {
                ([], _) => Some(layout.above(head, &attribute(declarations))),
                ([(_, span)], [only]) => Some(Edit::replace(range(*span), only.keyword())),
                ([.., (last, _)], _) => layout.remove_word(head, last.keyword()),
            }
        });
        // That was an edit for certain, and `random` can join it in the next round.
        if info.def.declarations.is_empty()
            && !self.code.program.is_expanded(info.file, info.def.head)
        {
            self.edits
                .claim(info.file, range(info.def.head), Vec::new());
        }
    }

    /// Declares a type `random`, after its other declarations. It waits for a round that does not change those.
    pub fn declare_random(&mut self, id: TypeId) {
        let info = &self.code.program.types[id];
        let (file, head) = (info.file, info.def.head);
        let edit = match info.def.declarations.last() {
            Some((_, span)) => Edit::insert(span.end as usize, ", random"),
            None => (self.code.layout(file)).above(head.start as usize, "#[shard(random)]"),
        };
        if !self.code.program.is_expanded(file, head) {
            self.edits.claim(file, range(head), vec![edit]);
        }
    }

    pub fn undeclare(&mut self, id: TypeId, word: &str) {
        let info = &self.code.program.types[id];
        if let Some(edit) = self
            .code
            .layout(info.file)
            .remove_word(info.def.head.start as usize, word)
        {
            self.edits
                .claim(info.file, range(info.def.head), vec![edit]);
        }
    }

    pub fn mark_field(&mut self, id: TypeId, at: usize, attribute: &str) {
        let info = &self.code.program.types[id];
        self.at(info.file, info.def.fields[at].span, |_, layout, head| {
            Some(layout.above(head, attribute))
        });
    }

    pub fn unmark_field(&mut self, id: TypeId, at: usize, word: &str) {
        let info = &self.code.program.types[id];
        self.at(info.file, info.def.fields[at].span, |_, layout, head| {
            layout.remove_word(head, word)
        });
    }

    /// Puts `#[shardable]` on an impl.
    pub fn route(&mut self, id: ImplId) {
        let (code, info) = (self.code, &self.code.program.impls[id]);
        if !info.def.shardable {
            self.at(info.file, info.def.head, |imports, layout, head| {
                Some(layout.above(head, &format!("#[{}]", imports.attribute(code, info.scope))))
            });
        }
    }

    /// Makes `Shardable` a supertrait.
    pub fn require_shardable(&mut self, id: TraitId) {
        let (code, info) = (self.code, &self.code.program.traits[id]);
        self.at(
            code.program.file_of(info.scope),
            info.def.name_span,
            |imports, layout, name| {
                layout.supertrait(layout.at(name), || imports.derive(code, info.scope))
            },
        );
    }

    /// Bridges a join. For one in a helper, tries the call's arguments first, and then the helper's operation.
    pub fn bridge(&mut self, join: &At<Join>) -> Mended {
        self.bridge_here(join).or_else(|reason| {
            let (function, inner) = *join.what.within.clone().ok_or(&reason)?;
            let inner = At {
                function: Some(function),
                location: inner.location,
                what: inner,
            };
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
            Some(function) => bridge::write(
                program,
                self.code.layout(file),
                function,
                &join.what,
                &mut self.names,
            ),
        };
        let bridge = written.map_err(|obstacle| {
            let method = if join.what.method.is_empty() {
                String::new()
            } else {
                format!("in `{}`, ", join.what.method)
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
