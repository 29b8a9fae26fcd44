//! Makes the chosen types `Shardable`, and splits the owners of stacks. All later analysis depends on these.

use super::choice::{self, Choice};
use super::fields::Treatment;
use super::learnt::Learnt;
use crate::attrs::Declaration;
use crate::edit::{Code, Editor};
use crate::ids::{ImplId, TypeId};
use crate::ir;

/// Annotates the models, and the types that are passed between their parts.
pub(super) fn models(editor: &mut Editor, learnt: &mut Learnt) -> Choice {
    let (code, program) = (editor.code, editor.code.program);
    let mut wanted = code.structure.roots.clone();
    let annotated = program
        .types
        .iter_enumerated()
        .filter(|(_, it)| it.def.has_attributes());
    wanted.extend(annotated.map(|(id, _)| id));
    wanted.retain(|id| code.files[program.types[*id].file].is_reported);
    wanted.extend(&learnt.passed);
    let choice = Choice::of(code, wanted);
    let is_chosen = |id| choice.types.contains_key(id);
    for (&id, treatments) in &choice.types {
        let info = &program.types[id];
        // A trait that is implemented manually takes no attributes.
        if info.is_shardable && !info.def.derives || info.def.is_manual {
            continue;
        }
        if !info.def.derives {
            editor.derive(id);
        }
        let splits = should_split(code, id) && !learnt.kept_whole.contains_key(&id);
        if splits {
            learnt.split.insert(id);
            editor.declare(id, &[Declaration::Split]);
        }
        for (at, (field, treatment)) in info.def.fields.iter().zip(treatments).enumerate() {
            match treatment {
                _ if choice::is_skipped_for_good(program, id, at) => {}
                Treatment::Skip if !field.follow => editor.mark_field(id, at, "#[shard(skip)]"),
                // The author of a derive knows the field's type, and the compiler checks it.
                Treatment::Opaque if !info.def.derives => {
                    editor.mark_field(id, at, "#[shard(opaque)]")
                }
                Treatment::Visit(needs) if needs.types.iter().all(is_chosen) => {
                    if field.skip && !code.options.ignores("skipped_tensors") {
                        editor.unmark_field(id, at, "skip");
                    }
                    if field.opaque {
                        editor.unmark_field(id, at, "opaque");
                    }
                    for needed in &needs.traits {
                        editor.require_shardable(*needed);
                    }
                }
                _ => {}
            }
        }
        if info.def.is_split() || splits {
            let is_routed = |block: &&ImplId| has_methods(program.impls[**block].def);
            for block in info.impls.iter().filter(is_routed) {
                editor.route(*block);
            }
        }
    }
    choice
}

/// Whether a type that is not declared split should be.
fn should_split(code: &Code, id: TypeId) -> bool {
    let def = code.program.types[id].def;
    let is_meant_whole = def.allows("trapped_stack", 0..def.fields.len())
        || !def.declarations.is_empty() && code.options.ignores("trapped_stack");
    code.structure.stack[id].is_some() && !def.is_split() && !is_meant_whole
}

/// Whether the impl has methods that may use a child. Those of std's traits only look at it.
fn has_methods(def: &ir::Impl) -> bool {
    let only_looks = |path: &ir::Path| {
        matches!(
            path.last(),
            "Debug" | "Display" | "Clone" | "Drop" | "PartialEq" | "Serialize"
        )
    };
    !def.of_trait.as_ref().is_some_and(only_looks)
        && def.functions.iter().any(ir::Function::is_method)
}
