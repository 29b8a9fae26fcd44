//! Device maps that pin children.

use super::*;

#[test]
fn a_map_pins_lists_experts_and_other_children() {
    let model = Description::new(mixture(2));
    let map =
        r#"{"": 0, "layers.0.experts": "cpu", "layers.0.experts.3": 0, "layers.1.experts.4-7": 1}"#;
    let plan = checked(
        &on(&model, "2x1GiB").device_map(map.parse().unwrap()),
        &model,
    );
    let runs = |unit: usize| -> Vec<_> {
        plan.units()[unit]
            .apart
            .iter()
            .map(|it| (it.experts.unwrap(), it.stored))
            .collect()
    };
    assert_eq!(runs(1), [((0, 2), Place::Cpu), ((4, 15), Place::Cpu)]);
    assert_eq!(runs(2), [((4, 7), Place::Gpu(1))]);
    // The room holds them all, and is no larger.
    assert_eq!(plan.device(GPU).unwrap().expert_room, 15 * MIB);
    let again = on(&model, "2x1GiB").device_map(plan.to_json().parse().unwrap());
    assert_eq!(again.plan().unwrap().units(), plan.units());

    // The layers are balanced around these pins, and a streamed child runs where its layer does.
    let plan = mapped(fused(2), gpus(&[GIB, GIB]), r#"{"layers.*.up": "disk"}"#).unwrap();
    assert_eq!(stored(&plan), "0011");
    assert_eq!(first_apart(&plan, 2), Some((Place::Disk, Place::Gpu(1))));
    let plan = mapped(dense(2), gpus(&[GIB]), r#"{"layers.0-1.gate": "cpu"}"#).unwrap();
    assert_eq!(
        (first_apart(&plan, 1), plan.device(GPU).unwrap().slots),
        (STREAMED, 8 * MIB)
    );
}

#[test]
fn a_pinned_layer_keeps_its_children_unless_they_have_keys() {
    let whole = mapped(mixture(1), gpus(&[GIB]), r#"{"layers.0": "cpu"}"#).unwrap();
    assert_eq!(
        (first_apart(&whole, 1), whole.device(GPU).unwrap().slots),
        (None, 34 * MIB)
    );
    let map = r#"{"layers.0": "cpu", "layers.0.experts": "cpu"}"#;
    let cut = mapped(mixture(1), gpus(&[GIB]), map).unwrap();
    assert_eq!(
        (first_apart(&cut, 1), cut.device(GPU).unwrap().slots),
        (STREAMED, 2 * MIB)
    );
}

#[test]
fn a_pin_that_is_no_child_is_refused_with_the_fix() {
    let refusal = |units, map| mapped(units, gpus(&[GIB]), map);
    assert_says(
        refusal(mixture(1), r#"{"": 0, "layers.0.attn": "cpu"}"#),
        "`#[shard(apart)]`",
    );
    let whole = without_children(mixture(1));
    assert_says(
        refusal(whole.clone(), r#"{"layers.0.experts": "cpu"}"#),
        "`cargo shard-lint --fix`",
    );
    assert_says(
        on(&Description::new(whole), "4x12MiB").plan(),
        "`#[shard(apart)]`",
    );
    assert_says(
        refusal(mixture(1), r#"{"layers.0.experts.2": 1}"#),
        "`layers.0.experts.2` on GPU 1, but",
    );
    assert_says(
        refusal(mixture(1), r#"{"layers.*.expert": 0}"#),
        "name nothing",
    );

    let mut units = dense(1);
    let mut bias = weight("layers.0.q.bias", 1);
    bias.child = Some(0);
    units[1].tensors.push(bias);
    assert_says(
        refusal(units, r#"{"": 0, "layers.0.q.bias": "cpu"}"#),
        "cuts `layers.0.q`",
    );
}

#[test]
fn experts_whose_weights_are_scattered_are_named_by_their_field() {
    let units = model(1, |unit| {
        for index in 0..4 {
            let list = "blocks.0.experts".to_owned();
            for matrix in ["up", "down"] {
                let mut tensor = weight(&format!("layers.0.{matrix}.{index}.weight"), MIB);
                tensor.child = Some(index);
                unit.tensors.push(tensor);
            }
            (unit.children).push(Child::new(
                format!("{list}.{index}"),
                ChildKind::Expert { list, index },
            ));
        }
    });
    let model = Description::new(units);
    let run = |map: &str| {
        let plan = checked(&on(&model, "1GiB").device_map(map.parse().unwrap()), &model);
        plan.units()[1].apart[0].experts
    };
    assert_eq!(run(r#"{"blocks.0.experts": "cpu"}"#), Some((0, 3)));
    assert_eq!(run(r#"{"blocks.0.experts.1-2": "cpu"}"#), Some((1, 2)));
    assert_eq!(
        run(r#"{"layers.0.up.3": "cpu", "layers.0.down.3": "cpu"}"#),
        Some((3, 3))
    );
}
