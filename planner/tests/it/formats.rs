//! The stored formats, replay, and the other outputs.

use shardable_planner::{Description, MaxMemory, Plan, Planner, Profile, TensorKind, Ties, Unit};

use crate::common::*;

/// Files of format 1. Every later release must read them, so they are never regenerated.
pub const DESCRIPTION: &str = include_str!("../fixtures/description-v1.json");
pub const PROFILE: &str = include_str!("../fixtures/profile-v1.json");
pub const PLAN: &str = include_str!("../fixtures/plan-v1.json");

fn budgets() -> MaxMemory {
    "2x5GiB,cpu=2GiB,disk=1TB".parse().unwrap()
}

fn fixture_plan() -> Plan {
    let model = Description::from_json(DESCRIPTION).unwrap();
    let profile = Profile::from_json(PROFILE).unwrap();
    Planner::new(&model, budgets())
        .profile(profile)
        .plan()
        .unwrap()
}

#[test]
fn files_of_format_1_are_read_and_written_unchanged() {
    let model = Description::from_json(DESCRIPTION).unwrap();
    assert_eq!(model.to_json(), DESCRIPTION);
    assert_eq!(Profile::from_json(PROFILE).unwrap().to_json(), PROFILE);
    assert_eq!(fixture_plan().to_json(), PLAN);
    let stored = Plan::from_json(PLAN).unwrap();
    assert_eq!(
        Planner::new(&model, budgets()).replay(&stored).unwrap(),
        stored
    );
}

#[test]
fn a_plan_is_its_own_snapshot() {
    insta::assert_snapshot!(fixture_plan());
}

#[test]
fn a_file_of_another_version_or_kind_is_named_as_such() {
    assert_says(
        Plan::from_json(r#"{"format": 3}"#),
        "has format 3, and this release reads up to format 2",
    );
    assert_says(Plan::from_json(PROFILE), "this is a profile, not a plan");
    assert_says(Description::from_json("{}"), "no `format` field");
    assert_says(Profile::from_json(&PROFILE[..100]), "EOF");
}

#[test]
fn replay_refuses_a_model_that_has_changed() {
    let made = plan(decoder(10, 2, 10), gpus(&[100; 2]));
    let replay = |units| Planner::new(&Description::new(units), gpus(&[100; 2])).replay(&made);
    assert_says(replay(decoder(10, 3, 10)), "it had 4 units and now has 5");
    assert_says(
        replay(decoder(10, 2, 20)),
        "`layers.0` was 10 B and is now 20 B",
    );
    let mut glued = decoder(10, 2, 10);
    glued[2].glued = true;
    assert_says(replay(glued), "the model has changed");
}

#[test]
fn replay_refuses_devices_that_are_absent_or_too_small_and_a_plan_that_was_edited() {
    let model = Description::new(decoder(10, 2, 10));
    let made = Planner::new(&model, gpus(&[100; 2])).plan().unwrap();
    let replay = |budgets: &[u64], plan| Planner::new(&model, gpus(budgets)).replay(plan);
    assert_says(replay(&[100], &made), "GPU 1, which is not available");
    assert_eq!(replay(&[100, 15], &made).unwrap_err().shortfall(), Some(5));
    let edited = Plan::from_json(&made.to_json().replace("\"head\": 1", "\"head\": 0")).unwrap();
    assert_says(replay(&[100; 2], &edited), "was edited");
}

#[test]
fn replay_counts_todays_buffers() {
    let made = plan(decoder(10, 2, 10), gpus(&[100; 2]));
    let mut units = decoder(10, 2, 10);
    units[1]
        .tensors
        .push(tensor("rope", 90, TensorKind::Buffer));
    let replayed = Planner::new(&Description::new(units), gpus(&[100; 2])).replay(&made);
    assert_eq!(replayed.unwrap_err().shortfall(), Some(10));
}

#[test]
fn a_plan_of_the_bare_checkpoint_replays_on_the_model_unless_it_cuts_a_whole_unit() {
    let units = decoder(10, 4, 10);
    let tensors: Vec<_> = units.iter().flat_map(|unit| unit.tensors.clone()).collect();
    let bare = Description::from_checkpoint(tensors.clone(), None);
    let made = Planner::new(&bare, gpus(&[100, 200])).plan().unwrap();
    let replay = |units| Planner::new(&Description::new(units), gpus(&[100; 2])).replay(&made);
    assert_eq!(stored(&replay(units).unwrap()), "001111");
    assert_says(replay(vec![Unit::new("all", tensors)]), "cuts `all`");
    assert_says(replay(decoder(10, 5, 10)), "the model has changed");
}

#[test]
fn names_stay_text_in_every_output() {
    let name = "<b>&\"\u{1b}[31m\n";
    let plan = plan(vec![unit(name, 1)], gpus(&[9]));
    assert!(plan.to_string().contains(r#"<b>&"\u{1b}[31m\n"#));
    assert!(plan.to_svg().contains(r"&lt;b&gt;&amp;&quot;\u{1b}[31m\n"));
    assert_eq!(
        Plan::from_json(&plan.to_json()).unwrap().units()[0].name,
        name
    );
}

#[test]
fn the_vllm_partition_needs_one_stack_on_gpus_in_order() {
    let model = Description::new(tied_decoder(20, 8, 10));
    let planner = Planner::new(&model, gpus(&[100; 3]));
    assert_eq!(
        planner
            .clone()
            .ties(Ties::Copied)
            .plan()
            .unwrap()
            .to_vllm()
            .unwrap(),
        "2,4,2"
    );
    assert_says(
        planner.ties(Ties::OneCopy).plan().unwrap().to_vllm(),
        "goes back to GPU 0 for `head`",
    );
    assert_says(fixture_plan().to_vllm(), "has only GPUs");
    let two = stack("encoder", 2, 10)
        .chain(stack("decoder", 2, 11))
        .collect();
    assert_says(plan(two, gpus(&[99; 4])).to_vllm(), "partitions one stack");
}
