//! The loader asks the driver which cards the GPUs are.

use shardable::{Loader, Place, Plan, Strategy};
use shardable_models::llama::Llama;
use shardable_tests::golden::Model;
use shardable_tests::gpus::{GIB, Setup, assert_fails, take};
use shardable_tests::sparse::sparse_checkpoint;
use shardable_tests::speed::timed_machine;

fn plan(configure: impl FnOnce(Loader) -> Loader) -> Result<Plan, shardable::Error> {
    let checkpoint = sparse_checkpoint("llama-3.2-1b");
    configure(Loader::open(&checkpoint)?).plan(|vb| Llama::build(checkpoint.path(), vb))
}

fn in_sizes(loader: Loader) -> Loader {
    loader.max_memory("2x8GiB".parse().unwrap())
}

#[test]
fn the_fastest_plan_leaves_the_slow_card_out() -> Result<(), shardable::Error> {
    let stated = "Ours (memory 24GiB bandwidth 2000GB/s arithmetic 300TFLOPS link 25GB/s)";
    for quick in ["RTX 4090", stated] {
        let _gpus = timed_machine(&format!("RTX 3060,{quick}"));
        let even = plan(|loader| loader)?.speed().unwrap();
        for budgets in [|loader| loader, in_sizes] {
            let fastest = plan(|loader| budgets(loader).strategy(Strategy::Fastest))?;
            assert!(fastest.units().iter().all(|it| it.stored == Place::Gpu(1)));
            assert!(fastest.speed().unwrap().decode > 1.2 * even.decode);
        }
    }
    Ok(())
}

#[test]
fn a_plan_within_given_sizes_is_the_same_on_any_cards() -> Result<(), shardable::Error> {
    let on = |cards| {
        let _gpus = timed_machine(cards);
        plan(in_sizes).map(|plan| plan.to_json())
    };
    assert_eq!(on("2x4090")?, on("2x3090")?);
    Ok(())
}

#[test]
fn unknown_cards_have_no_speed_and_no_fastest_plan() {
    let _gpus = take(Setup::new(&[24 * GIB; 2]).cards(&[]));
    assert!(plan(|loader| loader).unwrap().speed().is_none());
    assert_fails(plan(|it| it.strategy(Strategy::Fastest)), "give it by name");
}
