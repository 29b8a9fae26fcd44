//! Lets the loader place the weights that a model reads from GGUF, by the drop-ins of `shardable::gguf`.
//!
//! candle's `Content` and `QTensor` stay, so callers need no change. Each edit is worth making by itself, and one that
//! is left out costs memory or offload, but changes no value.

use std::collections::BTreeSet;
use std::ops::Range;

use super::choice::Choice;
use super::rename::Move;
use crate::edit::{Code, Edit, Editor, Layout, range};
use crate::ids::{FileId, FnId};

/// A method of candle, and the one of an extension trait that takes its place.
struct Method {
    name: &'static str,
    arguments: usize,
    replacement: &'static str,
    /// How that trait is imported.
    import: &'static str,
}

const TENSOR: Method = Method {
    name: "tensor",
    arguments: 3,
    replacement: "placed_tensor",
    import: "PlacedContent as _",
};

const DEQUANTIZE: Method = Method {
    name: "dequantize",
    arguments: 1,
    replacement: "dequantize_placed",
    import: "PlacedQTensor as _",
};

const MATMUL: Move = Move {
    crates: &["candle_core", "candle"],
    module: "quantized",
    is_at_root: false,
    to: "shardable::gguf",
};

pub(super) fn adopt(editor: &mut Editor, choice: &Choice) {
    let (code, program) = (editor.code, editor.code.program);
    let mentions = |file: FileId, word: &str| code.files[file].text.contains(word);
    let mut own = BTreeSet::from_iter(choice.types.keys().map(|id| program.types[*id].file));
    let signs = ["QMatMul", "QTensor", "gguf_file", "dequantize"];
    let quantized = (own.iter()).filter(|file| signs.iter().any(|sign| mentions(**file, sign)));
    let crates: BTreeSet<_> = quantized.map(|file| program.crate_of(*file)).collect();
    let in_crates = |file: FileId| crates.contains(&program.crate_of(file));
    if crates.is_empty() {
        return;
    }

    let builders = program.types.iter().filter(|info| info.is_builder);
    own.extend(builders.map(|info| info.file));
    let is_reached =
        |file| in_crates(file) && (code.files[file].is_reported || own.contains(&file));
    for method in [TENSOR, DEQUANTIZE]
        .iter()
        .filter(|it| !it.is_also_defined(code))
    {
        for (id, info) in program.functions.iter_enumerated() {
            if !is_reached(info.file) || !mentions(info.file, method.name) {
                continue;
            }
            let (layout, body) = (code.layout(info.file), body_of(code, id));
            // A function that mentions `Cpu` may want a weight on the host, whatever the plan says.
            let names_the_cpu = || body.clone().any(|at| layout.token(at) == "Cpu");
            let is_candles = || match method.name == TENSOR.name {
                true => mentions(info.file, "gguf_file"),
                false => !is_of_model(code, choice, id) && !names_the_cpu(),
            };
            for call in body
                .clone()
                .filter(|at| method.is_called(layout, *at) && is_candles())
            {
                let edit = Edit::replace(layout.span(call), method.replacement);
                editor.edits.add(info.file, edit);
                method.import(editor, id, body.clone());
            }
        }
    }

    // `QMatMul` is replaced in a round of its own, since that may rewrite the imports next to those added above.
    let mut users = Vec::from_iter(code.files.indices());
    users.retain(|file| {
        (in_crates(*file) || code.files[*file].is_reported) && mentions(*file, "QMatMul")
    });
    if editor.edits.is_empty() && !users.iter().any(|file| names_a_variant(code.layout(*file))) {
        for file in users {
            editor
                .edits
                .extend(file, MATMUL.edits(code.layout(file), &["QMatMul"]));
        }
    }
}

/// Lets a function call the methods of `PlacedQTensor`.
pub(super) fn import_placed_tensor(editor: &mut Editor, function: FnId) {
    DEQUANTIZE.import(editor, function, body_of(editor.code, function));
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

    /// Whether this token is its name in a call.
    fn is_called(&self, layout: &Layout, name: usize) -> bool {
        let begins_argument = |at: &usize| *at == name + 2 || layout.before(*at, 1) == ",";
        layout.run(name - 1) == [".", self.name, "("]
            && layout.siblings(name + 2).filter(begins_argument).count() == self.arguments
    }

    /// Brings its trait into scope: for the file, or for the one function in an inner module. It is the same where
    /// `shardable` is optional, since the function may then have a `#[cfg]` that the file lacks.
    fn import(&self, editor: &mut Editor, function: FnId, mut body: Range<usize>) {
        let info = &editor.code.program.functions[function];
        let (layout, start) = (editor.code.layout(info.file), body.start);
        let is_trait = |name: &str| self.import.split(' ').next() == Some(name);
        let imports = &editor.code.program.files[info.file].module.imports;
        if info.scope == info.file.scope() && editor.code.optional[info.file].is_none() {
            if !imports
                .iter()
                .flat_map(|it| it.path.last())
                .any(|last| is_trait(last))
            {
                editor.imports.add(info.file, MATMUL.to, self.import);
            }
        } else if !body.any(|at| is_trait(layout.token(at))) {
            let line = format!("use {}::{};", MATMUL.to, self.import);
            editor
                .edits
                .add(info.file, layout.above(layout.span(start).start, &line));
        }
    }
}

/// The tokens after a function's opening brace. One that a macro writes has none.
fn body_of(code: &Code, id: FnId) -> Range<usize> {
    let info = &code.program.functions[id];
    match &info.def.body {
        Some(body) if !code.program.is_expanded(info.file, body.span) => {
            let bytes = range(body.span);
            code.layout(info.file).within(bytes.start + 1..bytes.end)
        }
        _ => 0..0,
    }
}

/// Whether the function is a method of a model, and so runs after the load.
fn is_of_model(code: &Code, choice: &Choice, id: FnId) -> bool {
    let program = code.program;
    program.is_method(id)
        && (choice.types.keys()).any(|ty| program.types[*ty].functions.contains(&id))
}

/// Whether the file names a variant of candle's `QMatMul`. The drop-in is not an enum, so that would not compile.
fn names_a_variant(layout: &Layout) -> bool {
    (0..layout.len()).any(|at| {
        matches!(
            layout.run(at),
            [
                "QMatMul",
                ":",
                ":",
                "QTensor" | "Tensor" | "TensorF16" | "*" | "{"
            ]
        )
    })
}
