//! Several models in one plan, and names that are not paths.

use std::fs;

use serde_json::json;

use super::sparse::sparse_checkpoint;
use super::{column, plan};

#[test]
fn a_diffusers_folder_is_planned_as_its_models_are_together() {
    let folder = tempfile::tempdir().unwrap();
    for (name, model) in [("text_encoder", "llama-3.2-1b"), ("unet", "llama-3.1-8b")] {
        fs::rename(sparse_checkpoint(model), folder.path().join(name)).unwrap();
    }
    fs::create_dir(folder.path().join("scheduler")).unwrap();
    let class = json!(["library", "Class"]);
    let index = json!({"_class_name": "Pipeline", "safety_checker": [null, null], "scheduler": class,
        "text_encoder": class, "unet": class});
    fs::write(folder.path().join("model_index.json"), index.to_string()).unwrap();

    let json = |models| plan(&folder, &format!("{models} --gpus 2x24GiB --format json")).json();
    let total = |models| column(&json(models), "weights").iter().sum::<u64>();
    assert_eq!(json("."), json("text_encoder unet"));
    assert_eq!(total("."), total("text_encoder/") + total("unet"));
    assert_eq!(json(".")["device_map"]["unet.lm_head"], 1);

    fs::remove_dir_all(folder.path().join("unet")).unwrap();
    plan(&folder, ". --gpus 2x24GiB").assert_fails(2, "`unet`, whose folder is missing");
}

#[test]
fn a_name_that_is_not_here_is_said_to_be_taken_for_a_hub_id() {
    let outcome = plan(tempfile::tempdir().unwrap(), "nobody/nothing --gpus 2x8GiB");
    outcome.assert_fails(2, "taken for a Hub id");
    outcome.assert_fails(2, "HF_HUB_OFFLINE is set");
}
