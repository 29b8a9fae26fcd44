//! The strategy `fastest`: against brute force, and on the cases that it is for.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value, json};
use shardable_planner::Strategy::{Balanced, Fastest};
use shardable_planner::{
    Description, DeviceMap, Engine, MaxMemory, Optimizer, Place, Plan, Planner, Profile,
    TensorKind, TensorSpec, Ties, Unit, Workload,
};

use crate::common::*;

/// The seconds that `fastest` minimises.
fn seconds(plan: &Plan) -> f64 {
    let (speed, workload) = (plan.speed().unwrap(), plan.workload().unwrap());
    let reply = json!(workload)["reply"].as_f64().unwrap_or(128.0);
    workload.length() as f64 / speed.prefill + reply / speed.decode
}

#[derive(Debug, Clone)]
struct Case {
    /// For each unit, in MiB: its weights, its cache and its activations.
    units: Vec<[u64; 3]>,
    /// The first unit and the last share this many MiB.
    tied: u64,
    gpus: Vec<(&'static str, u64)>,
    workload: Workload,
}

fn cases(units: usize, budget: u64) -> impl Strategy<Value = Case> {
    let cards = [
        "4090",
        "3060",
        "A100",
        "RTX 6000 Ada",
        "4090 (link 6GB/s)",
        "5060 Ti",
    ];
    let workload = (1..6usize, 0..3usize, 1..5usize, 0..4usize).prop_map(
        |(length, chunks, requests, reply)| {
            let workload = Workload::inference(1, 256 << length).fused_attention();
            let workload = workload
                .at_once(requests * requests / 3 + 1)
                .reply(reply.pow(5));
            if chunks > 0 {
                workload.in_chunks(256 * chunks)
            } else {
                workload
            }
        },
    );
    (
        vec([20..400u64, 0..10, 0..30], 2..=units),
        prop_oneof![Just(0), 50..300u64],
        vec(
            (prop::sample::select(cards.to_vec()), budget / 4..budget),
            1..=3,
        ),
        workload,
    )
        .prop_map(|(units, tied, gpus, workload)| Case {
            units,
            tied,
            gpus,
            workload,
        })
}

/// For each unit, the GPU that executes it and whether it is streamed.
type Choice = Vec<(usize, bool)>;

impl Case {
    fn is_tied(&self, unit: usize) -> bool {
        self.tied > 0 && (unit == 0 || unit == self.units.len() - 1)
    }

    fn model(&self) -> Description {
        let matrix = |key: &str, size: u64| {
            TensorSpec::new(
                key,
                size * MIB,
                &[size as usize * 128, 4096],
                TensorKind::Weight,
            )
        };
        let unit = |(index, &[size, ..]): (usize, &[u64; 3])| {
            let own = matrix(&format!("layers.{index}.attn.weight"), size);
            let tied = self
                .is_tied(index)
                .then(|| matrix("shared.weight", self.tied));
            let mut unit = Unit::new(
                format!("layers.{index}"),
                [own].into_iter().chain(tied).collect(),
            );
            unit.stack = Some(("layers".into(), index));
            unit
        };
        let config = json!({"hidden_size": 4096, "intermediate_size": 4096, "vocab_size": 100});
        Description::new(self.units.iter().enumerate().map(unit).collect())
            .with_config(Some(config))
    }

    fn budgets(&self, scale: u64) -> MaxMemory {
        (self.gpus.iter().enumerate()).fold(MaxMemory::new(), |all, (gpu, (card, size))| {
            all.gpu(gpu, size * MIB * scale)
                .with_card(gpu, card.parse().unwrap())
        })
    }

    fn planner<'a>(&self, model: &'a Description, budgets: MaxMemory) -> Planner<'a> {
        let mut profile = Profile::new(model);
        let needs = |unit: usize| (self.units[unit][1] * MIB, self.units[unit][2] * MIB);
        record(&mut profile, model, self.workload.at_once(1), needs);
        Planner::new(model, budgets)
            .profile(profile)
            .workload(self.workload)
    }

    fn fits(&self, choice: &Choice) -> bool {
        let requests = json!(self.workload)["at_once"].as_u64().unwrap_or(1);
        self.gpus.iter().enumerate().all(|(gpu, &(_, budget))| {
            let here = || (0..choice.len()).filter(move |&unit| choice[unit].0 == gpu);
            let weights = |streams| {
                here()
                    .filter(move |&unit| choice[unit].1 == streams)
                    .map(|unit| self.units[unit][0])
            };
            let work = here().map(|unit| self.units[unit][1]).sum::<u64>()
                + here().map(|unit| self.units[unit][2]).max().unwrap_or(0);
            let tied = self.tied * u64::from(here().any(|unit| self.is_tied(unit)));
            weights(false).sum::<u64>()
                + 2 * weights(true).max().unwrap_or(0)
                + tied
                + requests * work
                <= budget
        })
    }

    /// Every choice that fits, with the GPUs in the order of their numbers. The tied units may also share any one GPU.
    fn choices(&self, may_stream: bool, ties: Ties) -> Vec<Choice> {
        let mut all: Vec<Choice> = vec![Vec::new()];
        for unit in 0..self.units.len() {
            let modes = 1 + usize::from(may_stream && !self.is_tied(unit));
            let spots = (0..self.gpus.len() * modes).map(|code| (code / modes, code % modes == 1));
            let longer = |start: &Choice| {
                spots
                    .clone()
                    .map(|spot| [&start[..], &[spot]].concat())
                    .collect::<Vec<_>>()
            };
            all = all.iter().flat_map(longer).collect();
        }
        all.retain(|choice| {
            let in_order = |part: &[(usize, bool)]| part.is_sorted_by_key(|spot| spot.0);
            let last = choice.len() - 1;
            let has_one_copy =
                self.tied > 0 && choice[0].0 == choice[last].0 && in_order(&choice[1..last]);
            let may_copy = self.tied == 0 || ties == Ties::Best;
            (has_one_copy || (may_copy && in_order(choice))) && self.fits(choice)
        });
        all
    }

    /// The least time of these choices. A map cannot say which GPU a unit streams to, but a stored plan can.
    fn least(&self, choices: &[Choice]) -> Option<f64> {
        let (model, mut stored) = (self.model(), BTreeMap::new());
        let time = |choice: &Choice| {
            let places: Vec<_> = (choice.iter())
                .map(|&(gpu, streams)| if streams { Place::Cpu } else { Place::Gpu(gpu) })
                .collect();
            let plan: &mut Value = stored.entry(places).or_insert_with_key(|places| {
                let pin = |map: DeviceMap, (unit, &place)| map.pin(format!("layers.{unit}"), place);
                let map = places.iter().enumerate().fold(DeviceMap::new(), pin);
                let planner = self.planner(&model, gpus(&vec![1024 * GIB; self.gpus.len()]));
                serde_json::from_str(&planner.device_map(map).plan().unwrap().to_json()).unwrap()
            });
            for (unit, (gpu, _)) in choice.iter().enumerate() {
                plan["units"][unit]["executes"] = json!(gpu);
            }
            let plan = Plan::from_json(&plan.to_string()).unwrap();
            seconds(
                &Planner::new(&model, self.budgets(1000))
                    .replay(&plan)
                    .unwrap(),
            )
        };
        choices.iter().map(time).min_by(f64::total_cmp)
    }
}

fn assert_is_least(plan: Option<Plan>, least: Option<f64>) {
    let (Some(plan), Some(least)) = (&plan, least) else {
        return assert_eq!(plan.is_some(), least.is_some());
    };
    assert!(
        plan.devices().iter().all(|it| it.peak <= it.budget),
        "{plan}"
    );
    assert!(
        (seconds(plan) / least - 1.0).abs() < 2e-5,
        "{} for {least}: {plan}",
        seconds(plan)
    );
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn it_equals_brute_force_on_the_gpus(case in cases(7, 2000), one_copy: bool) {
        let (model, ties) = (case.model(), if one_copy { Ties::OneCopy } else { Ties::Best });
        let plan = case.planner(&model, case.budgets(1)).ties(ties).strategy(Fastest).plan();
        assert_is_least(plan.ok(), case.least(&case.choices(false, ties)));
    }

    #[test]
    fn it_equals_brute_force_under_offload(mut case in cases(6, 700)) {
        // Streaming needs room for two units, so it only helps a GPU that would have had more than two.
        case.gpus.truncate(2);
        case.units.resize(3 * case.gpus.len() + 1, [100, 0, 0]);
        case.units.iter_mut().for_each(|unit| *unit = [50 + unit[0] / 10, unit[1] / 8, unit[2] / 8]);
        case.gpus.iter_mut().for_each(|gpu| gpu.1 = 170 + gpu.1 / 6);
        case.tied /= 10;
        prop_assume!(case.choices(false, Ties::Best).is_empty());
        let choices = case.choices(true, Ties::Best);
        prop_assume!(!choices.is_empty());
        let model = case.model();
        let plan = case.planner(&model, case.budgets(1).cpu(64 * GIB)).strategy(Fastest).plan();
        assert_is_least(plan.ok(), case.least(&choices));
    }
}

fn fastest(model: &Description, gpus: &str, workload: Workload) -> Plan {
    on(model, gpus)
        .strategy(Fastest)
        .workload(workload)
        .plan()
        .unwrap()
}

/// The units that each GPU stores.
fn counts(plan: &Plan) -> Vec<usize> {
    let gpus = plan
        .devices()
        .iter()
        .filter(|it| matches!(it.device, Place::Gpu(_)));
    gpus.map(|usage| {
        plan.units()
            .iter()
            .filter(|it| it.stored == usage.device)
            .count()
    })
    .collect()
}

fn short() -> Workload {
    Workload::inference(1, 512)
}

fn long() -> Workload {
    Workload::inference(1, 8192).in_chunks(512)
}

#[test]
fn it_leaves_a_slow_card_out_wherever_it_is() {
    let model = llama(32, 4096, false);
    for (gpus, expected) in [
        ("3060,4090", &[0, 35][..]),
        ("4090,3060", &[35, 0]),
        ("2x4090,3060", &[35, 0, 0]),
        ("4090@10GiB,3060,4090@10GiB", &[17, 0, 18]),
    ] {
        assert_eq!(counts(&fastest(&model, gpus, short())), expected, "{gpus}");
    }
}

#[test]
fn stages_that_overlap_are_balanced_by_time() {
    let model = llama(32, 4096, false);
    for workload in [long().reply(0), short().at_once(8)] {
        let plan = fastest(&model, "A6000,A100", workload);
        let even = on(&model, "A6000@40GiB,A100@40GiB")
            .workload(workload)
            .plan();
        assert!((8..=13).contains(&counts(&plan)[0]), "{plan}");
        assert!(seconds(&plan) < seconds(&even.unwrap()) / 1.15);
    }
    // The slower card would cost a long reply more than it saves the prompt.
    assert_eq!(
        counts(&fastest(&model, "A6000,A100", long().reply(500))),
        [0, 35]
    );
}

#[test]
fn a_tied_head_gets_its_own_copy_so_that_stages_overlap() {
    let model = llama(32, 4096, true);
    let plan = fastest(&model, "4xA6000", long());
    assert!(
        stored(&plan).starts_with('0') && stored(&plan).ends_with('3'),
        "{plan}"
    );
    let returning = on(&model, "4xA6000")
        .workload(long())
        .ties(Ties::OneCopy)
        .plan()
        .unwrap();
    assert!(
        returning.to_string().contains("one at a time"),
        "{returning}"
    );
    assert!(plan.speed().unwrap().prefill > 3.0 * returning.speed().unwrap().prefill);
}

#[test]
fn offloaded_layers_take_the_best_link_or_all_links() {
    let model = llama(80, 8192, false);
    let linked_to = |plan: Plan| {
        let streamed = plan.units().iter().filter(|it| it.stored != it.executes);
        let count = |gpu| {
            streamed
                .clone()
                .filter(|it| it.executes == Place::Gpu(gpu))
                .count()
        };
        [count(0), count(1)]
    };
    let [first, second] = linked_to(fastest(
        &model,
        "A6000,A6000 (link 6GB/s),cpu=99GiB",
        short(),
    ));
    assert!(
        (24..=28).contains(&first) && second == 0,
        "{first}, {second}"
    );
    let [first, second] = linked_to(fastest(&model, "2xA6000,cpu=99GiB", short().at_once(4)));
    assert!(
        first > 0 && first.abs_diff(second) <= 2,
        "{first}, {second}"
    );
}

#[test]
fn it_honours_pins_and_engines() {
    let model = llama(32, 4096, false);
    let planner = || on(&model, "3060,4090").strategy(Fastest).workload(short());
    let map = DeviceMap::new().pin("model.layers.1", Place::Gpu(0));
    let pinned = stored(&planner().device_map(map).plan().unwrap());
    assert!(
        &pinned[2..3] == "0" && pinned.matches('0').count() <= 3,
        "{pinned}"
    );
    assert_eq!(
        planner()
            .engine(Engine::Vllm)
            .plan()
            .unwrap()
            .to_vllm()
            .unwrap(),
        "32"
    );
    let training = Workload::training(1, 64, Optimizer::Sgd);
    assert_eq!(counts(&fastest(&model, "A6000,H200", training)), [0, 35]);
}

#[test]
fn it_refuses_an_unknown_card_and_explains_what_does_not_fit() {
    let model = llama(32, 4096, false);
    let plan = |gpus| on(&model, gpus).strategy(Fastest).plan();
    assert_says(plan("4090,24GiB"), "the card of GPU 1 is not known");
    assert_says(plan("Tesla P40, 24576 MiB"), "GPU 0 is `Tesla P40`");
    assert_says(plan("3060"), "more GPUs: 2xNVIDIA GeForce RTX 3060\n");
    assert!(plan("4090,0").is_ok());
}

#[test]
fn auto_stays_even_and_says_when_fastest_is_much_quicker() {
    let model = llama(32, 4096, false);
    let auto = on(&model, "4090,3060").plan().unwrap();
    let balanced = on(&model, "4090,3060").strategy(Balanced).plan().unwrap();
    assert_eq!(stored(&auto), stored(&balanced));
    let quickest = fastest(&model, "4090,3060", short()).speed().unwrap();
    let advice = format!("times as quick for the prompt and a reply of 128 tokens: {quickest}");
    assert!(auto.to_string().contains(&advice), "{auto}");
    for plan in [balanced, on(&model, "2x4090").plan().unwrap()] {
        assert!(!plan.to_string().contains("fastest"), "{plan}");
    }
}

#[test]
fn a_long_chain_is_cut_between_blocks() {
    let model = Description::new(decoder(MIB, 2000, 10 * MIB));
    let plan = on(&model, "3060,4090@12GiB,4090@12GiB")
        .strategy(Fastest)
        .plan()
        .unwrap();
    assert_eq!(counts(&plan)[0], 0);
}
