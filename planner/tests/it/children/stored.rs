//! Plans and descriptions with children, as files.

use super::*;

#[test]
fn a_cut_plan_is_format_2_and_replays_only_with_its_children() {
    let stored = include_str!("../../fixtures/plan-v2.json");
    let model = Description::new(mixture(2));
    let planner = on(&model, "0=24MiB,cpu=1GiB");
    assert_eq!(planner.plan().unwrap().to_json(), stored);
    assert!(stored.contains("\"format\": 2"));
    let plan = Plan::from_json(stored).unwrap();

    let whole = Description::new(without_children(mixture(2)));
    assert_says(on(&whole, "24MiB").replay(&plan), "declares no such child");
    let old = on(&whole, "0=24MiB,cpu=1GiB").plan().unwrap();
    assert_eq!(planner.replay(&old).unwrap(), old);
    let edited = Plan::from_json(&stored.replace("15\n", "14\n")).unwrap();
    assert_says(planner.replay(&edited), "was edited");

    // The room shrinks with the budget, down to two experts, and does not grow.
    let room = |budget| {
        Ok(on(&model, budget)
            .replay(&plan)?
            .device(GPU)
            .unwrap()
            .expert_room)
    };
    assert_eq!([room("1GiB"), room("23MiB")], [Ok(4 * MIB), Ok(3 * MIB)]);
    assert_says(room("21MiB"), "no longer fits");
}

#[test]
fn bad_children_are_refused() {
    type Damage = fn(&mut Vec<Unit>);
    let cases: [(Damage, &str); 6] = [
        (
            |units| units[1].tensors[0].child = Some(16),
            "which has 16 children",
        ),
        (
            |units| units[2].children[0].name = "layers.0.experts.0".into(),
            "two children named",
        ),
        (
            |units| units[1].children[1].kind = units[1].children[0].kind.clone(),
            "expert 0 of",
        ),
        (
            |units| units[1].children[0].kind = ChildKind::Fused { experts: 0 },
            "0 experts",
        ),
        (
            |units| units[0].tensors[0].key = "layers.0.experts.0.weight".into(),
            "can share no weight",
        ),
        (
            |units| units[1].tensors[3].key = "layers.0.experts.0.weight".into(),
            "can share no weight",
        ),
    ];
    for (damage, words) in cases {
        let mut units = mixture(2);
        damage(&mut units);
        let model = Description::new(units);
        assert_says(on(&model, "0=8MiB,cpu=1GiB").plan(), words);
        assert_says(Description::from_json(&model.to_json()), words);
    }
}
