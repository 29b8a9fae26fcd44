//! The test kit fails when it should, with no GPU.

use std::cell::Cell;

use candle_core::{Device, Tensor};
use shardable::Loader;
use shardable::testing::Kit;
use shardable_models::llama::Llama;
use shardable_tests::golden::{Model, folder};

/// The failure of the disk-offload check, where the model's output on each call is `output(call)`.
fn failure(output: impl Fn(usize) -> Vec<f32>) -> String {
    let (folder, calls) = (folder("llama-tied"), Cell::new(0));
    let run = |_: &mut Llama| Tensor::new(output(calls.replace(calls.get() + 1)), &Device::Cpu);
    let kit = Kit::new(
        Loader::open(&folder).unwrap(),
        |vb| Llama::build(&folder, vb),
        run,
    );
    kit.disk_offload().unwrap_err().to_string()
}

#[test]
fn a_wrong_value_is_reported_with_its_plan() {
    // Calls 0 and 1 are the resident model's, and call 3 is the second under offload.
    assert_eq!(
        failure(|call| vec![1., if call == 3 { 2.5 } else { 2. }]),
        "every unit offloaded to disk and run on CPU: element 1 of output 1 is 2.5, and 2 on a single device"
    );
}

#[test]
fn wrong_shapes_and_outputs_that_show_nothing_fail() {
    assert!(failure(|call| vec![0.; 1 + call / 2]).contains("shape [2] instead of [1]"));
    assert!(failure(|_| vec![f32::NAN]).contains("is NaN"));
    assert!(failure(|_| Vec::new()).contains("no tensor to compare"));
}

#[test]
#[cfg(not(feature = "cuda"))]
fn checks_that_need_gpus_do_not_pass_without_them() {
    use shardable_tests::golden::{kit, reference};

    let (folder, io) = (folder("llama-tied"), reference("llama-tied"));
    let kit = kit::<Llama>(&folder, &io);
    for result in [kit.every_cut(), kit.cpu_offload(), kit.all()] {
        assert!(
            result
                .unwrap_err()
                .to_string()
                .contains("cargo shard-lint simulate")
        );
    }
}
