//! Fixed models run with each unit on another GPU than its neighbours.

use candle_core::{Device, Module, Result, Tensor};
use shardable_tests::fixed::after::decoder::{Decoder, LAYERS};
use shardable_tests::fixed::after::fusion::Fusion;
use shardable_tests::fixed::after::parts::Cache;
use shardable_tests::fixed::after::serving::Serving;
use shardable_tests::fixed::after::unet::UNet;
use shardable_tests::gpus::{GIB, machine};
use shardable_tests::toy::{Tower, WIDTH, assert_same_when_dealt, dealt, input};

#[test]
fn a_decoder_keeps_each_layers_keys_on_its_gpu() {
    let _gpus = machine(4, GIB);
    let model = dealt(Decoder::new, 4);
    let mut cache = Cache::new(LAYERS, &Device::Cpu).unwrap();
    for _ in 0..2 {
        assert_eq!(
            model.forward(&Tower::ids(), &mut cache).unwrap().dims(),
            [4, 16]
        );
    }
    let keys = cache.keys.iter().flatten();
    let places: std::collections::HashSet<_> = keys.map(|keys| keys.device().location()).collect();
    assert_eq!(places.len(), LAYERS);
}

#[test]
fn skip_connections_cross_between_trait_objects() {
    let gpus = machine(4, GIB);
    let model = dealt(UNet::new, 4);
    assert_eq!(model.forward(&input()).unwrap().dims(), [2, WIDTH]);
    assert!((0..4).all(|gpu| gpus.report().gpu(gpu).launches > 0));
}

#[test]
fn each_form_of_bridge_crosses() {
    let _gpus = machine(6, GIB);
    let model = dealt(Fusion::new, 6);
    let outputs = model.all(&input()).unwrap();
    assert!(outputs.iter().all(|output| output.dim(1).unwrap() == WIDTH));
}

#[test]
fn bridges_in_helpers_and_in_closures_with_no_types_cross() {
    let _gpus = machine(4, GIB);
    assert_same_when_dealt(Serving::new, |model| {
        let outputs = model.all(&input())?.into_iter();
        let on_host = outputs.map(|output| output.to_device(&Device::Cpu));
        Tensor::cat(&on_host.collect::<Result<Vec<_>>>()?, 0)
    });
}
