//! A plan from a profile covers what each GPU holds, whichever code makes it: a unit, a split type or the caller.

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{Func, Linear, VarBuilder};
use shardable::{Loader, Place, Shardable, Workload, shardable};
use shardable_tests::gpus::{GIB, accounting_machine};
use shardable_tests::toy::{Construct, WIDTH, chain, checkpoint, linear, list, pinned};

/// The rows of a tensor that is far larger than any other here.
const MANY: usize = 1024;
/// Its size.
const LARGE: u64 = (MANY * WIDTH * size_of::<f32>()) as u64;

fn rows(count: usize, device: &Device) -> Result<Tensor> {
    Tensor::ones((count, WIDTH), DType::F32, device)
}

/// Measures `run`, and makes its calls again under a plan from that profile, with the units dealt over `count` GPUs.
///
/// Gives each GPU's planned peak, after checking that it was kept.
#[track_caller]
fn assert_within_plan<M: Shardable>(
    count: usize,
    construct: impl Construct<M>,
    run: impl Fn(&M, &Device) -> Result<Tensor>,
) -> Vec<u64> {
    let gpus = accounting_machine(count, GIB);
    let folder = checkpoint(&construct);
    let loader = pinned(&folder, &construct, |unit| Place::Gpu(unit % count));
    let (workload, own) = (Workload::inference(1, 1), Device::new_cuda(0).unwrap());
    let profile = loader.measure(&construct, &[workload], |model, _| run(model, &own));
    let loader = loader.profile(profile.unwrap()).workload(workload);
    let model = loader.load(&construct).unwrap();
    gpus.reset();
    run(&model, &own).unwrap();
    let report = gpus.report();
    let planned = |gpu| model.plan().device(Place::Gpu(gpu)).unwrap().peak;
    for (gpu, usage) in report.gpus().iter().enumerate() {
        let (peak, planned) = (usage.peak, planned(gpu));
        assert!(peak <= planned, "GPU {gpu}: {peak} bytes, not {planned}");
    }
    (0..count).map(planned).collect()
}

#[derive(Shardable)]
#[shard(no_split)]
struct Layer(Linear);

impl Layer {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.0.forward(x)
    }

    fn shifted(&self, x: &Tensor, table: &Tensor) -> Result<Tensor> {
        self.forward(x)?.broadcast_add(&table.narrow(0, 0, 1)?)
    }

    fn doubled(&self, x: &Tensor) -> Result<Tensor> {
        self.forward(&Tensor::cat(&[x, x], 0)?)
    }

    fn widened(&self, x: &Tensor) -> Result<Tensor> {
        let wide = self.forward(x)?.broadcast_add(&rows(MANY, x.device())?)?;
        wide.sum_keepdim(0)
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Net {
    layers: Vec<Layer>,
    table: Tensor,
}

#[shardable]
impl Net {
    fn new(vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            layers: list(3, vb.pp("layers"), |vb| linear(vb).map(Layer))?,
            table: rows(MANY, vb.device())?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.layers
            .iter()
            .try_fold(x.clone(), |x, layer| layer.forward(&x))
    }

    fn doubled(&self, x: &Tensor) -> Result<Tensor> {
        let mut x = x.repeat((MANY, 1))?;
        for layer in &self.layers {
            x = layer.doubled(&x)?;
        }
        x.sum_keepdim(0)
    }

    fn as_heads(&self, x: &Tensor) -> Result<Vec<Tensor>> {
        let mut outputs = Vec::new();
        for layer in &self.layers {
            outputs.push(layer.forward(x)?);
        }
        Ok(outputs)
    }

    fn last_layer(&self, x: &Tensor) -> Result<Tensor> {
        self.layers[2].forward(x)
    }

    fn joined_on_table(&self, x: &Tensor) -> Result<Tensor> {
        let x = self.forward(x)?.to_device(self.table.device())?;
        x.broadcast_add(&self.table)?.sum_keepdim(0)
    }

    fn joined_on_output(&self, x: &Tensor) -> Result<Tensor> {
        let x = self.forward(x)?;
        x.broadcast_add(&self.table.to_device(x.device())?)?
            .sum_keepdim(0)
    }

    fn with_prepared_table(&self, x: &Tensor) -> Result<Tensor> {
        let x = self.layers[0].forward(x)?;
        let row = self.table.sqr()?.sum_keepdim(0)?;
        self.layers[1].shifted(&x, &row)
    }

    fn with_window(&self, x: &Tensor, first_to_get_it: usize) -> Result<Tensor> {
        let window = self.table.narrow(0, 1, MANY - 1)?;
        let mut x = x.clone();
        for layer in &self.layers[first_to_get_it..] {
            x = layer.shifted(&x, &window)?;
        }
        self.layers[2].widened(&x)
    }

    fn widened_at_the_end(&self, x: &Tensor) -> Result<Tensor> {
        let x = self.forward(x)?;
        x.broadcast_as((MANY, WIDTH))?.sqr()?.sum_keepdim(0)
    }
}

#[test]
fn the_first_gpu_has_room_for_what_the_caller_holds_between_calls() {
    assert_within_plan(4, Net::new, |net, device| {
        let (output, held) = (net.forward(&rows(1, device)?)?, rows(MANY, device)?);
        net.last_layer(&output)?.broadcast_add(&held)
    });
}

#[test]
fn a_split_type_has_room_to_work_on_its_own_tensor() {
    assert_within_plan(4, Net::new, |net, device| {
        net.joined_on_table(&rows(1, device)?)
    });
    assert_within_plan(4, Net::new, |net, device| {
        net.with_prepared_table(&rows(1, device)?)
    });
}

#[test]
fn a_hidden_state_that_grows_is_not_taken_for_a_cache() {
    assert_within_plan(4, Net::new, |net, device| net.doubled(&rows(1, device)?));
}

#[test]
fn the_first_gpu_has_room_for_a_hidden_state_only_if_it_gets_one() {
    let _gpus = accounting_machine(2, GIB);
    let construct = |vb: VarBuilder| chain(vb, linear);
    let (folder, workload) = (checkpoint(construct), Workload::inference(1, 1));
    let profile = Loader::open(&folder)
        .unwrap()
        .measure(construct, &[workload], |net, _| {
            net.forward(&rows(1, net.input_device())?)
        });
    let profile = profile.unwrap();
    let rooms = |gpus: [usize; 4]| {
        let loader = pinned(&folder, construct, |unit| Place::Gpu(gpus[unit]));
        let loader = loader.profile(profile.clone()).workload(workload);
        let plan = loader.plan(construct).unwrap();
        [0, 1].map(|gpu| plan.device(Place::Gpu(gpu)).unwrap().activations)
    };
    let hidden = (WIDTH * size_of::<f32>()) as u64;
    let [first, second] = rooms([0, 0, 1, 1]);
    assert_eq!(first + hidden, second);
    assert_eq!(rooms([0, 1, 1, 0]), [second; 2]);
}

#[test]
fn the_outputs_of_a_list_of_heads_are_not_taken_for_caches() {
    assert_within_plan(4, Net::new, |net, device| {
        let x = rows(MANY, device)?;
        let kept: Vec<_> = (0..3).map(|_| net.as_heads(&x)).collect::<Result<_>>()?;
        Ok(kept[0][0].clone())
    });
}

#[test]
fn a_table_that_crosses_a_bridge_is_counted() {
    assert_within_plan(4, Net::new, |net, device| {
        net.joined_on_output(&rows(1, device)?)
    });
}

#[test]
fn a_view_of_a_table_is_counted_for_as_long_as_its_copy_is_kept() {
    for first_to_get_it in [0, 2] {
        assert_within_plan(4, Net::new, |net, device| {
            net.with_window(&rows(1, device)?, first_to_get_it)
        });
    }
}

#[test]
fn what_a_constructor_computes_into_a_closure_is_counted() {
    let layer = |vb: VarBuilder| {
        let (table, linear) = (rows(MANY, vb.device())?, linear(vb)?);
        Ok(Func::new(move |x| {
            linear.forward(x)?.broadcast_add(&table.narrow(0, 0, 1)?)
        }))
    };
    assert_within_plan(
        2,
        |vb: VarBuilder| chain(vb, layer),
        |net, device| net.forward(&rows(1, device)?),
    );
}

#[test]
fn a_scratch_buffer_that_one_workload_leaves_is_counted_for_the_next() {
    let _gpus = accounting_machine(2, GIB);
    let folder = checkpoint(Net::new);
    let loader = pinned(&folder, Net::new, |unit| Place::Gpu(unit % 2));
    let (workloads, mut scratch) = ([1, 2].map(|batch| Workload::inference(batch, 1)), None);
    let profile = loader.measure(Net::new, &workloads, |net, work| {
        if scratch.is_none() {
            scratch = Some(rows(MANY, net.input_device())?);
        }
        net.forward(&rows(work.batch(), net.input_device())?)
    });
    let loader = loader.profile(profile.unwrap()).workload(workloads[1]);
    for gpu in loader.plan(Net::new).unwrap().devices() {
        assert!(
            gpu.device == Place::Cpu || gpu.activations >= LARGE,
            "{gpu:?}"
        );
    }
}

#[test]
fn work_on_the_last_output_is_charged_to_its_gpu_alone() {
    let planned = assert_within_plan(4, Net::new, |net, device| {
        net.widened_at_the_end(&rows(1, device)?)
    });
    // One holds the table, and one does that work.
    let large = planned.iter().filter(|peak| **peak >= LARGE);
    assert_eq!(large.count(), 2, "{planned:?}");
}
