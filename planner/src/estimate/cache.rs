//! The cache of each layer in inference, and what was assumed to count it.

use std::collections::{BTreeMap, BTreeSet};

use super::Habits;
use super::dims::Dims;
use super::memory::Reader;
use super::windows::{Reach, is_listed_as_attention, reach};
use crate::bare::{is_token_table, is_tower};
use crate::config::{class, class_generates, flag, number};
use crate::{Description, Unit, Workload};

pub(super) struct Caches {
    /// For each unit.
    pub bytes: Vec<f64>,
    /// For each unit, whether it is in a group of layers that run for each new token.
    pub decodes: Vec<bool>,
    /// A note for each way in which the count departs from the usual: keys and values for each token in each layer.
    pub notes: Vec<String>,
}

/// The name of a unit's stack, or the unit's own name if it is in no stack.
fn group(unit: &Unit) -> &str {
    unit.stack.as_ref().map_or(&unit.name, |(stack, _)| stack)
}

/// The groups of layers that run once for each new token, and so keep what they saw.
fn decoders<'a>(description: &'a Description, layers: &[&'a Unit]) -> BTreeSet<&'a str> {
    let config = description.config.as_ref();
    let generates = class_generates(config);
    let reads_tokens = config.is_none()
        || number(config, &["vocab_size"]).is_some()
        || description.units.iter().any(is_token_table);
    // Rust code may keep a cache that its class has no use for.
    let reads_once = flag(config, "is_causal") == Some(false)
        || (description.follows_config()
            && class(config).is_some_and(|class| class.contains("MaskedLM")));
    if !generates && (reads_once || !reads_tokens) {
        return BTreeSet::new();
    }
    let decodes = |group: &&str| {
        let says = |word| group.split(['.', '_']).any(|part| part == word);
        says("decoder") || !(says("encoder") || is_tower(group))
    };
    let groups: BTreeSet<&str> = layers
        .iter()
        .map(|unit| group(unit))
        .filter(decodes)
        .collect();
    // Some decoders are named as encoders. A stack that is named for sound or images counts as a decoder only if the
    // model has no other, and the name does not say `encoder`.
    let has_decoder = groups.iter().any(|group| group.contains("decoder"));
    let is_decoder = |stack: &&str| match is_tower(stack) {
        true => groups.is_empty() && !stack.contains("encoder"),
        false => generates && !has_decoder,
    };
    let heaviest = description.main_stack().filter(is_decoder);
    groups.into_iter().chain(heaviest).collect()
}

impl Caches {
    /// Whether any layer keeps something for the next token.
    pub fn generates(&self) -> bool {
        self.bytes.iter().any(|&bytes| bytes > 0.0)
    }

    pub fn new(
        description: &Description,
        dims: &Dims,
        workload: Workload,
        habits: Habits,
        is_layer: impl Fn(&Unit) -> bool,
    ) -> Self {
        let config = description.config.as_ref();
        let layers: Vec<&Unit> = description.units.iter().filter(|u| is_layer(u)).collect();
        let decoders = decoders(description, &layers);
        let mut counts = BTreeMap::<&str, usize>::new();
        for (stack, index) in layers.iter().filter_map(|unit| unit.stack.as_ref()) {
            let count = counts.entry(stack).or_default();
            *count = index.saturating_add(1).max(*count);
        }
        let main = decoders.iter().max_by_key(|&stack| counts.get(stack));
        let reader = Reader::new(description, dims);
        let length = workload.length as f64;
        let source = number(config, &["max_source_positions"]);

        // What was assumed, and of how many layers.
        let mut assumed = BTreeMap::<String, usize>::new();
        let mut widest = 0f64;
        let mut bytes = |unit: &Unit| {
            if !is_layer(unit) || !decoders.contains(group(unit)) {
                return 0.0;
            }
            let mut say = |fact: &str| *assumed.entry(fact.to_owned()).or_default() += 1;
            let mut memory = reader.read(unit);
            let in_main = unit
                .stack
                .as_ref()
                .filter(|(stack, _)| main == Some(&&**stack));
            // Layers that share the weights of their attention are saved with them once, but each has its cache.
            let attends = |(_, index): &(String, usize)| {
                description.follows_config() && is_listed_as_attention(config, *index)
            };
            if memory.own == 0.0 && in_main.is_some_and(attends) {
                memory.own = widest;
            } else if in_main.is_some() {
                widest = widest.max(memory.own);
            }
            let reach = match in_main.filter(|_| memory.own > 0.0) {
                Some((stack, index)) => reach(config, *index, counts[&**stack]),
                None => Reach::All,
            };
            let tokens = match reach {
                Reach::Window(window) if habits.trims_windows && window < length => {
                    say(&format!("only the last {window} tokens"));
                    // Between the calls of one prompt, the window lies behind the call's own tokens.
                    length
                        .min(window + habits.tokens_per_call.or(workload.chunk).unwrap_or(0) as f64)
                }
                Reach::Borrowed if habits.compresses => {
                    say("no keys of their own, since they read an earlier layer's");
                    0.0
                }
                Reach::Unstated if habits.trims_windows => {
                    say("every token, since it cannot tell which layers have the config's window");
                    length
                }
                Reach::Unknown(kind) => {
                    say(&format!(
                        "every token, since it cannot tell what `{kind}` keeps"
                    ));
                    length
                }
                Reach::Window(window) if description.follows_config() && window < length => {
                    say(&format!("every token, though their window is {window}"));
                    length
                }
                _ => length,
            };
            let width = match memory.latent {
                Some(latent) if habits.compresses => {
                    say("a compressed latent for each token");
                    latent
                }
                Some(_) => {
                    say("keys and values expanded from their latent");
                    memory.own
                }
                None => memory.own,
            };
            if memory.is_guessed && config.is_some() {
                say("a guess, since it cannot tell from their weights what they keep");
            }
            if memory.is_recurrent() {
                say("a recurrent state of fixed size");
            }
            match source {
                _ if memory.cross == 0.0 => {}
                Some(source) => say(&format!("cross-attention to {source} positions")),
                None if description.follows_config() => {
                    say("cross-attention to an input of the workload's length")
                }
                None => {}
            }
            let elements = tokens * width + source.unwrap_or(length) * memory.cross + memory.state;
            workload.batch as f64
                * (elements * dims.element_bytes + memory.f32_state * dims.element_bytes.max(4.0))
        };
        let bytes: Vec<f64> = description.units.iter().map(&mut bytes).collect();

        let mut notes: Vec<String> = (assumed.into_iter())
            .map(|(fact, count)| {
                let s = if count == 1 { "" } else { "s" };
                format!("For the cache of {count} layer{s}, the estimate counts {fact}.")
            })
            .collect();
        let is_idle_tower = |stack: &&str| !decoders.contains(stack) && is_tower(stack);
        let towers: Vec<&str> = counts.keys().copied().filter(is_idle_tower).collect();
        if bytes.iter().all(|&bytes| bytes == 0.0) {
            notes.push(
                "No cache is counted, since no layer was found that generates token by token. \
                 If one does, measure a profile."
                    .into(),
            );
        } else if !towers.is_empty() {
            notes.push(format!("No cache is counted for {}.", towers.join(" or ")));
        } else if config.is_none() && description.assumed {
            notes.push(
                "With no config.json, the cache and the attention heads are guessed from shapes."
                    .into(),
            );
        }
        let decodes = (description.units.iter()).map(|unit| decoders.contains(group(unit)));
        Self {
            bytes,
            decodes: decodes.collect(),
            notes,
        }
    }
}
