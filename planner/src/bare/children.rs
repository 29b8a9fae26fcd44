//! Finds the routed experts of a layer by the names of its tensors.

use std::collections::BTreeMap;

use super::index;
use crate::paths::{is_under, prefixes};
use crate::{Child, ChildKind, TensorSpec, Unit};

/// Whether a module by this name holds routed experts. Every token uses the shared ones.
fn holds_experts(module: &str) -> bool {
    let module = module.to_ascii_lowercase();
    (module.ends_with("experts") || module.ends_with("_exps")) && !module.contains("shared")
}

/// The expert that a tensor of this unit is part of: its list, its place there, and its name.
fn expert<'a>(unit: &str, key: &'a str) -> Option<(&'a str, usize, &'a str)> {
    let mut inside = prefixes(key).filter(|prefix| prefix.len() > unit.len());
    inside.find_map(|name| {
        let (list, last) = name.rsplit_once('.')?;
        let index = index(last.strip_prefix("expert_").unwrap_or(last))?;
        let module = list.rsplit('.').next()?;
        // Early GGUF files number each matrix of an expert by itself.
        let is_list = holds_experts(module) || ["ffn_gate", "ffn_up", "ffn_down"].contains(&module);
        (is_list && list.len() > unit.len()).then_some((list, index, name))
    })
}

/// The name of a tensor that stacks one matrix of each expert, and how many there are.
fn fused<'a>(unit: &str, tensor: &'a TensorSpec) -> Option<(&'a str, usize)> {
    let mut inside = tensor.key.get(unit.len()..)?.split('.');
    let name = tensor.key.strip_suffix(".weight").unwrap_or(&tensor.key);
    match tensor.shape[..] {
        [experts @ 2..=Child::MOST_EXPERTS, _, _, ..] if inside.any(holds_experts) => {
            Some((name, experts))
        }
        _ => None,
    }
}

/// Makes a child of each expert, and of each fused weight with its bias and scales.
pub(super) fn add(unit: &mut Unit) {
    let (mut listed, mut stacked) = (BTreeMap::new(), BTreeMap::new());
    for tensor in &unit.tensors {
        if let Some((list, index, name)) = expert(&unit.name, &tensor.key) {
            listed.insert((list, index), name);
        } else if let Some((name, experts)) = fused(&unit.name, tensor) {
            stacked.insert(name, experts);
        }
    }
    let outermost = (stacked.iter())
        .filter(|(name, _)| {
            !stacked
                .keys()
                .any(|other| other != *name && is_under(name, other))
        })
        .map(|(&name, &experts)| Child::new(name, ChildKind::Fused { experts }));
    let expert = |((list, index), name): ((&str, usize), &str)| {
        let list = list.to_owned();
        Child::new(name, ChildKind::Expert { list, index })
    };
    unit.children = listed.into_iter().map(expert).chain(outermost).collect();

    let names = unit.children.iter().map(|child| child.name.as_str());
    let places: BTreeMap<&str, usize> = names.zip(0..).collect();
    for tensor in unit.tensors.iter_mut().filter(|_| !places.is_empty()) {
        tensor.child = prefixes(&tensor.key)
            .rev()
            .find_map(|prefix| places.get(prefix).copied());
    }
}
