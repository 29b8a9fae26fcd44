//! Each model at its published size, on two GPUs and on four. The plans are in `snapshots/plans`.

use shardable::Place;
use shardable_models::dpt::Dpt;
use shardable_models::llama::Llama;
use shardable_models::pegasus_x::PegasusX;
use shardable_models::t5::T5;
use shardable_models::videomae::VideoMae;
use shardable_tests::golden::{Model, Tensors, load};
use shardable_tests::gpus::{GIB, MIB, accounting_machine};
use shardable_tests::sparse::sparse_checkpoint;

use super::{assert_reviewed, devices_used, pixel_inputs, text_inputs};

fn loads_and_runs<M: Model>(name: &str, inputs: &Tensors) {
    let checkpoint = sparse_checkpoint(name);
    for count in [2, 4] {
        let gpus = accounting_machine(count, 24 * GIB);
        let model = load::<M>(checkpoint.path(), |loader| {
            loader.max_memory(format!("{count}x24GiB").parse().unwrap())
        });
        let plan = model.plan();
        assert_reviewed(&format!("{name}-on-{count}x24GiB"), plan);
        assert_eq!(devices_used(plan), count);
        for gpu in 0..count {
            let planned = plan.device(Place::Gpu(gpu)).unwrap();
            let (planned, held) = (
                planned.weights + planned.buffers,
                gpus.report().gpu(gpu).live,
            );
            assert!(
                held.abs_diff(planned) < MIB,
                "GPU {gpu} holds {held} bytes, not {planned}"
            );
        }
        model.outputs(inputs).unwrap();
    }
}

#[test]
fn llama() {
    loads_and_runs::<Llama>("llama-3.1-8b", &text_inputs(16));
}

#[test]
fn llama_with_a_tied_head() {
    loads_and_runs::<Llama>("llama-3.2-1b", &text_inputs(16));
}

#[test]
fn mistral() {
    loads_and_runs::<Llama>("mistral-7b-v0.1", &text_inputs(16));
}

#[test]
fn qwen2() {
    loads_and_runs::<Llama>("qwen2-7b", &text_inputs(16));
}

#[test]
fn phi3() {
    loads_and_runs::<Llama>("phi-3-mini-4k", &text_inputs(16));
}

#[test]
fn t5() {
    loads_and_runs::<T5>("t5-large", &text_inputs(16));
}

#[test]
fn pegasus_x() {
    loads_and_runs::<PegasusX>("pegasus-x-large", &text_inputs(600));
}

#[test]
fn videomae() {
    loads_and_runs::<VideoMae>("videomae-base", &pixel_inputs(&[1, 16, 3, 224, 224]));
}

#[test]
fn dpt() {
    loads_and_runs::<Dpt>("dpt-large", &pixel_inputs(&[1, 3, 384, 384]));
}
