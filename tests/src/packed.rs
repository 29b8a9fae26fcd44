//! GGUF files for the models of `fixed::after::packed`, and both ways to load them.

use std::fs::File;
use std::path::Path;

use candle_core::quantized::gguf_file::{self, Content, Value};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{Device, Result};
use candle_nn::VarBuilder;
use shardable::gguf::Gguf;
use tempfile::TempDir;

use crate::fixed::{after, before};
use crate::quantized::wave;
use crate::toy::{Tower, bits};

/// One block of the largest types.
pub const WIDTH: usize = 256;
/// The name of a file that is not in parts.
pub const FILE: &str = "model.gguf";

/// Every type that candle can multiply by.
pub const TYPES: [GgmlDType; 13] = {
    use GgmlDType::*;
    [
        F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K,
    ]
};

/// The weights, with matrices of this type. The head is the last, and without it the embedding is tied.
pub fn weights(dtype: GgmlDType) -> Vec<(String, QTensor)> {
    let mut shapes = vec![("token_embd".into(), vec![16, WIDTH])];
    for index in 0..before::packed::LAYERS {
        shapes.push((format!("blk.{index}.norm"), vec![WIDTH]));
        shapes
            .extend(["up", "down"].map(|name| (format!("blk.{index}.{name}"), vec![WIDTH, WIDTH])));
    }
    shapes.push(("output".into(), vec![16, WIDTH]));
    // Quantizing is slow in a debug build, so a matrix repeats three rows of its own.
    let quantize = |(at, (name, shape)): (usize, (String, Vec<usize>))| -> Result<_> {
        let rows = (wave(&[at + 3, WIDTH]).narrow(0, at, 3)? / 16.)?;
        let dtype = if shape.len() == 1 {
            GgmlDType::F32
        } else {
            dtype
        };
        let rows = QTensor::quantize(&rows, dtype)?.data()?.into_owned();
        let length = shape.iter().product::<usize>() / dtype.block_size() * dtype.type_size();
        let data: Vec<_> = rows.into_iter().cycle().take(length).collect();
        let tensor = candle_core::quantized::ggml_file::qtensor_from_ggml(
            dtype,
            &data,
            shape,
            &Device::Cpu,
        )?;
        Ok((format!("{name}.weight"), tensor))
    };
    let weights = shapes.into_iter().enumerate().map(quantize);
    weights.collect::<Result<_>>().unwrap()
}

/// A folder with the weights in so many files, which candle writes.
pub fn folder(weights: &[(String, QTensor)], parts: usize) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (number, part) in weights.chunks(weights.len().div_ceil(parts)).enumerate() {
        let name = match parts {
            1 => FILE.into(),
            _ => format!("model-{:05}-of-{parts:05}.gguf", number + 1),
        };
        let (number, count) = (Value::U16(number as u16), Value::U16(parts as u16));
        let tensors: Vec<_> = part.iter().map(|(name, it)| (name.as_str(), it)).collect();
        let mut file = File::create(folder.path().join(name)).unwrap();
        let metadata = [("split.no", &number), ("split.count", &count)];
        gguf_file::write(&mut file, &metadata, &tensors).unwrap();
    }
    folder
}

/// The constructor that takes `Content` and a reader.
pub fn by_content(vb: VarBuilder) -> Result<after::packed::Packed> {
    let mut file = Gguf::of(&vb)?;
    after::packed::Packed::from_gguf(file.content()?, &mut file, vb.device())
}

/// The constructor that takes a builder.
pub fn by_builder(vb: VarBuilder) -> Result<after::packed::Built> {
    let file = Gguf::of(&vb)?;
    after::packed::Built::new(after::packed::Builder::from_gguf(
        file.path()?,
        vb.device(),
    )?)
}

/// The outputs of the two models as they were before the fix, on one device.
pub fn expected(folder: &Path, device: &Device) -> [Vec<u32>; 2] {
    let outputs = || -> Result<_> {
        let (path, ids) = (folder.join(FILE), Tower::ids().to_device(device)?);
        let mut file = File::open(&path)?;
        let packed =
            before::packed::Packed::from_gguf(Content::read(&mut file)?, &mut file, device)?;
        let built = before::packed::Built::new(before::packed::Builder::from_gguf(&path, device)?)?;
        Ok([packed.forward(&ids)?, built.forward(&ids)?])
    };
    outputs().unwrap().each_ref().map(bits)
}
