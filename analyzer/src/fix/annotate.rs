//! Makes the chosen types `Shardable`, and splits the owners of stacks. All later analysis depends on these.

use super::choice::{self, Choice};
use super::fields::Treatment;
use super::options::FixOptions;
use crate::attrs::Declaration;
use crate::edit::Editor;
use crate::ir::{self, Receiver};
use crate::program::{ImplId, TypeId};

pub(super) fn structure(
    editor: &mut Editor,
    choice: &Choice,
    options: &FixOptions,
    should_split: impl Fn(TypeId) -> bool,
) {
    let program = editor.code.program;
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
        if should_split(id) {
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
                    if field.skip && !options.ignores("skipped_tensors") {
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
        if info.def.is_split() || should_split(id) {
            let is_routed = |block: &&ImplId| has_methods(program.impls[**block].def);
            for block in info.impls.iter().filter(is_routed) {
                editor.route(*block);
            }
        }
    }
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
        && def
            .functions
            .iter()
            .any(|function| function.receiver != Receiver::None)
}
