//! The estimate of speed against what others measured on real GPUs.

use shardable_planner::{Card, Description, MaxMemory, Planner, Strategy, Workload};

use crate::common::*;

/// Every other card, in the order of their bandwidth. The two shares of `Card` were fitted to these.
const FITTED: [&str; 5] = ["3070", "A40", "3080 Ti", "4090", "A100 SXM"];

/// The sizes of Q4_K_M: 4.5 bits a weight, but 6.56 for the head and for half of the values and down projections.
fn quantized(model: &Description) -> Description {
    let mut units = model.units().to_vec();
    for (index, unit) in units.iter_mut().enumerate() {
        for matrix in unit.tensors.iter_mut().filter(|it| it.shape.len() == 2) {
            let is = |name| matrix.key.contains(name);
            let is_finer = is("lm_head") || (index % 2 == 0 && (is("v_proj") || is("down_proj")));
            matrix.bytes = matrix.bytes / 512 * if is_finer { 210 } else { 144 };
        }
    }
    let mut json: serde_json::Value = serde_json::from_str(&model.to_json()).unwrap();
    json["units"] = serde_json::to_value(units).unwrap();
    Description::from_json(&json.to_string()).unwrap()
}

/// For each row, its card and the estimate's relative errors in prefill and in decode.
fn errors() -> Vec<(&'static str, [f64; 2])> {
    let models = [llama(32, 4096, false), llama(80, 8192, false)].map(|it| [quantized(&it), it]);
    let mut errors = Vec::new();
    let lines = include_str!("../fixtures/published-speed.tsv").lines();
    for line in lines.filter(|line| !line.starts_with('#')) {
        let cells: Vec<_> = line.split('\t').collect();
        let model = &models[usize::from(cells[2] == "70B")][usize::from(cells[3] == "F16")];
        // Whether it fits is not the question here.
        let card: Card = cells[0].parse().unwrap();
        let budgets = (0..cells[1].parse().unwrap()).fold(MaxMemory::new(), |all, gpu| {
            all.gpu(gpu, 1024 * GIB).with_card(gpu, card.clone())
        });
        let planner = Planner::new(model, budgets).strategy(Strategy::Balanced);
        let speed = |length| {
            let workload = Workload::inference(1, length).in_chunks(512);
            let plan = planner.clone().workload(workload).plan();
            plan.unwrap().speed().unwrap()
        };
        let rates = |cell: usize| cells[cell].split(' ').map(|it| it.parse::<f64>().unwrap());
        for ((tokens, prefill), decode) in [512, 1024, 4096, 8192]
            .into_iter()
            .zip(rates(4))
            .zip(rates(5))
        {
            // Generation began with an empty cache, so on average the cache held half of the tokens.
            let ratios = [
                speed(tokens).prefill / prefill,
                speed(tokens / 2).decode / decode,
            ];
            errors.push((cells[0], ratios.map(|ratio| ratio - 1.0)));
        }
    }
    errors
}

#[test]
fn decode_is_within_a_tenth_on_cards_that_were_not_fitted() {
    let errors = errors();
    let report = |title: &str, is_chosen: &dyn Fn(&str) -> bool| {
        let [prefill, decode] = [0, 1].map(|column| {
            let chosen = errors.iter().filter(|(card, _)| is_chosen(card));
            let mut sizes: Vec<f64> = chosen.map(|(_, it)| it[column].abs()).collect();
            sizes.sort_by(f64::total_cmp);
            (
                sizes.len(),
                sizes[sizes.len() / 2],
                sizes[sizes.len() * 9 / 10],
            )
        });
        println!(
            "{title}: rows, median and 90th percentile: prefill {prefill:.3?}, decode {decode:.3?}"
        );
        decode
    };
    let mut cards: Vec<_> = errors.iter().map(|&(card, _)| card).collect();
    cards.sort_unstable();
    cards.dedup();
    for card in cards {
        report(card, &|other| other == card);
    }
    report("fitted", &|card| FITTED.contains(&card));
    let (rows, median, _) = report("not fitted", &|card| !FITTED.contains(&card));
    assert!(rows > 100 && median < 0.1, "{median} over {rows} rows");
}
