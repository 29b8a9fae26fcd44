//! Layers that guess further tokens. They are loaded only for speculative decoding, so no plan holds them.

use super::is_tower;
use crate::config::{number, settings};
use crate::paths::{is_under, prefixes};
use crate::{Description, Unit};

fn says_draft(name: &str) -> bool {
    const WORDS: [&str; 7] = [
        "mtp",
        "nextn",
        "draft",
        "drafter",
        "eagle",
        "medusa",
        "speculator",
    ];
    let mut words = name
        .split(['.', '_'])
        .map(|word| word.trim_end_matches(|c: char| c.is_ascii_digit()));
    words.any(|word| WORDS.iter().any(|it| it.eq_ignore_ascii_case(word)))
}

/// Whether a layer has the parts that join a hidden state with the next token's embedding.
fn joins_next_token(unit: &Unit) -> bool {
    let mut own_names = unit.weights().map(|weight| &weight.key[unit.name.len()..]);
    own_names.any(|name| says_draft(name) || name.contains(".eh_proj.") || name.contains(".enorm."))
}

/// Moves the drafting layers, and what belongs to them, among the unused tensors.
pub(super) fn set_aside(description: &mut Description) {
    let Some(main) = description.main_stack().map(str::to_owned) else {
        return;
    };
    let config = description.config.as_ref();
    let counts_layers =
        |key: &str| says_draft(key) && (key.ends_with("layers") || key.ends_with("modules"));
    let stated = settings(config).filter(|(key, _)| counts_layers(key));
    let stated = stated.filter_map(|(key, _)| number(config, &[key])).next();
    let depth = number(config, &["num_hidden_layers"]).unwrap_or(f64::INFINITY);
    let layers = |name: &str| {
        let of_stack = |unit: &&Unit| unit.stack.as_ref().is_some_and(|(stack, _)| stack == name);
        description
            .units
            .iter()
            .filter(of_stack)
            .collect::<Vec<_>>()
    };

    // A stack under any name drafts if it is as long as the config says, and its layers are like the model's.
    let own_names = |unit: &Unit| -> Vec<String> {
        let matrices = unit.weights().filter(|weight| weight.shape.len() > 1);
        matrices
            .map(|weight| weight.key[unit.name.len()..].to_owned())
            .collect()
    };
    let usual = layers(&main)
        .last()
        .map(|unit| own_names(unit))
        .unwrap_or_default();
    let is_like_main = |unit: &Unit| {
        own_names(unit)
            .iter()
            .any(|own| usual.iter().any(|it| own.ends_with(it)))
    };
    let firsts = description
        .units
        .iter()
        .filter_map(|unit| match &unit.stack {
            Some((stack, 0)) if *stack != main && !is_tower(stack) => Some((stack, unit)),
            _ => None,
        });
    let drafts = firsts.filter(|(stack, first)| {
        stated.is_some_and(|it| is_like_main(first) && it == layers(stack).len() as f64)
    });
    let modules =
        drafts.filter_map(|(stack, _)| prefixes(stack).find(|prefix| !is_under(&main, prefix)));
    let modules: Vec<String> = modules.map(str::to_owned).collect();

    let drafts = |unit: &mut Unit| match &unit.stack {
        Some((stack, index)) if *stack == main => {
            *index as f64 >= depth && (stated.is_some() || joins_next_token(unit))
        }
        // A checkpoint may be a draft model by itself.
        _ => {
            (says_draft(&unit.name) && !says_draft(&main))
                || modules.iter().any(|it| is_under(&unit.name, it))
        }
    };
    let aside: Vec<Unit> = description.units.extract_if(.., drafts).collect();
    description
        .unused
        .extend(aside.into_iter().flat_map(|unit| unit.tensors));
}
