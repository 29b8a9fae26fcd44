//! Puts `shardable::nn::Linear`, which 8-bit and LoRA need, in the place of candle-nn's.
//!
//! The two differ in one method: our `weight` may have to compute its result, and so can fail. A file that calls it on
//! a linear layer keeps candle's, and so does every file that may exchange such layers with that one.

use std::collections::BTreeSet;

use super::notes::Note;
use super::rename::Move;
use crate::edit::{Code, Edit, Edits, Layout};
use crate::ids::FileId;
use crate::report::SourceFile;

const NAMES: [&str; 4] = ["Linear", "linear", "linear_b", "linear_no_bias"];

const LAYERS: Move = Move {
    crates: &["candle_nn"],
    module: "linear",
    is_at_root: true,
    to: "shardable::nn",
};

/// What one file does with linear layers.
struct Uses<'a> {
    file: FileId,
    source: &'a SourceFile,
    layout: &'a Layout<'a>,
    edits: Vec<Edit>,
    /// Whether other files can get candle's type from it, or give that to it.
    shares: bool,
    /// Where it first calls `weight` on what may be a linear layer.
    reads_weight: Option<usize>,
}

impl<'a> Uses<'a> {
    fn of(code: &'a Code, file: FileId) -> Self {
        let layout = code.layout(file);
        let edits = LAYERS.edits(layout, &NAMES);
        let tokens = || 0..layout.len();
        let has_own_type =
            tokens().any(|at| matches!(layout.run(at), ["struct" | "enum", "Linear"]));
        let is_candles = |at: &usize| {
            layout.token(*at) == "Linear" && (!has_own_type || layout.before(*at, 1) == ":")
        };
        let reads = |at: &usize| {
            layout.run(*at) == [".", "weight", "("]
                && !is_another_layer(layout, layout.before(*at, 1))
        };
        Self {
            shares: !edits.is_empty()
                && tokens()
                    .filter(is_candles)
                    .any(|at| is_in_interface(layout, at)),
            reads_weight: tokens().find(reads).map(|at| layout.span(at + 1).start),
            source: &code.files[file],
            file,
            layout,
            edits,
        }
    }

    /// Whether it may use what `other` shares.
    fn imports(&self, other: &Self) -> bool {
        let path = &other.source.path;
        let module = match path.file_stem().and_then(|stem| stem.to_str()) {
            Some("mod" | "lib" | "main") => path.parent().unwrap_or(path).into(),
            _ => path.with_extension(""),
        };
        let name = module.file_name().unwrap_or_default();
        other.shares
            && (self.source.path.starts_with(&module)
                || (0..self.layout.len())
                    .any(|at| name == self.layout.token(at) && self.layout.token(at + 1) != "."))
    }
}

/// Whether the file binds `name` only to norms, convolutions and embeddings.
fn is_another_layer(layout: &Layout, name: &str) -> bool {
    let bindings =
        (0..layout.len()).filter(|at| matches!(layout.run(*at), [it, ":" | "="] if it == name));
    let lines = bindings.filter_map(|at| layout.text[layout.span(at).end..].lines().next());
    let text = String::from_iter(lines).to_lowercase();
    let has = |word| text.contains(word);
    !has("linear") && (has("norm") || has("conv") || has("embed"))
}

/// Whether a token is in the signature of a function, in an enum, or in a public field, alias or import.
pub(super) fn is_in_interface(layout: &Layout, token: usize) -> bool {
    let earlier = (0..token).rev();
    let mut earlier = earlier.take_while(|&at| !matches!(layout.token(at), ";" | "}"));
    let start =
        (earlier.clone()).find(|&at| layout.token(at) == "{" && layout.before(at, 1) != ":");
    earlier.any(|at| match layout.token(at) {
        "pub" | "fn" => Some(at) > start,
        word => word == "enum",
    })
}

/// Adds the edits, and gives a note for each file that is the reason why some are left out.
pub(super) fn substitute(code: &Code, edits: &mut Edits) -> Vec<Note> {
    let files = code.files.indices();
    let files = files.filter(|file| code.files[*file].is_reported);
    let all: Vec<Uses> = files.map(|file| Uses::of(code, file)).collect();
    let is_linked = |a: &Uses, b: &Uses| !b.edits.is_empty() && (a.imports(b) || b.imports(a));
    let (mut kept, mut notes) = (BTreeSet::new(), Vec::new());
    for reader in &all {
        let has_layers =
            || !reader.edits.is_empty() || all.iter().any(|other| reader.imports(other));
        let Some(offset) = reader.reads_weight.filter(|_| has_layers()) else {
            continue;
        };
        notes.push(Note {
            path: reader.source.path.clone(),
            line: reader.source.position(offset).0,
            message: "candle-nn's `Linear` stays in this file, and in those that share such layers with it, so they \
                cannot be 8-bit or have adapters: `shardable::nn::Linear::weight` returns a `Result<Tensor>`. To \
                change that, import that type here, and add `?` to these calls"
                .into(),
            needs_action: false,
        });
        let mut pending = vec![reader];
        while let Some(uses) = pending.pop() {
            if kept.insert(uses.file) {
                pending.extend(all.iter().filter(|other| is_linked(uses, other)));
            }
        }
    }
    for uses in all.into_iter().filter(|uses| !kept.contains(&uses.file)) {
        edits.extend(uses.file, uses.edits);
    }
    notes
}
