//! Adapters and recomputation, on bare checkpoints.

use super::sparse::sparse_checkpoint;
use super::{column, plan};

#[test]
fn adapters_count_by_their_rank_and_targets_in_a_dense_or_a_packed_checkpoint() {
    for name in ["llama-3.1-8b", "llama-3.1-8b-gptq-int4"] {
        let model = sparse_checkpoint(name);
        let run = |options: &str| {
            plan(
                &model,
                &format!(". --gpus 1TiB --length 8 --format json {options}"),
            )
        };
        // A gradient and two moments, in f32.
        let parameters = |options| column(&run(options).json(), "training_state")[0] / 3 / 4;
        assert_eq!(parameters("--lora-rank 64"), 167_772_160);
        assert_eq!(
            parameters("--lora-rank 8 --lora-targets q_proj,v_proj"),
            3_407_872
        );
        run("--lora-rank 8 --lora-targets query").assert_fails(2, "named `query`");
        run("--lora-targets q_proj").assert_fails(2, "need a rank");
    }
}

#[test]
fn recomputation_makes_the_long_fine_tune_fit() {
    let model = sparse_checkpoint("llama-3.1-8b-gptq-int4");
    let run = |options: &str| {
        plan(
            &model,
            &format!(". --gpus 4x24GiB --length 8192 --batch 2 --train{options}"),
        )
    };
    run(" --lora-rank 64 --in-blocks").assert_fails(1, "does not fit");
    assert!(
        run(" --lora-rank 64 --recompute")
            .text()
            .contains("computed in blocks")
    );
    run(" --recompute").assert_fails(0, "no adapter is counted");
}
