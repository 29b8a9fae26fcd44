//! Guesses the order of execution from the words in module names.

use foldhash::{HashMap, HashSet};

use crate::Unit;
use crate::names::prefixes;

/// A module's turn among its siblings.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Tower,
    Projector,
    Embedding,
    Entry,
    Encoder,
    Body,
    Decoder,
    Norm,
    Neck,
    Head,
}

/// The stage of a module, by the last part of its name and by whether it holds a numbered list.
pub(super) fn stage(part: &str, has_list: bool) -> Stage {
    let part = part.to_ascii_lowercase();
    let word = |words: &[&str]| part.split('_').any(|word| words.contains(&word));
    let norm = part.contains("norm") || word(&["ln", "layrnorm"]);
    let embedding = part.contains("embed")
        || word(&[
            "emb", "embd", "wte", "wpe", "shared", "token", "tok", "patch", "stem",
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
    } else if word(&["projector", "connector", "merger", "resampler", "qformer"]) {
        Stage::Projector
    } else if has_list && word(&["vision", "visual", "image", "audio", "speech", "feature"]) {
        Stage::Tower
    } else if embedding {
        if norm { Stage::Entry } else { Stage::Embedding }
    } else if word(&["pre", "in", "input", "conv1", "conv2", "bn1"]) {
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

/// Sorts siblings by stage, and then by name with numbers in numeric order.
pub(super) fn sort(units: &mut Vec<Unit>, containers: &HashSet<String>) {
    let mut stages = HashMap::default();
    // All keys share one list, which saves an allocation for each unit.
    let mut levels = Vec::new();
    let mut bounds = vec![0];
    for unit in &*units {
        for (part, prefix) in unit.name.split('.').zip(prefixes(&unit.name)) {
            let stem = part.trim_end_matches(|c: char| c.is_ascii_digit());
            let stage = match stem {
                "" => Stage::Body,
                _ => *(stages.entry(prefix))
                    .or_insert_with(|| stage(part, containers.contains(prefix))),
            };
            levels.push((stage, stem, part[stem.len()..].parse::<u64>().ok()));
        }
        bounds.push(levels.len());
    }
    let mut order: Vec<usize> = (0..units.len()).collect();
    order.sort_by_key(|&unit| &levels[bounds[unit]..bounds[unit + 1]]);
    let mut unsorted: Vec<_> = units.drain(..).map(Some).collect();
    units.extend(order.into_iter().filter_map(|unit| unsorted[unit].take()));
}
