//! On one device, a fixed model gives the very bits that it gave before.

use candle_core::{Device, Module, Tensor};
use shardable::Loader;
use shardable_tests::fixed::{after, before};
use shardable_tests::toy::{Construct, Tower, bits, checkpoint, input, plain};

/// Both versions of a model, with the same weights.
fn both<B, A: shardable::Shardable>(
    before: impl Construct<B>,
    after: impl Construct<A>,
) -> (B, shardable::Loaded<A>) {
    let folder = checkpoint(&before);
    (
        plain(&folder, before),
        Loader::open(&folder).unwrap().load(after).unwrap(),
    )
}

#[test]
fn a_decoder_keeps_its_logits_over_several_steps() {
    let (old, new) = both(before::decoder::Decoder::new, after::decoder::Decoder::new);
    let mut old_cache = before::parts::Cache::new(before::decoder::LAYERS, &Device::Cpu).unwrap();
    let mut new_cache = after::parts::Cache::new(after::decoder::LAYERS, &Device::Cpu).unwrap();
    for _ in 0..2 {
        let expected = old.forward(&Tower::ids(), &mut old_cache).unwrap();
        assert_eq!(
            bits(&new.forward(&Tower::ids(), &mut new_cache).unwrap()),
            bits(&expected)
        );
    }
}

#[test]
fn a_drop_in_and_skip_connections_keep_their_values() {
    let (old, new) = both(before::unet::UNet::new, after::unet::UNet::new);
    assert_eq!(
        bits(&new.forward(&input()).unwrap()),
        bits(&old.forward(&input()).unwrap())
    );
}

#[test]
fn each_form_of_bridge_keeps_its_value() {
    let (old, new) = both(before::fusion::Fusion::new, after::fusion::Fusion::new);
    let all = |outputs: Vec<Tensor>| outputs.iter().map(bits).collect::<Vec<_>>();
    assert_eq!(
        all(new.all(&input()).unwrap()),
        all(old.all(&input()).unwrap())
    );
}

#[test]
fn bridges_in_helpers_and_in_closures_with_no_types_keep_their_values() {
    let (old, new) = both(before::serving::Serving::new, after::serving::Serving::new);
    let all = |outputs: Vec<Tensor>| outputs.iter().map(bits).collect::<Vec<_>>();
    assert_eq!(
        all(new.all(&input()).unwrap()),
        all(old.all(&input()).unwrap())
    );
}
