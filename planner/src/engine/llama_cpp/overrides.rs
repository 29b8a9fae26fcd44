//! The flags that keep experts on the CPU while their layers are on GPUs.

use super::units::layer_of;
use crate::{Child, ChildKind, Description, Place, Placement, Unit};

/// The matrices that `--n-cpu-moe` moves in every release.
const USUAL: [&str; 3] = ["gate", "up", "down"];

/// Which matrix of the experts a child is. Its name goes into a pattern and then into a shell, so it has to be plain.
pub(crate) fn matrix(child: &Child) -> Option<&str> {
    let (layer, own) = child.name.strip_prefix("blk.")?.split_once('.')?;
    let matrix = own.strip_prefix("ffn_")?.strip_suffix("_exps")?;
    let is_plain =
        (layer.chars().chain(matrix.chars())).all(|c| c.is_ascii_alphanumeric() || c == '_');
    (is_plain && matches!(child.kind, ChildKind::Fused { .. })).then_some(matrix)
}

/// `--n-cpu-moe` for the first layers, as far as that says the truth, and `--override-tensor` for the rest.
pub(crate) fn flags(description: &Description, placements: &[Placement]) -> Vec<String> {
    let (mut first_layers, mut is_in_first, mut patterns) = (0, true, Vec::new());
    for (unit, placement) in description.units.iter().zip(placements) {
        let is_apart = |child: &&Child| placement.of_child(child).is_some();
        let apart: Vec<&Child> = unit.children.iter().filter(is_apart).collect();
        let is_usual = |child: &Child| matrix(child).is_some_and(|it| USUAL.contains(&it));
        let has_only = |unit: &Unit, test: &dyn Fn(&Child) -> bool| {
            let mut experts = unit.weights().filter(|it| it.key.contains("exps"));
            experts.all(|it| it.child.is_some_and(|child| test(&unit.children[child])))
        };
        is_in_first &=
            placement.stored == Place::Cpu || has_only(unit, &|it| is_apart(&it) && is_usual(it));
        // The patterns have nothing that a shell would act on, so they need no quotes. A dot matches itself too.
        match layer_of(unit) {
            _ if apart.is_empty() => {}
            Some(layer) if is_in_first => first_layers = layer + 1,
            Some(layer) if has_only(unit, &|it| is_apart(&it)) => {
                patterns.push(format!("blk.{layer}.ffn_.+_exps=CPU"))
            }
            _ => patterns.extend(apart.iter().map(|child| format!("{}=CPU", child.name))),
        }
    }
    let counted = (first_layers > 0).then(|| format!("--n-cpu-moe {first_layers}"));
    let named = (!patterns.is_empty()).then(|| format!("--override-tensor {}", patterns.join(",")));
    counted.into_iter().chain(named).collect()
}
