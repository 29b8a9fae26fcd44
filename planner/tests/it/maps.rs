//! Device maps that users give, and the ones that plans give back.

use shardable_planner::{Description, Place, Planner, TensorKind, Unit};

use crate::common::*;

fn on_two(map: &str) -> Result<String, shardable_planner::PlanError> {
    mapped(decoder(10, 12, 10), gpus(&[1000; 2]), map).map(|plan| stored(&plan))
}

#[test]
fn a_prefix_ends_at_a_dot() {
    assert_eq!(
        on_two(r#"{"": 0, "layers.1": 1}"#).unwrap(),
        "00100000000000"
    );
}

#[test]
fn layer_ranges_have_several_spellings_and_the_other_units_follow_their_neighbours() {
    for map in [
        "0=0-9,1=10-11",
        "cuda:0=0-4,5-9, cuda:1=10,11",
        r#"{"0": "0-9", "1": [10, 11]}"#,
        r#"{"layers": 0.0, "layers.10-11": 1.0}"#,
        r#"{"0": ["0–9"], "1": "10,11"}"#,
        r#"{"layers.0-9": "cuda:0", "layers.10-11": "1"}"#,
    ] {
        assert_eq!(on_two(map).unwrap(), "00000000000111", "{map}");
    }
}

#[test]
fn layer_numbers_apply_to_both_stacks_of_an_encoder_decoder() {
    let units = stack("encoder", 4, 10)
        .chain(stack("decoder", 4, 20))
        .chain(stack("neck", 2, 1));
    let plan = mapped(units.collect(), gpus(&[1000; 2]), "0=0,1=1-3").unwrap();
    assert_eq!(stored(&plan)[..8], *"01110111");
}

#[test]
fn units_pinned_to_the_cpu_relieve_every_gpu() {
    assert_eq!(on_two("cpu=0-3").unwrap(), "0cccc000011111");
}

#[test]
fn a_pin_can_change_the_order_of_the_gpus_to_keep_them_contiguous() {
    assert_eq!(on_two(r#"{"head": 0}"#).unwrap(), "11111110000000");
    assert_eq!(
        on_two(r#"{"embed": 0, "head": 0}"#).unwrap(),
        "00000011111110"
    );
}

#[test]
fn a_map_that_cuts_a_whole_struct_is_refused() {
    let cut = "cuts `layers.3`, which is a whole `Block`";
    assert_says(on_two(r#"{"layers.3.attn": 0, "layers.3.mlp": 1}"#), cut);
    assert_says(on_two(r#"{"": 0, "layers.3.mlp": 1}"#), cut);
    assert_says(
        on_two(r#"{"layers.3.mlp": 1}"#),
        "`layers.3.attn.weight` is left out",
    );
    assert!(on_two(r#"{"layers.3.attn": 1, "layers.3.mlp": 1}"#).is_ok());

    let mut units = decoder(10, 2, 10);
    units[3].glued = true;
    let map = r#"{"layers.1": 0, "head": 1}"#;
    assert_says(
        mapped(units, gpus(&[100; 2]), map),
        "allows no cut between them",
    );
}

#[test]
fn a_map_that_names_nothing_is_refused() {
    assert_says(
        on_two(r#"{"layers.12": 0}"#),
        "from `layers.0` to `layers.11`",
    );
    assert_says(on_two(r#"{"layer": 0, "haed": 1}"#), "`haed`");
    assert_says(on_two(r#"{"layers.0-99999999999": 0}"#), "`layers.12`");
    assert_says(on_two("0=0-12"), "`layers` has layers 0-11");
    assert_says(on_two(r#"{"head": 2}"#), "on GPU 2, but the GPUs are 0, 1");
    let units = stack("model.layers", 2, 1).collect();
    assert_says(
        mapped(units, gpus(&[9]), r#"{"layers.1": 0}"#),
        "did you mean `model.layers.1`?",
    );
}

#[test]
fn a_map_that_contradicts_itself_is_refused() {
    assert_says(
        on_two(r#"{"head": 0, "head": 1}"#),
        "`head` on both GPU 0 and GPU 1",
    );
    assert_says(on_two("0=0-5,1=5-11"), "layer 5 on both");
}

#[test]
fn accelerates_entries_for_modules_without_weights_are_passed_over() {
    let plan = mapped(decoder(1, 2, 1), gpus(&[9]), r#"{"": 0, "rotary_emb": 0}"#).unwrap();
    assert!(plan.notes()[0].contains("rotary_emb"));
}

#[test]
fn a_map_that_separates_tied_weights_copies_them_and_only_a_map_copies_trainable_ones() {
    let map = r#"{"embed": 0, "layers": 0, "head": 1}"#;
    let mut units = tied_decoder(40, 2, 10);
    assert_eq!(
        peaks(&mapped(units.clone(), gpus(&[100; 2]), map).unwrap()),
        [60, 40]
    );
    for user in [0, 3] {
        units[user].tensors[0].kind = TensorKind::Trainable;
    }
    assert_eq!(
        peaks(&mapped(units.clone(), gpus(&[100; 2]), map).unwrap()),
        [60, 40]
    );
    assert_eq!(
        stored(&mapped(units, gpus(&[100; 2]), "0=0,1=1").unwrap()),
        "0010"
    );
}

#[test]
fn a_tied_weight_pinned_to_the_disk_stays_in_memory_and_the_plan_says_so() {
    let plan = mapped(tied_decoder(40, 2, 10), gpus(&[]), r#"{"": "disk"}"#).unwrap();
    assert_eq!(stored(&plan), "cddc");
    assert!(plan.notes()[0].starts_with("embed cannot be streamed"));
}

#[test]
fn a_map_that_overfills_a_gpu_does_not_fit() {
    let result = mapped(decoder(10, 4, 10), gpus(&[40, 40]), r#"{"": 0}"#);
    assert_eq!(result.clone().unwrap_err().shortfall(), Some(20));
    assert_says(result, "no device map");
}

#[test]
fn a_plans_map_covers_every_tensor_whatever_the_units_are_called() {
    let units = vec![
        Unit::new("model", vec![weight("model.token", 10)]),
        Unit::new(
            "stem",
            vec![weight("model.conv.weight", 5), weight("model.bn.weight", 5)],
        ),
        Unit::new("model.proj", vec![weight("model.proj.weight", 10)]),
        Unit::new("model.proj#2", vec![weight("model.proj.weight.scale", 10)]),
    ];
    let unused = vec![
        weight("vision.a.weight", 1),
        weight("vision.b.weight", 1),
        weight("model.old", 1),
    ];
    let model = Description::new(units).with_unused(unused);
    let planner = Planner::new(&model, gpus(&[10; 4]));
    let plan = planner.plan().unwrap();
    for (gpu, unit) in model.units().iter().enumerate() {
        for tensor in &unit.tensors {
            assert_eq!(
                lookup(&plan, &tensor.key),
                Some(Place::Gpu(gpu)),
                "{}",
                tensor.key
            );
        }
    }
    assert!(lookup(&plan, "vision.b.weight").is_some() && lookup(&plan, "model.old").is_some());
    let again = planner
        .device_map(plan.to_json().parse().unwrap())
        .plan()
        .unwrap();
    assert_eq!(again.units(), plan.units());
}
