//! Balance, ties, and the error for a model that does not fit.

use shardable_planner::{Description, MaxMemory, Planner, Strategy, TensorKind, Unit};

use crate::common::*;

#[test]
fn each_strategy_has_accelerates_intent() {
    let model = Description::new(decoder(10, 10, 10));
    let with = |strategy, budget| {
        let planner = Planner::new(&model, gpus(&[budget; 3])).strategy(strategy);
        stored(&planner.plan().unwrap())
    };
    assert_eq!(with(Strategy::Auto, 1000), "000011112222");
    assert_eq!(with(Strategy::Balanced, 1000), "000011112222");
    assert_eq!(with(Strategy::BalancedLow0, 1000), "111111222222");
    assert_eq!(with(Strategy::BalancedLow0, 50), "001111122222");
    assert_eq!(with(Strategy::Sequential, 1000), "000000000000");
    assert_eq!(with(Strategy::Sequential, 50), "000001111122");
}

#[test]
fn unequal_gpus_are_filled_to_the_same_share() {
    assert_eq!(
        peaks(&plan(decoder(10, 10, 10), gpus(&[300, 100]))),
        [90, 30]
    );
}

#[test]
fn a_first_unit_larger_than_an_equal_share_leaves_no_gpu_empty() {
    let units = [unit("embed", 100)]
        .into_iter()
        .chain(stack("layers", 6, 10));
    assert_eq!(stored(&plan(units.collect(), gpus(&[500; 4]))), "0112233");
}

#[test]
fn nothing_spills_while_the_gpus_alone_suffice() {
    let plan = plan(decoder(30, 4, 10), gpus(&[50, 50]).cpu(GIB).disk(GIB));
    assert_eq!(stored(&plan), "000111");
}

#[test]
fn a_gpu_that_reports_no_memory_is_left_unused() {
    assert_eq!(
        stored(&plan(decoder(10, 2, 10), gpus(&[100, 0, 100]))),
        "0022"
    );
    let model = Description::new(decoder(10, 2, 10));
    assert_says(Planner::new(&model, gpus(&[0, 0])).plan(), "and has 0 B");
    assert_eq!(
        stored(&plan(decoder(10, 2, 10), gpus(&[0]).cpu(100))),
        "cccc"
    );
}

#[test]
fn a_large_tied_weight_is_kept_once() {
    let plan = plan(tied_decoder(40, 8, 10), gpus(&[100, 100]));
    assert_eq!(
        (stored(&plan), peaks(&plan)),
        ("0001111110".into(), vec![60, 60])
    );
}

#[test]
fn a_tied_weight_is_copied_when_its_users_are_too_large_for_one_gpu() {
    let mut units = tied_decoder(10, 2, 10);
    units[0].tensors.push(weight("embed.positions", 50));
    units[3].tensors.push(weight("head.dense", 50));
    let plan = plan(units, gpus(&[100, 100]));
    assert_eq!((stored(&plan), peaks(&plan)), ("0011".into(), vec![70, 70]));
}

#[test]
fn a_tied_weight_goes_to_the_only_gpu_that_can_hold_it() {
    let plan = plan(tied_decoder(50, 4, 10), gpus(&[20, 50, 20]));
    assert_eq!(stored(&plan), "100221");
}

#[test]
fn a_three_way_tie_is_charged_once() {
    let user = |name| Unit::new(name, vec![weight("shared.weight", 40)]);
    let units = ([user("encoder.embed")]
        .into_iter()
        .chain(stack("encoder.block", 2, 10)))
    .chain([user("decoder.embed")])
    .chain(stack("decoder.block", 2, 10))
    .chain([user("head")]);
    let plan = plan(units.collect(), gpus(&[40, 40]));
    assert_eq!(stored(&plan), "0110110");
}

#[test]
fn two_stacks_that_share_every_layer_are_stored_once() {
    let encoder: Vec<Unit> = stack("encoder", 4, 10).collect();
    let decoder = stack("decoder", 4, 10)
        .zip(encoder.clone())
        .map(|(mut layer, twin)| {
            layer.tensors = twin.tensors;
            layer
        });
    let plan = plan(
        encoder.into_iter().chain(decoder).collect(),
        gpus(&[20, 20]),
    );
    assert_eq!(
        (stored(&plan), peaks(&plan)),
        ("00110011".into(), vec![20, 20])
    );
}

#[test]
fn a_shared_buffer_is_charged_to_each_gpu_and_binds_no_units() {
    let mut units: Vec<Unit> = stack("layers", 4, 10).collect();
    for layer in &mut units {
        layer.tensors.push(tensor("rope", 100, TensorKind::Buffer));
    }
    assert_eq!(peaks(&plan(units, gpus(&[200, 200]))), [120, 120]);
}

#[test]
fn a_model_with_no_gpu_and_no_budget_runs_on_the_cpu() {
    assert_eq!(stored(&plan(decoder(10, 2, 10), MaxMemory::new())), "cccc");
    assert_eq!(stored(&plan(Vec::new(), gpus(&[10]))), "");
}

#[test]
fn headroom_is_kept_free_and_does_not_move_the_cuts() {
    let model = Description::new(decoder(20, 8, 10));
    let with = |budget| {
        Planner::new(&model, gpus(&[budget; 3]))
            .headroom(0.1)
            .plan()
    };
    assert_eq!(stored(&with(1000).unwrap()), "0001111222");
    assert_says(with(42), "plus 4 B of headroom");
    assert_says(with(42), "a smaller headroom");
    assert_says(
        Planner::new(&model, gpus(&[9])).headroom(f64::NAN).plan(),
        "not a share",
    );
}

#[test]
fn a_model_that_does_not_fit_is_told_by_how_much_and_what_would() {
    let model = Description::new(decoder(2 * GIB, 24, GIB));
    let error = Planner::new(&model, gpus(&[12 * GIB; 2]))
        .plan()
        .unwrap_err();
    assert_eq!(error.shortfall(), Some(2 * GIB));
    insta::assert_snapshot!(error, @r"
    the model does not fit: at best GPU 0 needs 14.00 GiB and has 12.00 GiB, so it is 2.00 GiB short
    in all it needs 28.00 GiB, and the budgets add up to 24.00 GiB
    it would fit with any of:
      larger GPUs: 2x14.00GiB
      more GPUs: 3x12.00GiB
      offload to host memory: cpu=4.00GiB
      offload to disk: disk=6.00GiB
    ");
    for remedy in error.to_string().lines().skip(3) {
        let budgets = match remedy.rsplit_once(": ").unwrap().1 {
            tier if tier.contains('=') => format!("2x12GiB,{tier}"),
            gpus => gpus.to_owned(),
        };
        Planner::new(&model, budgets.parse().unwrap())
            .plan()
            .unwrap();
    }
}

#[test]
fn a_chain_of_many_units_is_cut_exactly() {
    let units = [unit("embed", 1_000_000)]
        .into_iter()
        .chain(stack("layers", 9_000, 2));
    let plan = plan(units.collect(), gpus(&[GIB; 4]));
    assert_eq!(peaks(&plan), [1_000_000, 6_000, 6_000, 6_000]);
}
