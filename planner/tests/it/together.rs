//! Several models that share the devices.

use shardable_planner::{Description, Place, Plan, Planner};

use crate::common::{GIB, assert_says, decoder, gpus, peaks, stored, tied_decoder};

/// Two of 6 GiB with the same names inside, and one of 4 GiB.
fn pipeline() -> Vec<(&'static str, Description)> {
    let model = |layers| Description::new(decoder(GIB, layers, GIB));
    vec![("text", model(4)), ("unet", model(4)), ("vae", model(2))]
}

#[test]
fn they_are_balanced_as_one_and_each_replays_its_part() {
    let (all, budgets) = (
        Description::together(pipeline()).unwrap(),
        gpus(&[4 * GIB; 4]),
    );
    let plan = Planner::new(&all, budgets.clone()).plan().unwrap();
    assert_eq!(peaks(&plan), [4 * GIB; 4]);
    assert_eq!(plan.units()[7].name, "unet.layers.0");
    let plan = Plan::from_json(&plan.to_json()).unwrap();
    for ((name, model), places) in pipeline().iter().zip(["000011", "112222", "3333"]) {
        let replayed = Planner::new(model, budgets.clone()).replay(&plan.part(name).unwrap());
        assert_eq!(stored(&replayed.unwrap()), places);
    }
    assert_eq!(Description::from_json(&all.to_json()).unwrap(), all);
    assert_says(plan.part("clip"), "it has text, unet, vae");
}

#[test]
fn weights_are_tied_within_a_model_and_never_between_two() {
    let model = Description::new(tied_decoder(GIB, 1, GIB));
    let all = Description::together([("a", model.clone()), ("b", model)]).unwrap();
    let plan = Planner::new(&all, gpus(&[9 * GIB])).plan().unwrap();
    assert_eq!(peaks(&plan), [4 * GIB]);
}

#[test]
fn each_offloaded_model_has_its_own_room() {
    let all = Description::together(pipeline()).unwrap();
    for budget in 6..16 {
        let budgets = gpus(&[budget * GIB]).cpu(64 * GIB);
        let plan = Planner::new(&all, budgets).plan().unwrap();
        let peak = |plan: &Plan| plan.device(Place::Gpu(0)).map_or(0, |usage| usage.peak);
        let parts = pipeline()
            .into_iter()
            .map(|(name, _)| peak(&plan.part(name).unwrap()));
        assert_eq!(parts.sum::<u64>(), peak(&plan));
        assert!(peak(&plan) <= budget * GIB, "{plan}");
    }
}

#[test]
fn each_needs_a_name_of_its_own() {
    let model = Description::new(decoder(GIB, 1, GIB));
    for names in [["a", "a"], ["a", ""], ["a", "b.c"]] {
        let named = names.map(|name| (name, model.clone()));
        assert_says(Description::together(named), "cannot name a model");
    }
}
