//! Inference over four GPUs, against transformers.

use shardable_tests::for_each_golden;
use shardable_tests::golden::{Model, distance, folder, load, reference, unpadded};
use shardable_tests::gpus::{GIB, machine};

use super::devices_used;

fn matches_transformers<M: Model>(name: &str) {
    let _gpus = machine(4, GIB);
    let (model, io) = (load::<M>(&folder(name), |loader| loader), reference(name));
    assert_eq!(devices_used(model.plan()), 4);
    for (key, output) in model.outputs(&io).unwrap() {
        let error = distance(&unpadded(&output, &io), &unpadded(&io[&key], &io));
        println!("{name} {key}: {error:e}");
        assert!(error < 1e-4, "{key} is off by {error}");
    }
}
for_each_golden!(matches_transformers);
