//! Makes up the checkpoint that a constructor asks for.

#[path = "../../../tests/src/gguf_writer.rs"]
mod gguf_writer;

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Device, Result, Shape, Tensor, bail};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use self::gguf_writer::Stored;

/// A larger checkpoint is a sparse file of zeros, and nothing is computed from it.
const MOST_FILLED_BYTES: usize = 256 << 20;
/// A larger one is too slow for the CPU device of a debug build.
const MOST_CPU_BYTES: usize = 16 << 20;

/// The shape of each tensor, by name.
pub type Shapes = BTreeMap<String, Vec<usize>>;

/// Tells whether the checkpoint lacks a tensor of this name and shape.
pub type Lacks = fn(&str, &[usize]) -> bool;

/// A file that is deleted with this value.
pub struct Checkpoint {
    folder: TempDir,
    /// Whether it is a GGUF file, and not safetensors.
    pub is_gguf: bool,
    /// Whether it holds values to compute with.
    pub is_filled: bool,
    /// Whether it is small enough to run on the CPU.
    pub suits_cpu: bool,
    /// The type to compute in. A safetensors file always holds `f32`.
    pub dtype: DType,
}

/// The `given` tensors and every other that `construct` asks for by shape, but for those it `lacks`.
pub fn shapes_of(
    given: Shapes,
    lacks: Lacks,
    dtype: DType,
    construct: &dyn Fn(VarBuilder<'static>) -> Result<()>,
) -> Result<Shapes> {
    let recorder = Recorder {
        shapes: Arc::new(Mutex::new(given)),
        lacks,
    };
    construct(VarBuilder::from_backend(Box::new(recorder.clone()), dtype, Device::Cpu))?;
    Ok(recorder.shapes().clone())
}

impl Checkpoint {
    fn sized_for(shapes: &Shapes, dtype: DType, is_gguf: bool) -> Result<Self> {
        let count = |shape: &Vec<usize>| shape.iter().product::<usize>();
        let bytes = size_of::<f32>() * shapes.values().map(count).sum::<usize>();
        Ok(Self {
            folder: TempDir::new()?,
            is_filled: bytes <= MOST_FILLED_BYTES,
            suits_cpu: bytes <= MOST_CPU_BYTES,
            is_gguf,
            dtype,
        })
    }

    /// Each matrix whose rows are whole blocks is quantized: in 4 bits if it widens its input, and else in 8.
    pub fn gguf(metadata: &Value, shapes: &Shapes) -> Result<Self> {
        let checkpoint = Self::sized_for(shapes, DType::F32, true)?;
        let stored = |(name, shape): (&String, &Vec<usize>)| {
            let (dtype, type_id) = match shape[..] {
                [rows, columns] if columns % 32 == 0 && rows > columns => (GgmlDType::Q4_0, 2),
                [_, .., columns] if columns % 32 == 0 => (GgmlDType::Q8_0, 8),
                _ => (GgmlDType::F32, 0),
            };
            let mut data = Vec::new();
            if checkpoint.is_filled {
                let dense = Tensor::from_raw_buffer(&values(name, shape), DType::F32, shape, &Device::Cpu)?;
                data = QTensor::quantize(&dense, dtype)?.data()?.into();
            }
            let blocks = shape.iter().product::<usize>() / dtype.block_size();
            Ok(Stored {
                name: name.clone(),
                shape: shape.clone(),
                bytes: (blocks * dtype.type_size()) as u64,
                type_id,
                data,
            })
        };
        let tensors: Vec<_> = shapes.iter().map(stored).collect::<Result<_>>()?;
        gguf_writer::write(&checkpoint.path(), metadata, &tensors);
        Ok(checkpoint)
    }

    pub fn safetensors(shapes: &Shapes, dtype: DType) -> Result<Self> {
        let (mut header, mut end) = (Map::new(), 0);
        for (name, shape) in shapes {
            let start = end;
            end += size_of::<f32>() * shape.iter().product::<usize>();
            let entry = json!({"dtype": "F32", "shape": shape, "data_offsets": [start, end]});
            header.insert(name.clone(), entry);
        }
        let mut header = json!(header).to_string().into_bytes();
        header.resize(header.len().next_multiple_of(8), b' ');

        let checkpoint = Self::sized_for(shapes, dtype, false)?;
        let mut file = File::create(checkpoint.path())?;
        file.write_all(&(header.len() as u64).to_le_bytes())?;
        file.write_all(&header)?;
        if checkpoint.is_filled {
            for (name, shape) in shapes {
                file.write_all(&values(name, shape))?;
            }
        }
        file.set_len((8 + header.len() + end) as u64)?;
        Ok(checkpoint)
    }

    /// The same file, with nothing to be computed from it.
    pub fn without_values(self) -> Self {
        Self {
            is_filled: false,
            ..self
        }
    }

    /// The file.
    pub fn path(&self) -> PathBuf {
        let name = if self.is_gguf { "model.gguf" } else { "model.safetensors" };
        self.folder.path().join(name)
    }
}

/// Numbers in `0.0..1.0` that depend on the seed alone.
pub fn noise(seed: impl Hash) -> impl Iterator<Item = f32> {
    let mut hasher = DefaultHasher::new();
    seed.hash(&mut hasher);
    let mut state = hasher.finish();
    std::iter::repeat_with(move || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
        (state >> 40) as f32 / (1 << 24) as f32
    })
}

/// Vectors are positive, since some are variances. The rest are scaled so that activations stay finite.
fn values(name: &str, shape: &[usize]) -> Vec<u8> {
    let (low, span) = match shape {
        [] | [_] => (0.25, 0.5),
        // At the usual scale, experts would change the output by less than the bounds that it is compared within.
        [.., inputs] if name.contains("experts.") || name.contains("_exps.") => {
            let span = 2. / (*inputs as f32).sqrt();
            (-span / 2.0, span)
        }
        [_, inputs @ ..] => {
            let span = (inputs.iter().product::<usize>() as f32).sqrt().recip();
            (-span / 2.0, span)
        }
    };
    let mut bytes = Vec::new();
    for value in noise(name).take(shape.iter().product()) {
        bytes.extend_from_slice(&(low + span * value).to_le_bytes());
    }
    bytes
}

#[derive(Clone)]
struct Recorder {
    shapes: Arc<Mutex<Shapes>>,
    lacks: Lacks,
}

impl Recorder {
    fn shapes(&self) -> MutexGuard<'_, Shapes> {
        self.shapes.lock().expect("no holder of the lock panics")
    }
}

impl SimpleBackend for Recorder {
    fn get(&self, shape: Shape, name: &str, _: Init, dtype: DType, on: &Device) -> Result<Tensor> {
        if (self.lacks)(name, shape.dims()) {
            bail!("there is no `{name}`");
        }
        if self
            .shapes()
            .entry(name.into())
            .or_insert_with(|| shape.dims().into())
            != shape.dims()
        {
            bail!("`{name}` is asked for with two shapes");
        }
        self.get_unchecked(name, dtype, on)
    }

    fn get_unchecked(&self, name: &str, dtype: DType, on: &Device) -> Result<Tensor> {
        match self.shapes().get(name) {
            // Zeros that nothing touches take no memory.
            Some(shape) => Tensor::zeros(shape.as_slice(), dtype, on),
            None => bail!("the driver must give the shape of `{name}`"),
        }
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.shapes().contains_key(name)
    }
}
