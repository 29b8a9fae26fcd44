//! However an offloaded weight is reached, it has its true values, on the CPU and on a GPU.

use std::fs::File;

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder};
use shardable::{Place, Shardable, shardable};
use shardable_tests::gpus::{GIB, assert_fails, machine};
use shardable_tests::toy::{WIDTH, bits, checkpoint, input, linear, list, pinned};

#[derive(Clone, Shardable)]
#[shard(no_split)]
struct Layer(Linear);

/// Not `Shardable`, so no walk sees into it.
struct Output {
    hidden: Tensor,
    row: Tensor,
}

impl Layer {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.0.forward(x)?.tanh()
    }

    fn scaled(&self, x: &Tensor, gain: f64) -> Result<Tensor> {
        self.forward(x)? * gain
    }

    fn seeding(&self, x: &Tensor, first: &mut Option<Tensor>) -> Result<Tensor> {
        self.forward(x)?
            .matmul(first.get_or_insert_with(|| self.0.weight().clone()))
    }

    fn with_row(&self, x: &Tensor) -> Result<Output> {
        Ok(Output {
            hidden: self.forward(x)?,
            row: self.0.weight().get(0)?,
        })
    }

    fn tensors(&self, count: usize) -> impl Iterator<Item = &Tensor> {
        [self.0.weight()]
            .into_iter()
            .chain(self.0.bias())
            .take(count)
    }

    fn get(&self, row: usize) -> Result<Tensor> {
        self.0.weight().get(row)? * 2.
    }

    fn merge(&self, delta: &Tensor) -> Result<()> {
        self.0.weight().slice_set(&(self.0.weight() + delta)?, 0, 0)
    }
}

#[derive(Clone, Shardable)]
#[shard(split)]
struct Net {
    layers: Vec<Layer>,
}

#[shardable]
impl Net {
    fn new(vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            layers: list(6, vb.pp("layers"), |vb| linear(vb).map(Layer))?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.layers
            .iter()
            .try_fold(x.clone(), |x, layer| layer.forward(&x))
    }

    fn through_state(&self, x: &Tensor) -> Result<Tensor> {
        let mut first = None;
        self.layers
            .iter()
            .try_fold(x.clone(), |x, layer| layer.seeding(&x, &mut first))
    }

    fn through_structs(&self, x: &Tensor) -> Result<Vec<Tensor>> {
        let (mut x, mut rows) = (x.clone(), Vec::new());
        for layer in &self.layers {
            let output = layer.with_row(&x)?;
            x = output.hidden;
            rows.push(output.row);
        }
        Ok(rows)
    }

    fn through_iterators(&self, count: usize) -> Vec<&Tensor> {
        let mut all = Vec::new();
        for layer in &self.layers {
            all.extend(layer.tensors(count));
        }
        all
    }

    fn nested(&self, x: &Tensor) -> Result<Tensor> {
        let mut x = x.clone();
        for (at, layer) in self.layers.iter().enumerate() {
            x = layer.scaled(
                &x,
                self.layers[5 - at]
                    .forward(&x)?
                    .sum_all()?
                    .to_scalar::<f32>()? as f64,
            )?;
        }
        Ok(x)
    }

    fn merge(&self, delta: &Tensor) -> Result<()> {
        self.layers.iter().try_for_each(|layer| layer.merge(delta))
    }
}

/// `run` must give the resident model's bits, twice, with all layers offloaded in each way.
#[track_caller]
fn assert_same_when_offloaded(run: impl Fn(&mut Net) -> Result<Tensor>) {
    let _gpus = machine(1, GIB);
    let folder = checkpoint(Net::new);
    let outputs = |budgets: &str, place: Place| {
        let loader = pinned(&folder, Net::new, |_| place).max_memory(budgets.parse().unwrap());
        let mut model = loader.load(Net::new).unwrap();
        assert!(
            model.plan().units().iter().all(|unit| unit.stored == place),
            "{}",
            model.plan()
        );
        [(); 2].map(|()| bits(&run(&mut model).unwrap()))
    };
    let on_host = "cpu=1GiB,disk=1GiB";
    assert_eq!(outputs(on_host, Place::Disk), outputs(on_host, Place::Cpu));
    let on_gpu = "0=1GiB,cpu=1GiB,disk=1GiB";
    for place in [Place::Cpu, Place::Disk] {
        assert_eq!(
            outputs(on_gpu, place),
            outputs(on_gpu, Place::Gpu(0)),
            "from {place}"
        );
    }
}

#[test]
fn a_view_may_leave_a_call_in_state_in_a_struct_or_in_an_iterator() {
    assert_same_when_offloaded(|net| net.through_state(&input()));
    assert_same_when_offloaded(|net| Tensor::stack(&net.through_structs(&input())?, 0));
    assert_same_when_offloaded(|net| Tensor::cat(&net.through_iterators(1), 0));
}

#[test]
fn the_caller_may_read_a_weight_or_call_a_layer() {
    assert_same_when_offloaded(|net| {
        let x = net.forward(&input())?.matmul(net.layers[2].0.weight())?;
        net.layers[0]
            .forward(&x)?
            .broadcast_add(&net.layers[4].get(3)?)
    });
}

#[test]
fn a_layer_may_be_given_views_after_loading() {
    assert_same_when_offloaded(|net| {
        for layer in &mut net.layers {
            layer.0 = Linear::new(layer.0.weight().t()?, None);
        }
        net.forward(&input())
    });
}

#[test]
fn a_write_in_place_lasts() {
    assert_same_when_offloaded(|net| {
        net.merge(&Tensor::eye(WIDTH, DType::F32, &Device::Cpu)?)?;
        net.layers[1].0.weight().get(0)?.zero_set()?;
        net.forward(&input())
    });
}

#[test]
fn one_offloaded_call_may_be_inside_another() {
    assert_same_when_offloaded(|net| net.nested(&input()));
}

#[test]
fn a_checkpoint_that_changes_in_use_is_named() {
    let _gpus = machine(1, GIB);
    let changes: [fn(&std::path::Path); 2] = [
        |path| {
            File::options()
                .write(true)
                .open(path)
                .unwrap()
                .set_len(16)
                .unwrap()
        },
        |path| {
            _ = std::fs::copy(checkpoint(Net::new).path().join("model.safetensors"), path).unwrap()
        },
    ];
    for change in changes {
        let folder = checkpoint(Net::new);
        let path = folder.path().join("model.safetensors");
        // The system's clock for files is coarse.
        File::open(&path)
            .unwrap()
            .set_modified(std::time::UNIX_EPOCH)
            .unwrap();
        let loader = pinned(&folder, Net::new, |_| Place::Disk);
        let model = loader.load(Net::new).unwrap();
        model.forward(&input()).unwrap();
        change(&path);
        let cause = "model.safetensors: it was overwritten or truncated";
        assert_fails(model.forward(&input()), cause);
        assert_fails(loader.load(Net::new), cause);
        assert!(model.layers[3].get(0).is_err());
    }
}

#[test]
fn a_checkpoint_that_is_replaced_by_renaming_goes_on_being_read() {
    let _gpus = machine(1, GIB);
    let (folder, other) = (checkpoint(Net::new), checkpoint(Net::new));
    let model = pinned(&folder, Net::new, |_| Place::Disk)
        .load(Net::new)
        .unwrap();
    let before = bits(&model.forward(&input()).unwrap());
    std::fs::rename(
        other.path().join("model.safetensors"),
        folder.path().join("model.safetensors"),
    )
    .unwrap();
    assert_eq!(bits(&model.forward(&input()).unwrap()), before);
}
