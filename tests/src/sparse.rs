//! Full-size checkpoints that take no disk space: real headers over sparse, all-zero files.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use tempfile::TempDir;

/// The folder `tests/data/headers/<name>`, which holds `config.json` and `header.json`.
pub fn headers_dir(name: &str) -> PathBuf {
    // Through `..`, so that the other crates' tests can include this file.
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    workspace.join("tests/data/headers").join(name)
}

/// A loadable checkpoint of the model `tests/data/headers/<name>`, with its `config.json`.
pub fn sparse_checkpoint(name: &str) -> TempDir {
    let source = headers_dir(name);
    let dir = TempDir::new().unwrap();
    fs::copy(source.join("config.json"), dir.path().join("config.json")).unwrap();
    let header = fs::read(source.join("header.json")).unwrap();
    let mut tensors: Map<String, Value> = serde_json::from_slice(&header).unwrap();
    tensors.remove("__metadata__");
    write_sparse(&dir.path().join("model.safetensors"), tensors);
    dir
}

/// Writes a safetensors file of these header entries, laid out again from offset zero.
pub fn write_sparse(path: &Path, mut tensors: Map<String, Value>) {
    let mut end = 0;
    for entry in tensors.values_mut() {
        let offset = |i: usize| entry["data_offsets"][i].as_u64().unwrap();
        let start = end;
        end += offset(1) - offset(0);
        entry["data_offsets"] = json!([start, end]);
    }
    tensors.insert("__metadata__".into(), json!({"format": "pt"}));
    let mut header = serde_json::to_vec(&tensors).unwrap();
    header.resize(header.len().next_multiple_of(8), b' ');
    let length = header.len() as u64;
    let mut file = File::create(path).unwrap();
    file.write_all(&length.to_le_bytes()).unwrap();
    file.write_all(&header).unwrap();
    file.set_len(8 + length + end).unwrap();
}
