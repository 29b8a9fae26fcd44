//! What a model with 20,000 offloaded weights costs while nothing calls it. It needs Linux.

use std::time::{Duration, Instant};

use candle_core::{Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder};
use shardable::{Place, Shardable};
use shardable_tests::timing::Comparison;
use shardable_tests::toy::{Chain, checkpoint, input, linear, list, pinned};

#[derive(Shardable)]
#[shard(no_split)]
struct Layer(Vec<Linear>);

impl Module for Layer {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.0
            .iter()
            .try_fold(x.clone(), |x, linear| linear.forward(&x)?.tanh())
    }
}

/// The time that this process's threads have spent on a core.
fn seconds_of_work() -> Result<f64> {
    let mut nanoseconds = 0.;
    for thread in std::fs::read_dir("/proc/self/task")? {
        let figures = std::fs::read_to_string(thread?.path().join("schedstat"))?;
        let first = figures.split(' ').next().unwrap_or_default();
        nanoseconds += first.parse::<f64>().map_err(candle_core::Error::wrap)?;
    }
    Ok(nanoseconds / 1e9)
}

fn main() -> Result<()> {
    let construct = |vb: VarBuilder| {
        let layer = |vb: VarBuilder| list(100, vb, linear).map(Layer);
        Ok(Chain {
            layers: list(100, vb.pp("layers"), layer)?,
        })
    };
    let folder = checkpoint(construct);
    let budgets = "cpu=1GiB,disk=1GiB"
        .parse()
        .map_err(candle_core::Error::wrap)?;
    let model = pinned(&folder, construct, |_| Place::Disk)
        .max_memory(budgets)
        .load(construct)?;
    assert!(
        model
            .plan()
            .units()
            .iter()
            .all(|unit| unit.stored == Place::Disk)
    );
    model.forward(&input())?;

    let (start, before) = (Instant::now(), seconds_of_work()?);
    std::thread::sleep(Duration::from_secs(10));
    let (ours, peer) = (seconds_of_work()? - before, start.elapsed().as_secs_f64());
    Comparison {
        ours,
        peer,
        ratio: ours / peer,
    }
    .print(
        "An idle model with 20,000 offloaded weights",
        "one busy core",
    );
    Ok(())
}
