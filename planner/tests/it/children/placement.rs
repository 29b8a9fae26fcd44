//! Where the search puts children.

use super::*;

#[test]
fn children_change_nothing_while_whole_layers_fit() {
    for units in [mixture(4), fused(4), dense(4)] {
        for budgets in ["2x40MiB", "0=20MiB,1=60MiB,cpu=1GiB"] {
            let whole = planned(without_children(units.clone()), budgets);
            assert_eq!(planned(units.clone(), budgets).to_json(), whole.to_json());
        }
    }
}

#[test]
fn experts_leave_first_and_get_the_room_that_is_left() {
    let plan = planned(mixture(4), "0=45MiB,cpu=1GiB");
    assert_eq!(
        (stored(&plan), cut_units(&plan)),
        ("000000".into(), vec![3, 4])
    );
    assert_eq!(first_apart(&plan, 3), STREAMED);
    assert_eq!(
        (
            plan.units()[3].apart.len(),
            plan.units()[3].apart[0].experts
        ),
        (1, Some((0, 15)))
    );
    let gpu = plan.device(GPU).unwrap();
    assert_eq!(
        (gpu.weights, gpu.slots, gpu.expert_room),
        (38 * MIB, 0, 7 * MIB)
    );
    insta::assert_snapshot!(plan);

    // Two experts must have room.
    assert_eq!(cut_units(&planned(mixture(4), "0=40MiB,cpu=1GiB")), [3, 4]);
    assert_eq!(
        cut_units(&planned(mixture(4), "0=39MiB,cpu=1GiB")),
        [2, 3, 4]
    );
}

#[test]
fn the_fused_weights_of_a_layer_leave_together() {
    let plan = planned(fused(4), "0=50MiB,cpu=1GiB");
    assert_eq!(
        (stored(&plan), cut_units(&plan)),
        ("000000".into(), vec![3, 4])
    );
    assert!(plan.units()[3..5].iter().all(|unit| unit.apart.len() == 2));
    let least = 6 * MIB + 2 * (MIB / 2 + 1024);
    let tight = |bytes| stored(&planned(fused(4), &format!("0={bytes}B,cpu=1GiB")));
    assert_eq!(tight(least), "000000");
    assert_ne!(tight(least - 1), "000000");
}

#[test]
fn several_gpus_give_up_equal_shares() {
    let plan = planned(mixture(8), "0=42MiB,1=42MiB,cpu=1GiB");
    assert_eq!(
        (stored(&plan), cut_units(&plan)),
        ("0000011111".into(), vec![3, 4, 7, 8])
    );
    assert_eq!(first_apart(&plan, 8), Some((Place::Cpu, Place::Gpu(1))));
    assert!(
        plan.devices()[..2]
            .iter()
            .all(|gpu| gpu.expert_room == 5 * MIB)
    );
}

#[test]
fn every_strategy_keeps_the_layers_on_the_gpus() {
    let model = Description::new(mixture(8));
    for strategy in [
        Strategy::Balanced,
        Strategy::BalancedLow0,
        Strategy::Sequential,
        Strategy::Fastest,
    ] {
        let planner = on(&model, "0=RTX 4090@42MiB,1=RTX 3060@26MiB,cpu=1GiB").strategy(strategy);
        let plan = checked(&planner, &model);
        assert!(!stored(&plan).contains('c'), "{plan}");
        assert_eq!(cut_units(&plan).len(), 5, "{plan}");
    }
}

#[test]
fn experts_compute_on_the_cpu_if_asked_or_if_they_cannot_stream() {
    let model = Description::new(mixture(4));
    let planner = on(&model, "0=39MiB,cpu=1GiB").compute_on_cpu(true);
    let plan = checked(&planner, &model);
    assert_eq!(cut_units(&plan), [3, 4]);
    assert_eq!(first_apart(&plan, 4), Some((Place::Cpu, Place::Cpu)));
    assert!(plan.devices().iter().all(|it| it.expert_room == 0));

    let mut units = mixture(2);
    units[2]
        .children
        .iter_mut()
        .for_each(|it| it.resident = true);
    assert_eq!(cut_units(&planned(units.clone(), "0=24MiB,cpu=1GiB")), [1]);
    let plan = planned(units, "0=8MiB,cpu=1GiB");
    assert_eq!(
        [first_apart(&plan, 1), first_apart(&plan, 2)],
        [STREAMED, Some((Place::Cpu, Place::Cpu))]
    );
}

#[test]
fn a_child_on_another_device_needs_activations_there_and_keeps_its_buffers() {
    let mut units = mixture(1);
    let mut table = tensor("table", 100, TensorKind::Buffer);
    units[1].tensors.push(table.clone());
    table.child = Some(3);
    units[1].tensors.push(table);
    let model = Description::new(units);
    let planner = on(&model, "0=8MiB,cpu=1GiB").compute_on_cpu(true);
    let plan = checked(&planner.profile(profile(&model, |_| (10, 500))), &model);
    let account = |place| {
        plan.device(place)
            .map(|it| (it.buffers, it.retained, it.activations))
    };
    assert_eq!(
        [account(GPU), account(Place::Cpu)],
        [Some((100, 30, 500)), Some((100, 0, 500))]
    );
}

#[test]
fn the_disk_takes_what_host_memory_cannot() {
    let plan = planned(mixture(3), "0=8MiB,cpu=20MiB,disk=1GiB");
    let stores: Vec<_> = (1..=3)
        .map(|unit| first_apart(&plan, unit).unwrap().0)
        .collect();
    assert_eq!(stores, [Place::Cpu, Place::Disk, Place::Disk]);

    let mut units = mixture(3);
    units[3]
        .children
        .iter_mut()
        .for_each(|it| it.in_memory = true);
    assert_eq!(
        first_apart(&planned(units, "0=8MiB,cpu=20MiB,disk=1GiB"), 3),
        STREAMED
    );

    // The CPU reads fused weights in the file, and needs room for others.
    for (units, room) in [(fused(2), 0), (mixture(2), 3 * MIB)] {
        let model = Description::new(units);
        let plan = checked(
            &on(&model, "0=8MiB,cpu=3MiB,disk=1GiB").compute_on_cpu(true),
            &model,
        );
        assert_eq!(first_apart(&plan, 1), Some((Place::Disk, Place::Cpu)));
        assert_eq!(plan.device(Place::Cpu).unwrap().expert_room, room);
    }
}

#[test]
fn a_list_is_parted_only_if_the_host_cannot_take_it_whole() {
    let plan = planned(mixture(2), "0=30MiB,cpu=10MiB");
    assert_eq!(cut_units(&plan), [2]);
    assert_eq!(plan.units()[2].apart[0].experts, Some((8, 15)));
}

#[test]
fn the_ends_leave_before_any_attention() {
    let mut units = mixture(4);
    units[0] = unit("embed_tokens", 3 * MIB);
    let model = Description::new(units);
    assert_eq!(
        stored(&checked(&on(&model, "0=7MiB,cpu=1GiB"), &model)),
        "c00000"
    );
    let on_cpu = |budgets| checked(&on(&model, budgets).compute_on_cpu(true), &model);
    assert_eq!(stored(&on_cpu("0=4MiB,cpu=1GiB")), "c0000c");
    let plan = on_cpu("0=3MiB,cpu=1GiB");
    assert_eq!(
        (stored(&plan), cut_units(&plan)),
        ("c000cc".into(), vec![1, 2, 3])
    );
}

#[test]
fn a_layer_larger_than_a_gpu_is_spread_with_no_offload() {
    // A layer of 17 MiB is one and a half GPUs.
    for units in [dense(2), mixture(2), fused(1)] {
        for host in ["", ",cpu=1GiB"] {
            let plan = planned(
                units.clone(),
                &format!("0=11605KiB,1=11605KiB,2=11605KiB,3=11605KiB{host}"),
            );
            assert_eq!(plan.device(Place::Cpu).map_or(0, |it| it.peak), 0, "{plan}");
            assert!(
                plan.devices()
                    .iter()
                    .all(|it| it.slots + it.expert_room == 0),
                "{plan}"
            );
        }
    }
    insta::assert_snapshot!(planned(mixture(2), "4x11605KiB"));
}

#[test]
fn only_the_layers_that_must_be_are_spread() {
    let mut units = dense(7);
    for unit in units.iter_mut().filter(|unit| unit.name != "layers.3") {
        unit.tensors.iter_mut().for_each(|it| it.bytes /= 8);
    }
    assert_eq!(cut_units(&planned(units, "4x12MiB")), [4]);
}

#[test]
fn a_layer_too_large_to_stream_streams_child_by_child() {
    let plan = planned(dense(3), "0=14MiB,cpu=1GiB");
    assert!(
        plan.units().iter().all(|unit| unit.executes == GPU),
        "{plan}"
    );
    assert_eq!(plan.device(GPU).unwrap().slots, 8 * MIB);
    assert_eq!(
        cut_units(&planned(dense(6), "0=60MiB,cpu=1GiB")),
        [0usize; 0]
    );
}

#[test]
fn training_spreads_children_and_offloads_none() {
    let model = Description::new(dense(1));
    let mut measured = shardable_planner::Profile::new(&model);
    let workload = Workload::training(1, 1, shardable_planner::Optimizer::Sgd);
    record(&mut measured, &model, workload, |unit| {
        (if unit == 1 { MIB } else { 0 }, 0)
    });
    let planner = |budgets| on(&model, budgets).profile(measured.clone());
    assert_says(
        planner("0=140MiB,cpu=1GiB").plan(),
        "training cannot use offload",
    );
    let plan = checked(&planner("2x140MiB"), &model);
    assert_eq!(first_apart(&plan, 1), Some((Place::Gpu(1), Place::Gpu(1))));
    assert!(
        plan.devices()
            .iter()
            .all(|it| it.retained == MIB && it.training_state == it.weights)
    );
}

#[test]
fn whole_layers_can_be_asked_for() {
    let model = Description::new(mixture(4));
    let plan = on(&model, "0=60MiB,cpu=1GiB")
        .whole_layers(true)
        .plan()
        .unwrap();
    assert_eq!(
        plan,
        planned(without_children(mixture(4)), "0=60MiB,cpu=1GiB")
    );
}

#[test]
fn advice_and_limits_count_on_cuts() {
    let model = Description::new(mixture(2));
    let error = on(&model, "2x12MiB").plan().unwrap_err().to_string();
    assert!(
        error.contains("more GPUs: 3x12.00MiB") && error.contains("cpu=16.00MiB"),
        "{error}"
    );
    let planner = on(&model, "4x12MiB").profile(profile(&model, |_| (0, MIB)));
    assert_eq!(planner.largest_batch().unwrap(), 3);
}

#[test]
fn models_planned_together_share_the_room() {
    let models =
        [("a", mixture(2)), ("b", fused(2))].map(|(name, units)| (name, Description::new(units)));
    let all = Description::together(models.clone()).unwrap();
    assert_eq!(Description::from_json(&all.to_json()).unwrap(), all);
    let plan = checked(&on(&all, "0=20MiB,cpu=1GiB"), &all);
    let rooms = models.map(|(name, model)| {
        let part = on(&model, "20MiB")
            .replay(&plan.part(name).unwrap())
            .unwrap();
        assert_eq!(cut_units(&part), [1, 2]);
        part.device(GPU).unwrap().expert_room
    });
    assert!(rooms.iter().all(|&room| room > 5 * MIB));
    assert_eq!(rooms[0] + rooms[1], plan.device(GPU).unwrap().expert_room);
}

#[test]
fn with_no_gpu_experts_are_the_first_to_wait_on_disk() {
    for units in [mixture(4), fused(4)] {
        let plan = planned(units, "cpu=42MiB,disk=1GiB");
        assert_eq!(
            (stored(&plan), cut_units(&plan)),
            ("cccccc".into(), vec![3, 4])
        );
        assert_eq!(first_apart(&plan, 4), Some((Place::Disk, Place::Cpu)));
    }
}

#[test]
fn a_child_on_another_device_costs_two_copies_a_call() {
    let model = Description::new(dense(2));
    let time = |map: &str| {
        let plan = on(&model, "2x4090").device_map(map.parse().unwrap()).plan();
        1.0 / plan.unwrap().speed().unwrap().decode
    };
    let whole = time(r#"{"": 0}"#);
    // Going there and back for a whole layer is two copies too.
    let two_copies = time(r#"{"": 0, "layers.0": 1}"#) - whole;
    let extra = time(r#"{"": 0, "layers.*.up": 1}"#) - whole;
    assert!(
        (extra / two_copies - 2.0).abs() < 0.01,
        "{extra} {two_copies}"
    );
}
