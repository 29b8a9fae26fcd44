//! GGUF files, by their headers.

use super::gguf_writer::write_llama_70b;
use super::{column, plan};

#[test]
fn sizes_are_exact_and_the_workload_takes_its_shapes_from_the_metadata() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("70b.gguf");
    let tensors = write_llama_70b(&file);
    let json = plan(
        &folder,
        "70b.gguf --gpus 3x24GiB --length 1024 --format json",
    )
    .json();
    let total = |field| column(&json, field).iter().sum::<u64>();
    assert_eq!(
        total("weights"),
        tensors.iter().map(|tensor| tensor.bytes).sum::<u64>()
    );
    // Keys and values in f32, for 8 heads of 128 in each of 80 layers.
    assert_eq!(total("retained"), 2 * 4 * 8 * 128 * 80 * 1024);
    let map = &json["device_map"];
    assert_eq!(
        [&map["token_embd"], &map["blk.40"], &map["output"]],
        [0, 1, 2]
    );

    let cut = std::fs::File::options().write(true).open(&file).unwrap();
    cut.set_len(1 << 30).unwrap();
    plan(&folder, "70b.gguf --gpus 3x24GiB").assert_fails(2, "70b.gguf: truncated");
}
