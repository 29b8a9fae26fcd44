//! The planner against brute force, with an account of memory that is written apart from its own.

use std::collections::{BTreeMap, BTreeSet};

use proptest::collection::vec;
use proptest::prelude::*;
use shardable_planner::{
    Description, DeviceMap, MaxMemory, Place, Plan, Planner, Strategy as Spread, TensorKind, Ties,
    Unit,
};

use crate::common::*;

#[derive(Debug, Clone)]
struct Case {
    units: Vec<Unit>,
    needs: Vec<(u64, u64)>,
    budgets: Vec<u64>,
}

/// Up to 8 units on up to 4 GPUs. Some share a buffer, some a weight, and some are glued.
fn cases() -> impl Strategy<Value = Case> {
    let size = prop_oneof![1..4u64, 1..40u64];
    let flags = [0.3, 0.25, 0.15].map(prop::bool::weighted);
    let units = vec((size, 0..6u64, 0..20u64, flags), 1..=8);
    let budgets = prop_oneof![
        vec(1..160u64, 1..=4),
        (1..160u64, 1..=4usize).prop_map(|(b, n)| vec![b; n])
    ];
    (units, budgets, 1..30u64).prop_map(|(rows, budgets, tied)| {
        let make = |(index, &(bytes, _, _, [buffer, tie, glued])): (
            usize,
            &(u64, u64, u64, [bool; 3]),
        )| {
            let mut unit = unit(&format!("u{index}"), bytes);
            unit.tensors
                .extend(buffer.then(|| tensor("table", 5, TensorKind::Buffer)));
            unit.tensors
                .extend(tie.then(|| weight("shared.weight", tied)));
            unit.glued = glued;
            unit
        };
        Case {
            units: rows.iter().enumerate().map(make).collect(),
            needs: rows.iter().map(|row| (row.1, row.2)).collect(),
            budgets,
        }
    })
}

impl Case {
    fn plan(&self, budgets: MaxMemory, with: impl Fn(Planner) -> Planner) -> Option<Plan> {
        let model = Description::new(self.units.clone());
        let planner = Planner::new(&model, budgets).profile(profile(&model, |u| self.needs[u]));
        match with(planner).plan() {
            Ok(plan) => Some(plan),
            Err(error) => {
                assert!(error.shortfall().unwrap() > 0, "{error}");
                None
            }
        }
    }

    fn peaks(&self, gpu_of: &[usize]) -> Vec<u64> {
        let peak = |gpu| {
            let here = || (0..self.units.len()).filter(move |&u| gpu_of[u] == gpu);
            let tensors = here().flat_map(|u| &self.units[u].tensors);
            let distinct: BTreeMap<_, _> = tensors.map(|t| (&t.key, t.bytes)).collect();
            let retained: u64 = here().map(|u| self.needs[u].0).sum();
            distinct.values().sum::<u64>()
                + retained
                + here().map(|u| self.needs[u].1).max().unwrap_or(0)
        };
        (0..self.budgets.len()).map(peak).collect()
    }

    /// The shares of the budgets from the largest down, and then the changes of device.
    fn score(&self, gpu_of: &[usize]) -> (Vec<u64>, usize) {
        let shares = self.peaks(gpu_of).into_iter().zip(&self.budgets);
        let mut shares: Vec<u64> = shares.map(|(peak, budget)| (peak << 32) / budget).collect();
        shares.sort_by(|a, b| b.cmp(a));
        (
            shares,
            gpu_of.windows(2).filter(|pair| pair[0] != pair[1]).count(),
        )
    }

    /// Every contiguous assignment that fits and respects the glue. With `one_copy`, the holders
    /// of the tied weight follow the first of them instead of their turn.
    fn assignments(&self, one_copy: bool) -> Vec<Vec<usize>> {
        let holds = |unit: &Unit| one_copy && unit.tensors.iter().any(|t| t.key == "shared.weight");
        let mut all: Vec<(Vec<usize>, usize, Option<usize>)> = vec![(Vec::new(), 0, None)];
        for run in self.units.chunk_by(|_, next| next.glued) {
            let tied = run.iter().any(holds);
            let mut longer = Vec::new();
            for (so_far, turn, home) in all {
                let with = |gpu| [so_far.clone(), vec![gpu; run.len()]].concat();
                match home.filter(|_| tied) {
                    Some(gpu) => longer.push((with(gpu), turn, home)),
                    None => longer.extend(
                        (turn..self.budgets.len())
                            .map(|g| (with(g), g, home.or(tied.then_some(g)))),
                    ),
                }
            }
            all = longer;
        }
        let fits = |a: &Vec<usize>| self.peaks(a).iter().zip(&self.budgets).all(|(p, b)| p <= b);
        all.into_iter()
            .map(|(assignment, ..)| assignment)
            .filter(fits)
            .collect()
    }

    /// The same for every order of the GPUs in which the `free` ones go by their numbers.
    fn in_any_order(&self, free: &[usize]) -> Vec<Vec<usize>> {
        let count = self.budgets.len();
        let digits = |code: usize| {
            (0..count)
                .map(|at| code / count.pow(at as u32) % count)
                .collect::<Vec<_>>()
        };
        let orders = (0..count.pow(count as u32)).map(digits).filter(|order| {
            (0..count).all(|gpu| order.contains(&gpu))
                && order.iter().filter(|gpu| free.contains(gpu)).is_sorted()
        });
        let in_order = |order: Vec<usize>| {
            let budgets = order.iter().map(|&gpu| self.budgets[gpu]).collect();
            let by_turn = Self {
                budgets,
                ..self.clone()
            }
            .assignments(false)
            .into_iter();
            by_turn.map(move |turns| turns.iter().map(|&turn| order[turn]).collect())
        };
        orders.flat_map(in_order).collect()
    }
}

fn gpus_of(plan: &Plan) -> Vec<usize> {
    stored(plan)
        .bytes()
        .map(|digit| usize::from(digit - b'0'))
        .collect()
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn balanced_is_the_best_of_all_contiguous_plans(case in cases()) {
        let best = case.assignments(false).iter().map(|a| case.score(a)).min();
        let plan = case.plan(gpus(&case.budgets), |p| p.ties(Ties::Copied));
        prop_assert_eq!(plan.as_ref().map(|plan| case.score(&gpus_of(plan))), best);
        if let Some(plan) = plan {
            prop_assert_eq!(peaks(&plan), case.peaks(&gpus_of(&plan)));
        }
    }

    #[test]
    fn tied_weights_get_the_better_of_one_copy_and_several(case in cases()) {
        let both = [case.assignments(false), case.assignments(true)].concat();
        if let Some(best) = both.iter().map(|a| case.score(a).0).min() {
            let plan = case.plan(gpus(&case.budgets).cpu(GIB), |p| p).unwrap();
            prop_assert!(!stored(&plan).contains('c'), "spilled: {plan}");
            prop_assert!(case.score(&gpus_of(&plan)).0 <= best);
            prop_assert_eq!(&peaks(&plan)[..case.budgets.len()], case.peaks(&gpus_of(&plan)));
        }
    }

    #[test]
    fn low_0_puts_the_least_on_the_first_gpu_and_balances_the_rest(case in cases()) {
        let score = |a: &Vec<usize>| (case.peaks(a)[0], case.score(a).0);
        let best = case.assignments(false).iter().map(score).min();
        let plan = case.plan(gpus(&case.budgets), |p| p.ties(Ties::Copied).strategy(Spread::BalancedLow0));
        prop_assert_eq!(plan.map(|plan| score(&gpus_of(&plan))), best);
    }

    #[test]
    fn sequential_puts_each_unit_on_the_earliest_gpu(case in cases()) {
        let plan = case.plan(gpus(&case.budgets), |p| p.ties(Ties::Copied).strategy(Spread::Sequential));
        prop_assert_eq!(plan.as_ref().map(gpus_of), case.assignments(false).into_iter().min());
    }

    #[test]
    fn each_strategy_is_exact_around_pins(
        case in cases(),
        pins in vec((0..8usize, 0..4usize), 1..=3),
        strategy in prop::sample::select(vec![Spread::Balanced, Spread::BalancedLow0, Spread::Sequential]),
    ) {
        // A map may not part glued units, so the first of each run is the one to be pinned.
        let start = |unit: usize| (0..=unit % case.units.len()).rfind(|&u| u == 0 || !case.units[u].glued).unwrap();
        let pins: BTreeMap<_, _> = pins.iter().map(|&(unit, gpu)| (start(unit), gpu % case.budgets.len())).collect();
        let map = pins.iter().fold(DeviceMap::new(), |map, (unit, &gpu)| map.pin(format!("u{unit}"), Place::Gpu(gpu)));
        let obeys = |a: &Vec<usize>| pins.iter().all(|(&unit, &gpu)| a[unit] == gpu);
        let found = case.plan(gpus(&case.budgets), |p| p.ties(Ties::Copied).strategy(strategy).device_map(map.clone()));

        let free = (0..case.budgets.len()).filter(|gpu| !pins.values().any(|pinned| pinned == gpu)).collect::<Vec<_>>();
        let whole_runs: Vec<_> = case.in_any_order(&free).into_iter().filter(obeys).collect();
        let Some(plan) = found else {
            prop_assert!(whole_runs.is_empty());
            return Ok(());
        };
        let got = gpus_of(&plan);
        prop_assert!(obeys(&got));
        prop_assert_eq!(peaks(&plan), case.peaks(&got));
        prop_assert!(plan.devices().iter().all(|device| device.peak <= device.budget));

        let used = |a: &[usize]| a.iter().collect::<BTreeSet<_>>().len();
        let is_whole = case.score(&got).1 + 1 == used(&got);
        if strategy == Spread::Sequential {
            prop_assert!(is_whole || whole_runs.is_empty());
            if let Some(earliest) = case.assignments(false).into_iter().filter(obeys).min() {
                prop_assert_eq!(got, earliest);
            }
            return Ok(());
        }
        let is_spared = strategy == Spread::BalancedLow0;
        let score = |a: &Vec<usize>| (is_spared.then(|| case.peaks(a)[0]), case.score(a).0);
        let busy = |a: &Vec<usize>| used(&[&a[..], &[0][..usize::from(is_spared)]].concat());
        // Only a GPU that would be left with nothing to do excuses a run that is parted, or a worse score.
        if let Some(best) = whole_runs.iter().map(score).min() {
            let least_busy = whole_runs.iter().filter(|a| score(a) == best).map(busy).min().unwrap();
            prop_assert!((is_whole && score(&got) == best) || busy(&got) > least_busy, "{plan}");
        }
    }

    #[test]
    fn offload_keeps_every_budget_and_every_rule(
        case in cases(),
        cpu in prop::option::of(0..300u64),
        disk in prop::option::of(0..200u64),
        keep in 0..3usize,
        on_cpu: bool,
    ) {
        let mut budgets = gpus(&case.budgets[..keep.min(case.budgets.len())]);
        budgets = cpu.into_iter().fold(budgets, MaxMemory::cpu);
        budgets = disk.into_iter().fold(budgets, MaxMemory::disk);
        let Some(plan) = case.plan(budgets.clone(), |p| p.compute_on_cpu(on_cpu)) else {
            return Ok(());
        };
        for device in plan.devices() {
            let no_limit = keep == 0 && device.device == Place::Cpu;
            let budget = budgets.get(device.device).unwrap_or(if no_limit { u64::MAX } else { 0 });
            prop_assert!(device.peak <= budget, "{plan}");
        }
        for (index, (unit, placed)) in case.units.iter().zip(plan.units()).enumerate() {
            prop_assert!(placed.stored == placed.executes || !placed.tied);
            prop_assert!(!unit.glued || index == 0 || placed.executes == plan.units()[index - 1].executes);
            prop_assert_eq!(lookup(&plan, &unit.tensors[0].key), Some(placed.stored));
        }
        let model = Description::new(case.units.clone());
        let read = Plan::from_json(&plan.to_json()).unwrap();
        prop_assert_eq!(Planner::new(&model, budgets).replay(&read).unwrap(), plan);
    }

    #[test]
    fn enough_host_memory_always_gives_a_plan(case in cases()) {
        prop_assert!(case.plan(gpus(&case.budgets).cpu(GIB), |p| p).is_some());
    }
}
