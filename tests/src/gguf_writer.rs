//! Writes GGUF files of any types and sizes, with no help from candle. The tests of other crates include this file.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

use serde_json::Value;

const ALIGNMENT: u64 = 32;

/// One tensor of a file.
#[derive(Clone)]
pub struct Stored {
    /// Its name.
    pub name: String,
    /// The outermost dimension is first.
    pub shape: Vec<usize>,
    /// ggml's number for its type.
    pub type_id: u32,
    /// Its size.
    pub bytes: u64,
    /// If this is empty, the file has a hole of zeros there.
    pub data: Vec<u8>,
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

/// The type and the bytes of a value. Numbers have 32 bits.
fn encode(value: &Value) -> (u32, Vec<u8>) {
    match (value, value.as_u64(), value.as_f64()) {
        (_, Some(number), _) => (4, (number as u32).to_le_bytes().into()),
        (_, _, Some(number)) => (6, (number as f32).to_le_bytes().into()),
        (Value::Bool(flag), ..) => (7, vec![u8::from(*flag)]),
        (Value::String(string), ..) => (8, text(string)),
        (Value::Array(items), ..) => {
            let kind = items.first().map_or(4, |first| encode(first).0);
            let mut bytes = [&kind.to_le_bytes()[..], &(items.len() as u64).to_le_bytes()].concat();
            bytes.extend(items.iter().flat_map(|item| encode(item).1));
            (9, bytes)
        }
        _ => panic!("GGUF has no value such as {value}"),
    }
}

/// Writes version 3. `metadata` is a JSON object.
pub fn write(path: &Path, metadata: &Value, tensors: &[Stored]) {
    let metadata = metadata.as_object().unwrap();
    let mut header = [*b"GGUF", 3u32.to_le_bytes()].concat();
    header.extend((tensors.len() as u64).to_le_bytes());
    header.extend((metadata.len() as u64).to_le_bytes());
    for (key, value) in metadata {
        let (kind, bytes) = encode(value);
        header.extend([text(key), kind.to_le_bytes().into(), bytes].concat());
    }
    let (mut offsets, mut end) = (Vec::new(), 0u64);
    for tensor in tensors {
        let offset = end.next_multiple_of(ALIGNMENT);
        header.extend(text(&tensor.name));
        header.extend((tensor.shape.len() as u32).to_le_bytes());
        let innermost_first = tensor.shape.iter().rev();
        header.extend(innermost_first.flat_map(|dim| (*dim as u64).to_le_bytes()));
        header.extend(tensor.type_id.to_le_bytes());
        header.extend(offset.to_le_bytes());
        offsets.push(offset);
        end = offset + tensor.bytes;
    }
    let start = (header.len() as u64).next_multiple_of(ALIGNMENT);
    let mut file = File::create(path).unwrap();
    file.write_all(&header).unwrap();
    for (tensor, offset) in tensors.iter().zip(offsets) {
        file.seek(SeekFrom::Start(start + offset)).unwrap();
        file.write_all(&tensor.data).unwrap();
    }
    file.set_len(start + end).unwrap();
}
