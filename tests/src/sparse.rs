//! Full-size checkpoints that take no disk space: real headers over sparse, all-zero files.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use tempfile::TempDir;

/// The folder `tests/data/headers/<name>`, which holds `config.json` and `header.json` or `shapes.json`.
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
    write_sparse(&dir.path().join("model.safetensors"), entries(&source));
    dir
}

/// The header entries of the model in a folder.
fn entries(folder: &Path) -> Map<String, Value> {
    let read = |file| -> Map<String, Value> {
        serde_json::from_slice(&fs::read(folder.join(file)).unwrap()).unwrap()
    };
    if folder.join("header.json").exists() {
        let mut tensors = read("header.json");
        tensors.remove("__metadata__");
        return tensors;
    }
    let mut tensors = Map::new();
    for (pattern, shape) in read("shapes.json") {
        let count: u64 = shape
            .as_array()
            .unwrap()
            .iter()
            .map(|dim| dim.as_u64().unwrap())
            .product();
        let entry = json!({"dtype": "BF16", "shape": shape, "data_offsets": [0, 2 * count]});
        tensors.extend(
            names(&pattern)
                .into_iter()
                .map(|name| (name, entry.clone())),
        );
    }
    tensors
}

/// The names of a pattern, in which `{3}` stands for 0, 1 and 2.
fn names(pattern: &str) -> Vec<String> {
    let Some((start, rest)) = pattern.split_once('{') else {
        return vec![pattern.into()];
    };
    let (count, end) = rest.split_once('}').unwrap();
    (0..count.parse().unwrap())
        .flat_map(|i: usize| names(&format!("{start}{i}{end}")))
        .collect()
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
