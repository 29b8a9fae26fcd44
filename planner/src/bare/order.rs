//! Guesses the order of execution from the words in module names.

use foldhash::{HashMap, HashSet};

use crate::paths::prefixes;
use crate::{Description, TensorSpec, Unit};

/// A module's turn among its siblings.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Embedding,
    Tower,
    Projector,
    Entry,
    Encoder,
    Body,
    Decoder,
    Norm,
    Neck,
    Head,
}

/// Whether this path has a module that turns images or sound into what a language model reads.
pub(crate) fn is_tower(path: &str) -> bool {
    const WORDS: [&str; 7] = [
        "vision", "visual", "vit", "image", "audio", "speech", "feature",
    ];
    (path.split(['.', '_'])).any(|word| WORDS.iter().any(|w| w.eq_ignore_ascii_case(word)))
}

/// The stage of a module, by the last part of its name and by whether it holds a numbered list.
pub(super) fn stage(part: &str, has_list: bool) -> Stage {
    let part = part.to_ascii_lowercase();
    let word = |words: &[&str]| part.split('_').any(|word| words.contains(&word));
    let norm = part.contains("norm") || word(&["ln", "layrnorm"]);
    let embedding = part.contains("embed")
        || word(&[
            "emb", "embd", "wte", "wpe", "shared", "token", "tok", "patch", "stem", "conv1",
            "conv2",
        ]);
    if has_list && word(&["up", "output", "decoder"]) {
        Stage::Decoder
    } else if word(&[
        "head",
        "heads",
        "classifier",
        "score",
        "logits",
        "output",
        "outputs",
        "out",
    ]) || part == "cls"
    {
        if norm { Stage::Norm } else { Stage::Head }
    } else if word(&["unembed"]) && has_list {
        Stage::Decoder
    } else if word(&["projector", "connector", "merger", "resampler", "qformer"]) {
        Stage::Projector
    } else if has_list && is_tower(&part) {
        Stage::Tower
    } else if embedding {
        if norm { Stage::Entry } else { Stage::Embedding }
    } else if part.starts_with("per_layer") || word(&["pre", "in", "input", "bn1"]) {
        Stage::Entry
    } else if word(&["encoder", "enc", "down"]) {
        Stage::Encoder
    } else if word(&["decoder", "dec"]) {
        Stage::Decoder
    } else if norm {
        Stage::Norm
    } else if word(&["mid", "middle"]) || (has_list && !word(&["neck", "pooler"])) {
        Stage::Body
    } else {
        Stage::Neck
    }
}

/// Whether a module runs after the others of its stage. Position embeddings do, as they are added to the others'
/// output, and so do single-stream blocks, which follow the double-stream ones.
fn is_late(part: &str) -> bool {
    part.starts_with("single")
        || part
            .split('_')
            .any(|word| word == "pos" || word.starts_with("position"))
}

/// What a unit's name alone does not tell about its turn.
struct Context<'a> {
    /// The lists whose elements are single matrices: projections, and not layers.
    thin: HashSet<&'a str>,
    /// The language model's layers, if it has a tower beside it.
    beside_tower: Option<&'a str>,
    containers: &'a HashSet<String>,
}

impl<'a> Context<'a> {
    fn new(description: &'a Description, containers: &'a HashSet<String>) -> Self {
        let stacked = description
            .units
            .iter()
            .filter_map(|unit| Some((&*unit.stack.as_ref()?.0, unit)));
        let mut thin: HashSet<&str> = stacked.clone().map(|(stack, _)| stack).collect();
        let has_tower = thin.iter().any(|stack| is_tower(stack));
        for (stack, unit) in stacked {
            let is_nested =
                |tensor: &TensorSpec| tensor.key[unit.name.len()..].matches('.').count() > 1;
            if unit.tensors.iter().any(is_nested) {
                thin.remove(stack);
            }
        }
        let main = description.main_stack();
        if main.is_some_and(|main| thin.contains(main)) {
            thin.clear();
        }
        Self {
            thin,
            beside_tower: main.filter(|main| has_tower && !is_tower(main)),
            containers,
        }
    }

    fn stage(&self, part: &str, prefix: &str) -> Stage {
        let has_list = self.containers.contains(prefix);
        let feeds_text = self.beside_tower.is_some() && !prefix.contains('.');
        match stage(part, has_list) {
            Stage::Body if self.thin.contains(prefix) && feeds_text => Stage::Projector,
            Stage::Body if self.thin.contains(prefix) => Stage::Entry,
            stage => stage,
        }
    }
}

/// Sorts siblings by stage, and then by name with numbers in numeric order.
pub(super) fn sort(description: &mut Description, containers: &HashSet<String>) {
    let context = Context::new(description, containers);
    let units = &description.units;
    let mut stages = HashMap::default();
    // All keys share one list, which saves an allocation for each unit.
    let mut levels = Vec::new();
    let mut bounds = vec![0];
    for unit in units {
        for (part, prefix) in unit.name.split('.').zip(prefixes(&unit.name)) {
            let stem = part.trim_end_matches(|c: char| c.is_ascii_digit());
            let (stage, late) = match stem {
                "" => (Stage::Body, false),
                _ => *(stages.entry(prefix))
                    .or_insert_with(|| (context.stage(part, prefix), is_late(part))),
            };
            levels.push((stage, late, stem, part[stem.len()..].parse::<u64>().ok()));
        }
        bounds.push(levels.len());
    }
    // The tokens are looked up first, and what a tower makes is then put among them.
    let leads = |unit: &Unit| {
        context.beside_tower.is_some_and(|layers| {
            let parent = |name| str::rsplit_once(name, '.').map(|(parent, _)| parent);
            is_token_table(unit) && parent(&unit.name) == parent(layers)
        })
    };
    let late: Vec<bool> = units.iter().map(|unit| !leads(unit)).collect();
    let mut order: Vec<usize> = (0..units.len()).collect();
    order.sort_by_key(|&unit| (late[unit], &levels[bounds[unit]..bounds[unit + 1]]));
    let mut unsorted: Vec<_> = description.units.drain(..).map(Some).collect();
    (description.units).extend(order.into_iter().filter_map(|unit| unsorted[unit].take()));
}

/// Whether the unit is only a table in which tokens are looked up.
pub(crate) fn is_token_table(unit: &Unit) -> bool {
    const WORDS: [&str; 6] = ["token", "tokens", "tok", "word", "wte", "shared"];
    let mut weights = unit.weights();
    let is_table = weights.next().is_some_and(|w| w.shape.len() == 2) && weights.next().is_none();
    let name = unit.name.rsplit('.').next().unwrap_or_default();
    let is_named = matches!(name, "embed" | "embed_in" | "embedding" | "embeddings")
        || name.split('_').any(|word| WORDS.contains(&word));
    is_table && (unit.type_name == "Embedding" || (is_named && names_embedding(name)))
}

/// Whether a unit is an embedding of any kind. A layer is none, whatever its name.
pub(crate) fn is_embedding(unit: &Unit) -> bool {
    unit.stack.is_none() && names_embedding(&unit.name)
}

fn names_embedding(name: &str) -> bool {
    stage(name.rsplit('.').next().unwrap_or(name), false) == Stage::Embedding
}
