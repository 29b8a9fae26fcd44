//! What holds for any model with children, under any budgets.

use super::*;

/// Layers that each have some of every kind of child, with flags, and budgets around their size.
fn any_case() -> impl proptest::strategy::Strategy<Value = (Vec<Unit>, String)> {
    use proptest::prelude::*;
    let child = (0..3u8, 1..6u64, 0..8u8);
    let layers = prop::collection::vec((prop::collection::vec(child, 0..5), 0..6u8), 1..5);
    let gpus = prop::collection::vec(2..30u64, 0..4);
    (layers, gpus, 0..40u64, 0..40u64).prop_map(|(layers, gpus, cpu, disk)| {
        let mut units = decoder(MIB, layers.len(), MIB);
        for (unit, (children, flag)) in units[1..].iter_mut().zip(layers) {
            (unit.glued, unit.resident) = (flag == 0, flag == 1);
            for (index, (kind, size, flag)) in children.into_iter().enumerate() {
                let list = format!("{}.parts", unit.name);
                let kind = match kind {
                    0 => ChildKind::Dense,
                    1 => ChildKind::Expert { list, index },
                    _ => ChildKind::Fused { experts: 8 },
                };
                add_child(unit, &format!("parts.{index}"), kind, size * MIB);
                let child = &mut unit.children[index];
                (child.resident, child.in_memory) = (flag == 0, flag == 1);
            }
        }
        let gpus = gpus
            .iter()
            .enumerate()
            .map(|(gpu, size)| format!("{gpu}=4090@{size}MiB,"));
        (
            units,
            format!("{}cpu={cpu}MiB,disk={disk}MiB", gpus.collect::<String>()),
        )
    })
}

proptest::proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_cut_plan_is_sound_and_exists_whenever_a_whole_one_does(
        (units, budgets) in any_case(), strategy in 0..4usize, on_cpu: bool, working in 0..MIB,
    ) {
        let model = Description::new(units);
        let strategy = [Strategy::Auto, Strategy::BalancedLow0, Strategy::Sequential, Strategy::Fastest][strategy];
        let mut measured = shardable_planner::Profile::new(&model);
        record(&mut measured, &model, Workload::inference(1, 1), |_| (working / 4, working));
        let planner = on(&model, &budgets).strategy(strategy).compute_on_cpu(on_cpu).profile(measured);
        let whole = planner.clone().whole_layers(true).plan();
        if whole.is_err() && planner.plan().is_err_and(|error| error.shortfall().is_some()) {
            return Ok(());
        }
        let plan = checked(&planner, &model);
        for (unit, placed) in model.units().iter().zip(plan.units()) {
            for (child, at) in unit.children.iter().filter_map(|it| Some((it, placed.of_child(it)?))) {
                assert!(!child.resident || at.stored == at.executes, "{plan}");
                assert!(!child.in_memory || at.stored != Place::Disk, "{plan}");
                assert!(at.stored == at.executes || [placed.executes, Place::Cpu].contains(&at.executes), "{plan}");
            }
        }
        if let Ok(whole) = whole && !stored(&whole).contains(['c', 'd']) {
            assert_eq!(plan.devices(), whole.devices());
        }
    }
}
