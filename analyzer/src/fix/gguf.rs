//! Lets the loader place the weights that a model reads from GGUF, by the drop-ins of `shardable::gguf`.
//!
//! candle's `Content` and `QTensor` stay, so callers need no change. Each edit is worth making by itself, and one that
//! is left out costs memory or offload, but changes no value.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::choice::Choice;
use super::rename::{self, Move};
use crate::edit::{Code, Edit, Edits, Layout};
use crate::program::{FileId, FnId, ScopeId};

/// A method of candle, and the one of an extension trait that takes its place.
struct Method {
    name: &'static str,
    arguments: usize,
    replacement: &'static str,
    in_trait: &'static str,
}

const TENSOR: Method = Method {
    name: "tensor",
    arguments: 3,
    replacement: "placed_tensor",
    in_trait: "PlacedContent",
};

const DEQUANTIZE: Method = Method {
    name: "dequantize",
    arguments: 1,
    replacement: "dequantize_placed",
    in_trait: "PlacedQTensor",
};

const MATMUL: Move = Move {
    crates: &["candle_core", "candle"],
    module: "quantized",
    is_at_root: false,
    to: "shardable::gguf",
};

pub(super) fn adopt(code: &Code, choice: &Choice, edits: &mut Edits) {
    let program = code.program;
    let crate_of = |file: FileId| program.root_of(file.scope());
    let mentions = |file: FileId, words: &[&str]| {
        words
            .iter()
            .any(|word| code.files[file].text.contains(word))
    };
    let own: BTreeSet<_> = choice
        .types
        .keys()
        .map(|id| program.types[*id].file)
        .collect();
    let is_quantized =
        |file: &&FileId| mentions(**file, &["QMatMul", "QTensor", "gguf_file", "dequantize"]);
    let crates: Vec<ScopeId> = own
        .iter()
        .filter(is_quantized)
        .map(|file| crate_of(*file))
        .collect();
    let in_crates = |file: &FileId| crates.contains(&crate_of(*file));
    if crates.is_empty() {
        return;
    }

    let builders = program.types.iter().filter(|info| info.is_builder);
    let builders: BTreeSet<_> = builders.map(|info| info.file).collect();
    let is_reached = |file: FileId| {
        in_crates(&file)
            && (code.files[file].is_reported || own.contains(&file) || builders.contains(&file))
    };
    let mut imports = BTreeMap::<FileId, BTreeSet<&str>>::new();
    for method in [TENSOR, DEQUANTIZE]
        .iter()
        .filter(|it| !it.is_also_defined(code))
    {
        for id in program.functions.indices() {
            let info = &program.functions[id];
            if !is_reached(info.file) || !mentions(info.file, &[method.name]) {
                continue;
            }
            let (layout, body) = (code.layout(info.file), || body_of(code, id));
            let calls = method.calls_in(layout, body());
            let is_candles = match method.name == TENSOR.name {
                true => mentions(info.file, &["gguf_file"]),
                false => !is_of_model(code, choice, id) && !names_the_cpu(layout, body()),
            };
            if calls.is_empty() || !is_candles {
                continue;
            }
            for call in calls {
                edits.add(
                    info.file,
                    Edit::replace(layout.span(call), method.replacement),
                );
            }
            if info.scope == info.file.scope() {
                imports
                    .entry(info.file)
                    .or_default()
                    .insert(method.in_trait);
            } else if !body().any(|index| layout.token(index) == method.in_trait) {
                let line = format!("use shardable::gguf::{} as _;", method.in_trait);
                edits.add_first(
                    info.file,
                    layout.above(layout.span(body().start).start, &line),
                );
            }
        }
    }
    for (file, mut traits) in imports {
        let imported = &program.files[file].module.imports;
        traits.retain(|name| {
            !imported
                .iter()
                .any(|it| it.path.last().is_some_and(|last| **last == **name))
        });
        let names: Vec<_> = traits.iter().map(|name| format!("{name} as _")).collect();
        let names = match &names[..] {
            [] => continue,
            [only] => only.clone(),
            _ => format!("{{{}}}", names.join(", ")),
        };
        edits.add(
            file,
            code.layout(file)
                .import(&format!("use shardable::gguf::{names};")),
        );
    }

    // `QMatMul` is replaced in a round of its own, since that may rewrite the imports next to those added above.
    let users = code
        .files
        .indices()
        .filter(|file| in_crates(file) || code.files[*file].is_reported);
    let users: Vec<_> = users.filter(|file| mentions(*file, &["QMatMul"])).collect();
    if edits.is_empty() && !users.iter().any(|file| names_a_variant(code.layout(*file))) {
        for file in users {
            let names = BTreeSet::from(["QMatMul"]);
            rename::replace(code.layout(file), &MATMUL, &names, &mut |edit| {
                edits.add(file, edit)
            });
        }
    }
}

impl Method {
    /// Whether a call of this name may be that of the program's own method.
    fn is_also_defined(&self, code: &Code) -> bool {
        let program = code.program;
        program.functions.indices().any(|id| {
            let def = program.functions[id].def;
            *def.name == *self.name
                && program.is_method(id)
                && def.parameters.len() == self.arguments
        })
    }

    /// The tokens of its name in its calls.
    fn calls_in(&self, layout: &Layout, body: Range<usize>) -> Vec<usize> {
        let is_call = |index: &usize| {
            layout.token(*index) == self.name
                && layout.before(*index, 1) == "."
                && layout.token(index + 1) == "("
        };
        let arguments = |name: usize| {
            let end = layout.partner(name + 1);
            let inside = layout.siblings(name + 2).take_while(|index| *index < end);
            let commas = inside.filter(|index| layout.token(*index) == "," && index + 1 < end);
            commas.count() + usize::from(name + 2 < end)
        };
        body.filter(is_call)
            .filter(|name| arguments(*name) == self.arguments)
            .collect()
    }
}

/// The tokens inside a function's braces. One that a macro writes has none.
fn body_of(code: &Code, id: FnId) -> Range<usize> {
    let info = &code.program.functions[id];
    if code.program.is_expanded(info.file, info.def.name_span) {
        return 0..0;
    }
    let layout = code.layout(info.file);
    let mut signature = layout.siblings(layout.at(info.def.name_span.start as usize));
    match signature.find(|index| matches!(layout.token(*index), "{" | ";")) {
        Some(open) if layout.token(open) == "{" => open + 1..layout.partner(open),
        _ => 0..0,
    }
}

/// Whether the function is a method of a model, and so runs after the load.
fn is_of_model(code: &Code, choice: &Choice, id: FnId) -> bool {
    let program = code.program;
    program.is_method(id)
        && (choice.types.keys()).any(|ty| program.types[*ty].functions.contains(&id))
}

/// Whether a body mentions `Cpu`. Such a function may want a weight on the host, whatever the plan says.
fn names_the_cpu(layout: &Layout, mut body: Range<usize>) -> bool {
    body.any(|index| layout.token(index) == "Cpu")
}

/// Whether the file names a variant of candle's `QMatMul`. The drop-in is not an enum, so that would not compile.
fn names_a_variant(layout: &Layout) -> bool {
    (3..layout.len()).any(|index| {
        layout.before(index, 3) == "QMatMul"
            && layout.before(index, 1) == ":"
            && matches!(
                layout.token(index),
                "QTensor" | "Tensor" | "TensorF16" | "*" | "{"
            )
    })
}
