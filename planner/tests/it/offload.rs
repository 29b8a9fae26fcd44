//! What leaves the GPUs, and where it goes.

use shardable_planner::{Description, MaxMemory, Optimizer, Place, Planner, TensorKind, Workload};

use crate::common::*;

#[test]
fn offloaded_layers_stream_through_two_slots_that_are_charged() {
    let plan = plan(decoder(30, 10, 10), gpus(&[120]).cpu(30).disk(GIB));
    assert_eq!(stored(&plan), "00000cccddd0");
    assert!(
        plan.units()
            .iter()
            .all(|unit| unit.executes == Place::Gpu(0))
    );
    let gpu = plan.device(Place::Gpu(0)).unwrap();
    assert_eq!((gpu.weights, gpu.slots, gpu.peak), (100, 20, 120));
}

#[test]
fn only_tiers_with_a_budget_are_used() {
    let units = || decoder(30, 10, 10);
    assert_eq!(
        stored(&plan(units(), gpus(&[120]).disk(GIB))),
        "00000dddddd0"
    );
    assert_eq!(
        stored(&plan(units(), gpus(&[120]).cpu(GIB))),
        "00000cccccc0"
    );
    let model = Description::new(units());
    assert_says(Planner::new(&model, gpus(&[120])).plan(), "40 B short");
}

#[test]
fn without_a_gpu_the_cpu_budget_covers_resident_units_and_slots() {
    let budgets = MaxMemory::new().cpu(200 * MIB).disk(10 * GIB);
    let plan = plan(tied_decoder(108 * MIB, 30, 27 * MIB / 2), budgets);
    assert_eq!(stored(&plan), format!("ccccc{}c", "d".repeat(26)));
    assert_eq!(plan.device(Place::Cpu).unwrap().peak, (108 + 54 + 27) * MIB);
}

#[test]
fn large_units_stay_resident_rather_than_enlarge_the_slots() {
    let plan = plan(decoder(40, 10, 5), MaxMemory::new().cpu(95).disk(GIB));
    assert_eq!(stored(&plan), "ccdddddddddc");
}

#[test]
fn a_unit_that_cannot_stream_stays_where_it_executes() {
    let mut units = decoder(10, 6, 10);
    units[6].resident = true;
    units[5]
        .tensors
        .push(tensor("table", 3, TensorKind::Buffer));
    let plan = plan(units, gpus(&[63]).cpu(GIB));
    assert_eq!(stored(&plan), "000ccc0c");
    assert_eq!(plan.device(Place::Gpu(0)).unwrap().buffers, 3);
}

#[test]
fn a_unit_too_large_for_any_gpu_computes_on_the_cpu() {
    let plan = plan(tied_decoder(100, 4, 10), gpus(&[30, 30]).cpu(GIB));
    assert_eq!(stored(&plan), "c0011c");
    assert_eq!(plan.units()[0].executes, Place::Cpu);
}

#[test]
fn offloaded_units_can_compute_on_the_cpu_and_then_need_no_slots() {
    let model = Description::new(decoder(10, 6, 10));
    let planner = Planner::new(&model, gpus(&[50]).cpu(GIB)).compute_on_cpu(true);
    let plan = planner.plan().unwrap();
    assert_eq!(
        (stored(&plan), peaks(&plan)),
        ("00000ccc".into(), vec![50, 30])
    );
    assert!(plan.units().iter().all(|unit| unit.executes == unit.stored));
}

#[test]
fn the_cache_of_a_streamed_layer_is_charged_to_the_gpu_that_runs_it() {
    let model = Description::new(stack("layers", 10, 10).collect());
    let planner = Planner::new(&model, gpus(&[50, 50]).cpu(GIB));
    let plan = planner.profile(profile(&model, |_| (6, 0))).plan().unwrap();
    assert_eq!(stored(&plan), "cccccccccc");
    assert_eq!(peaks(&plan), [50, 50, 100]);
}

#[test]
fn training_with_offload_is_refused() {
    let mut units = decoder(10, 6, 10);
    let frozen = Description::new(units.clone());
    units[7].tensors[0].kind = TensorKind::Trainable;
    let trainable = Description::new(units);
    let why = "training cannot use offload";
    assert_says(Planner::new(&trainable, gpus(&[50]).cpu(GIB)).plan(), why);
    assert_says(
        Planner::new(&trainable, MaxMemory::new().cpu(50).disk(GIB)).plan(),
        why,
    );
    let pinned = Planner::new(&frozen, gpus(&[GIB])).device_map("cpu=0-1".parse().unwrap());
    assert_says(
        pinned
            .workload(Workload::training(1, 1, Optimizer::Sgd))
            .plan(),
        why,
    );
    assert_eq!(
        stored(&Planner::new(&trainable, MaxMemory::new()).plan().unwrap()),
        "cccccccc"
    );
}
