//! Caches passed as `&mut`: each layer's part stays with it, and the shared parts are copied once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::kv_cache::{KvCache, RotatingKvCache};
use candle_nn::{Linear, VarBuilder};
use shardable::{Shardable, shardable};
use shardable_tests::gpus::{GIB, machine};
use shardable_tests::toy::{WIDTH, bits, dealt, input, linear, list};

const LAYERS: usize = 4;

#[derive(Shardable)]
struct Cache {
    keys: Vec<Option<Tensor>>,
    preallocated: Vec<Tensor>,
    table: Tensor,
    masks: HashMap<usize, Tensor>,
    device: Device,
}

impl Cache {
    fn new() -> Self {
        let zeros = |rows| Tensor::zeros((rows, WIDTH), DType::F32, &Device::Cpu).unwrap();
        let preallocated = (0..LAYERS).map(|_| zeros(64)).collect();
        Self {
            keys: vec![None; LAYERS],
            preallocated,
            table: zeros(4096),
            masks: HashMap::new(),
            device: Device::Cpu,
        }
    }
}

/// State that every layer writes to.
#[derive(Shardable)]
struct Ledger {
    #[shard(follow)]
    rows: Tensor,
    #[shard(follow)]
    previous: Vec<Option<Tensor>>,
    growing: KvCache,
    ring: RotatingKvCache,
}

#[derive(Shardable)]
#[shard(no_split)]
struct Layer(Linear);

impl Layer {
    fn forward(&self, x: &Tensor, index: usize, cache: &mut Cache) -> Result<Tensor> {
        let x = self.0.forward(x)?;
        let ones = Tensor::ones(WIDTH, DType::F32, &cache.device)?;
        let x = x
            .broadcast_add(cache.masks.entry(2).or_insert(ones))?
            .add(&cache.table.narrow(0, 0, 2)?)?;
        cache.preallocated[index].slice_set(&x, 0, 0)?;
        cache.keys[index] = Some(Tensor::cat(
            &cache.keys[index].iter().chain([&x]).collect::<Vec<_>>(),
            0,
        )?);
        Ok(x)
    }

    fn locked(&self, x: &Tensor, index: usize, cache: &Arc<Mutex<Cache>>) -> Result<Tensor> {
        self.forward(x, index, &mut cache.lock().unwrap())
    }

    fn write(&self, index: usize, ledger: &mut Ledger) -> Result<()> {
        let row = self.0.weight().narrow(0, 0, 1)?;
        ledger.rows.slice_set(&row, 0, index)?;
        let before = ledger.previous[..index].iter().flatten().chain([&row]);
        ledger.previous[index] = Some(Tensor::cat(&before.collect::<Vec<_>>(), 0)?);
        ledger.growing.append(&row, &row)?;
        ledger.ring.append(&row, &row).map(drop)
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    layers: Vec<Layer>,
}

#[shardable]
impl Model {
    fn new(vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            layers: list(LAYERS, vb.pp("layers"), |vb| linear(vb).map(Layer))?,
        })
    }

    fn forward(&self, x: &Tensor, cache: &mut Cache) -> Result<Tensor> {
        let mut x = x.clone();
        for (index, layer) in self.layers.iter().enumerate() {
            x = layer.forward(&x, index, cache)?;
        }
        Ok(x)
    }

    fn locked(&self, x: &Tensor, cache: &Arc<Mutex<Cache>>) -> Result<Tensor> {
        self.layers
            .iter()
            .enumerate()
            .try_fold(x.clone(), |x, (index, layer)| {
                layer.locked(&x, index, cache)
            })
    }

    fn write(&self, ledger: &mut Ledger) -> Result<()> {
        self.layers
            .iter()
            .enumerate()
            .try_for_each(|(index, layer)| layer.write(index, ledger))
    }
}

#[test]
fn after_the_first_token_only_the_hidden_state_crosses() {
    let gpus = machine(4, GIB);
    let model = dealt(Model::new, 4);
    let (mut owned, locked) = (Cache::new(), Arc::new(Mutex::new(Cache::new())));
    for token in 0..40 {
        gpus.reset();
        model.forward(&input(), &mut owned).unwrap();
        model.locked(&input(), &locked).unwrap();
        let report = gpus.report();
        if token > 0 {
            assert_eq!(report.between_gpus().count, 2 * 3, "token {token}");
            assert_eq!(
                report.gpu(0).uploads.bytes - report.gpu(1).uploads.bytes,
                2 * 4 * 2 * WIDTH as u64,
                "the two inputs"
            );
        }
    }
    for (index, layer) in model.layers.iter().enumerate() {
        let home = model.device_of(layer).unwrap().location();
        assert_eq!(
            owned.keys[index].as_ref().unwrap().device().location(),
            home
        );
        assert_eq!(owned.preallocated[index].device().location(), home);
    }
}

#[test]
fn state_that_follows_keeps_every_write() {
    let _gpus = machine(2, GIB);
    let model = dealt(Model::new, 2);
    let mut ledger = Ledger {
        rows: Tensor::zeros((LAYERS, WIDTH), DType::F32, &Device::Cpu).unwrap(),
        previous: vec![None; LAYERS],
        growing: KvCache::new(0, 2),
        ring: RotatingKvCache::new(0, 3),
    };
    model.write(&mut ledger).unwrap();
    model.write(&mut ledger).unwrap();
    let rows = |layers: &[usize]| -> Vec<u32> {
        layers
            .iter()
            .flat_map(|at| bits(&model.layers[*at].0.weight().get(0).unwrap()))
            .collect()
    };
    assert_eq!(bits(&ledger.rows), rows(&[0, 1, 2, 3]));
    assert_eq!(
        bits(ledger.previous[2].as_ref().unwrap()),
        rows(&[0, 0, 1, 2])
    );
    assert_eq!(
        bits(&ledger.growing.k().unwrap().unwrap()),
        rows(&[0, 1, 2, 3, 0, 1, 2, 3])
    );
    assert_eq!(bits(&ledger.ring.k().unwrap().unwrap()), rows(&[2, 3, 1]));
    assert_eq!(
        (ledger.ring.current_seq_len(), ledger.ring.offset()),
        (8, 2)
    );
}
