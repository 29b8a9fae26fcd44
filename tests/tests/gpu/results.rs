//! An outermost call returns its tensors to the GPU handle that its inputs came on.

use candle_core::{DType, Device, DeviceLocation, Module, Result, Tensor};
use candle_nn::VarBuilder;
use shardable::{Loader, Place, Shardable, Workload, shardable};
use shardable_tests::gpus::{GIB, devices, machine};
use shardable_tests::toy::{
    Block, Tower, WIDTH, assert_as_plain, checkpoint, dealt, input, list, pinned,
};

#[derive(Shardable)]
struct Output {
    last: Tensor,
    all: Vec<Tensor>,
    #[shard(stay)]
    cache: Tensor,
}

#[derive(Shardable)]
#[shard(split)]
struct Net {
    layers: Vec<Block>,
}

#[shardable]
impl Net {
    fn new(vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            layers: list(4, vb, Block::new)?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Output> {
        let mut all = vec![x.clone()];
        for layer in &self.layers {
            let next = layer.forward(&all[all.len() - 1])?;
            all.push(next);
        }
        Ok(Output {
            last: all[4].clone(),
            cache: all[3].clone(),
            all,
        })
    }

    fn twice(&self, x: &Tensor) -> anyhow::Result<Output> {
        let once = self.forward(x)?;
        Ok(self.forward(&once.last)?)
    }

    fn leaving_early(&self, x: &Tensor, is_early: bool) -> Result<Tensor> {
        let y = self.layers[2].forward(x)?;
        self.layers[3].forward(if is_early { return Ok(y) } else { &y })
    }

    fn on_host(&self, x: &Tensor) -> Result<Tensor> {
        self.forward(x)?.last.to_device(&Device::Cpu)
    }

    fn of_numbers(&self, values: &[f32], device: &Device) -> Result<Tensor> {
        Ok(self
            .forward(&Tensor::from_slice(values, (1, WIDTH), device)?)?
            .last)
    }

    fn new_state(&self) -> Result<Vec<Tensor>> {
        self.layers
            .iter()
            .map(|layer| layer.up.weight().zeros_like())
            .collect()
    }
}

fn gpu_of(tensor: &Tensor) -> Option<usize> {
    match tensor.device().location() {
        DeviceLocation::Cuda { gpu_id } => Some(gpu_id),
        _ => None,
    }
}

#[test]
fn the_caller_mixes_every_part_of_a_result_with_its_own_tensors() {
    let _gpus = machine(4, GIB);
    assert_as_plain(Net::new, |net, device| {
        let x = input().to_device(device)?;
        let Output { last, all, .. } = net.twice(&x).map_err(candle_core::Error::debug)?;
        let numbered = net.of_numbers(&[0.5; WIDTH], device)?;
        (Tensor::stack(&all, 0)?.sum(0)? * &x)?
            .add(&last)?
            .broadcast_add(&numbered)
    });
}

#[test]
fn a_return_inside_the_arguments_of_a_call_comes_back_too() -> Result<()> {
    let _gpus = machine(4, GIB);
    let net = dealt(Net::new, 4);
    let x = input().to_device(net.input_device())?;
    assert_eq!(gpu_of(&net.leaving_early(&x, true)?), Some(0));
    Ok(())
}

#[test]
fn only_the_outermost_call_copies_its_result() -> anyhow::Result<()> {
    let gpus = machine(4, GIB);
    let net = dealt(Net::new, 4);
    let x = input().to_device(net.input_device())?;
    gpus.reset();
    net.twice(&x)?;
    assert_eq!(gpus.report().between(1, 0).count, 1);
    Ok(())
}

#[test]
fn a_result_stays_if_the_input_is_on_the_cpu_or_the_model_says_so() -> Result<()> {
    let _gpus = machine(4, GIB);
    let net = dealt(Net::new, 4);
    assert_eq!(gpu_of(&net.forward(&input())?.last), Some(3));
    assert_eq!(
        gpu_of(&net.on_host(&input().to_device(net.input_device())?)?),
        None
    );
    assert_eq!(
        gpu_of(&net.forward(&input().to_device(net.input_device())?)?.cache),
        Some(2)
    );
    assert!(net.new_state()?.iter().map(gpu_of).eq((0..4).map(Some)));
    Ok(())
}

#[test]
fn results_can_be_left_in_place() -> Result<()> {
    let _gpus = machine(4, GIB);
    let loader = pinned(&checkpoint(Net::new), Net::new, Place::Gpu).results_in_place(true);
    let (net, [own]) = (loader.load(Net::new)?, devices());
    let Output { last, all, .. } = net.forward(&input().to_device(&own)?)?;
    assert_eq!(gpu_of(&last), Some(3));
    assert!(
        all[1].device().same_device(&own),
        "it would race with the caller's tensors"
    );
    Ok(())
}

#[test]
fn a_plan_leaves_room_on_the_first_gpu_for_the_result_and_the_callers_work_on_it() -> Result<()> {
    let gpus = machine(2, GIB);
    let construct = |vb: VarBuilder| {
        let head = candle_nn::linear_no_bias(WIDTH, 4096, vb.pp("head"))?;
        Ok(Tower {
            head,
            ..Tower::new(vb)?
        })
    };
    let (folder, workload) = (
        checkpoint(construct),
        Workload::inference(1, 64).all_logits(),
    );
    let run = |tower: &Tower, device: &Device| {
        tower
            .forward(&Tensor::zeros(64, DType::U32, device)?)?
            .exp()
    };
    let profile = Loader::open(&folder)?.measure(construct, &[workload], |tower, _| {
        run(tower, tower.input_device())
    })?;
    let halves = pinned(&folder, construct, |unit| Place::Gpu(unit / 4)).workload(workload);
    for loader in [halves.clone().profile(profile), halves] {
        let first_peak = |loader: &Loader| {
            Ok::<_, candle_core::Error>(loader.plan(construct)?.devices()[0].peak)
        };
        let tower = loader.load(construct)?;
        gpus.reset();
        run(&tower, tower.input_device())?;
        let peak = gpus.report().gpu(0).peak;
        assert!(first_peak(&loader)? >= peak);
        assert!(first_peak(&loader.results_in_place(true))? < peak / 2);
    }
    Ok(())
}
