//! Writes GGUF files of any types and sizes, with no help from candle. The tests of other crates include this file.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

use serde_json::{Value, json};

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

/// Each type's number, and the bytes of 256 weights.
const KINDS: [(u32, u64); 4] = [(0, 1024), (12, 144), (13, 176), (14, 210)];

fn zeros(module: &str, shape: &[usize], (type_id, block): (u32, u64)) -> Stored {
    Stored {
        name: format!("{module}.weight"),
        shape: shape.into(),
        type_id,
        bytes: shape.iter().product::<usize>() as u64 * block / 256,
        data: Vec::new(),
    }
}

/// Writes a file of zeros, which takes no disk space, with the shapes of Llama 3 70B and the types of its Q4_K_M.
pub fn write_llama_70b(path: &Path) -> Vec<Stored> {
    let [plain, q4, q5, q6] = KINDS;
    let (width, inner, tokens) = (8192, 28_672, 128_256);
    let mut tensors = Vec::new();
    let mut add = |name: &str, shape: &[usize], kind| tensors.push(zeros(name, shape, kind));
    add("output", &[tokens, width], q6);
    add("output_norm", &[width], plain);
    add("token_embd", &[tokens, width], q4);
    for layer in 0..80 {
        let has_more_bits = !(10..70).contains(&layer) || layer % 3 == 0;
        let more = |usual| if has_more_bits { q6 } else { usual };
        for (name, shape, kind) in [
            ("attn_k", &[1024, width][..], q4),
            ("attn_norm", &[width], plain),
            ("attn_output", &[width, width], q4),
            ("attn_q", &[width, width], q4),
            ("attn_v", &[1024, width], more(q5)),
            ("ffn_down", &[width, inner], more(q4)),
            ("ffn_gate", &[inner, width], q4),
            ("ffn_norm", &[width], plain),
            ("ffn_up", &[inner, width], q4),
        ] {
            add(&format!("blk.{layer}.{name}"), shape, kind);
        }
    }
    let metadata = json!({"general.architecture": "llama", "llama.block_count": 80, "llama.context_length": 8192,
        "llama.embedding_length": width, "llama.feed_forward_length": inner, "llama.attention.head_count": 64,
        "llama.attention.head_count_kv": 8, "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "llama.rope.dimension_count": 128, "llama.rope.freq_base": 5e5});
    write(path, &metadata, &tensors);
    tensors
}

/// The same for Qwen3-30B-A3B.
#[allow(dead_code, reason = "not each crate that includes this file needs it")]
pub fn write_qwen3_30b_a3b(path: &Path) -> Vec<Stored> {
    let [plain, q4, _, q6] = KINDS;
    let (width, experts, inner, tokens) = (2048, 128, 768, 151_936);
    let mut tensors = vec![
        zeros("output", &[tokens, width], q6),
        zeros("output_norm", &[width], plain),
        zeros("token_embd", &[tokens, width], q4),
    ];
    for layer in 0..48 {
        let has_more_bits = !(6..42).contains(&layer) || layer % 3 == 2;
        let more = if has_more_bits { q6 } else { q4 };
        for (name, shape, kind) in [
            ("attn_k", &[512, width][..], q4),
            ("attn_k_norm", &[128], plain),
            ("attn_norm", &[width], plain),
            ("attn_output", &[width, 4096], q4),
            ("attn_q", &[4096, width], q4),
            ("attn_q_norm", &[128], plain),
            ("attn_v", &[512, width], more),
            ("ffn_down_exps", &[experts, width, inner], more),
            ("ffn_gate_exps", &[experts, inner, width], q4),
            ("ffn_gate_inp", &[experts, width], plain),
            ("ffn_norm", &[width], plain),
            ("ffn_up_exps", &[experts, inner, width], q4),
        ] {
            tensors.push(zeros(&format!("blk.{layer}.{name}"), shape, kind));
        }
    }
    let metadata = json!({"general.architecture": "qwen3moe", "qwen3moe.block_count": 48,
        "qwen3moe.context_length": 40_960, "qwen3moe.embedding_length": width, "qwen3moe.feed_forward_length": 6144,
        "qwen3moe.attention.head_count": 32, "qwen3moe.attention.head_count_kv": 4,
        "qwen3moe.attention.key_length": 128, "qwen3moe.attention.value_length": 128,
        "qwen3moe.attention.layer_norm_rms_epsilon": 1e-6, "qwen3moe.rope.freq_base": 1e6,
        "qwen3moe.expert_count": experts, "qwen3moe.expert_used_count": 8,
        "qwen3moe.expert_feed_forward_length": inner});
    write(path, &metadata, &tensors);
    tensors
}
