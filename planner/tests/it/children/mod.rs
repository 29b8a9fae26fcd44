//! Plans that cut inside a layer.

mod bare;
mod maps;
mod placement;
mod properties;
mod stored;

use serde_json::json;
use shardable_planner::{
    Child, ChildKind, Description, Engine, Place, Plan, Planner, Strategy, TensorKind, TensorSpec,
    Unit, Workload,
};

use crate::common::*;

const GPU: Place = Place::Gpu(0);
const STREAMED: Option<(Place, Place)> = Some((Place::Cpu, GPU));

fn add_child(unit: &mut Unit, name: &str, kind: ChildKind, bytes: u64) {
    let name = format!("{}.{name}", unit.name);
    let mut tensor = weight(&format!("{name}.weight"), bytes);
    tensor.child = Some(unit.children.len());
    unit.tensors.push(tensor);
    unit.children.push(Child::new(name, kind));
}

/// A decoder with ends of 1 MiB, whose layers have 1 MiB of their own and whatever `fill` adds.
fn model(layers: usize, fill: impl Fn(&mut Unit)) -> Vec<Unit> {
    let mut units = decoder(MIB, layers, MIB);
    units[1..=layers].iter_mut().for_each(fill);
    units
}

/// Each layer has 16 experts of 1 MiB.
fn mixture(layers: usize) -> Vec<Unit> {
    model(layers, |unit| {
        for index in 0..16 {
            let list = format!("{}.experts", unit.name);
            add_child(
                unit,
                &format!("experts.{index}"),
                ChildKind::Expert { list, index },
                MIB,
            );
        }
    })
}

/// Each layer has two fused weights of 8 MiB, and cannot stream as a whole.
fn fused(layers: usize) -> Vec<Unit> {
    model(layers, |unit| {
        unit.resident = true;
        for name in ["up", "down"] {
            add_child(unit, name, ChildKind::Fused { experts: 16 }, 8 * MIB);
        }
    })
}

/// Each layer has four dense children of 4 MiB.
fn dense(layers: usize) -> Vec<Unit> {
    model(layers, |unit| {
        for name in ["q", "gate", "up", "down"] {
            add_child(unit, name, ChildKind::Dense, 4 * MIB);
        }
    })
}

fn planned(units: Vec<Unit>, budgets: &str) -> Plan {
    let model = Description::new(units);
    checked(&on(&model, budgets), &model)
}

/// A plan that fits, whose accounts and device map agree with its placements, and that replays as it is.
#[track_caller]
fn checked(planner: &Planner, model: &Description) -> Plan {
    let plan = planner.plan().unwrap();
    let mut tensors = Vec::new();
    for (unit, placed) in model.units().iter().zip(plan.units()) {
        for tensor in unit
            .tensors
            .iter()
            .filter(|it| it.kind != TensorKind::Buffer)
        {
            let child = tensor
                .child
                .and_then(|child| placed.of_child(&unit.children[child]));
            let stored = child.unwrap_or(placed).stored;
            assert_eq!(lookup(&plan, &tensor.key), Some(stored), "{}", tensor.key);
            tensors.push((stored, tensor.bytes));
        }
    }
    for usage in plan.devices() {
        let here = tensors.iter().filter(|(place, _)| *place == usage.device);
        assert_eq!(
            usage.weights,
            here.map(|(_, bytes)| bytes).sum::<u64>(),
            "{plan}"
        );
        assert!(usage.peak + usage.headroom <= usage.budget, "{plan}");
    }
    assert_eq!(
        planner
            .replay(&Plan::from_json(&plan.to_json()).unwrap())
            .unwrap(),
        plan
    );
    plan
}

/// Where a unit's first child is stored and executed, if it is cut off.
fn first_apart(plan: &Plan, unit: usize) -> Option<(Place, Place)> {
    plan.units()[unit]
        .apart
        .first()
        .map(|it| (it.stored, it.executes))
}

fn cut_units(plan: &Plan) -> Vec<usize> {
    (0..plan.units().len())
        .filter(|&unit| first_apart(plan, unit).is_some())
        .collect()
}

fn without_children(mut units: Vec<Unit>) -> Vec<Unit> {
    for unit in &mut units {
        unit.children.clear();
        unit.tensors.iter_mut().for_each(|it| it.child = None);
    }
    units
}
