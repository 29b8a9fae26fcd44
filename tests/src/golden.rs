//! The tiny reference models in `tests/data/golden`, and one way to run any of them.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use candle_core::quantized::{GgmlDType, QTensor, gguf_file};
use candle_core::{DType, Device, Result, Tensor};
use candle_nn::VarBuilder;
use shardable::testing::Kit;
use shardable::{Loaded, Loader, Shardable};
use shardable_models::config;
use shardable_models::dpt::Dpt;
use shardable_models::generation::{Greedy, LanguageModel};
use shardable_models::llama::{self, Llama};
use shardable_models::pegasus_x::PegasusX;
use shardable_models::seq2seq::{self, Seq2Seq};
use shardable_models::t5::T5;
use shardable_models::videomae::VideoMae;
use tempfile::NamedTempFile;

/// Tensors by name.
pub type Tensors = HashMap<String, Tensor>;

/// The folder of a reference model.
pub fn folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("data/golden")
        .join(name)
}

/// The GGUF file of a reference model, with its matrices in `dtype`. [`load`] and [`kit`] take its path.
///
/// In F32 and in Q8_0 it holds the weights of the model's folder exactly.
pub fn gguf(name: &str, dtype: GgmlDType) -> Result<NamedTempFile> {
    let mut source = File::open(folder(name).with_extension("gguf"))?;
    let content = gguf_file::Content::read(&mut source)?;
    let mut tensors = std::collections::BTreeMap::new();
    for name in content.tensor_infos.keys() {
        let mut tensor = content.tensor(&mut source, name, &Device::Cpu)?;
        if ![GgmlDType::F32, dtype].contains(&tensor.dtype()) {
            tensor = QTensor::quantize(&tensor.dequantize(&Device::Cpu)?, dtype)?;
        }
        tensors.insert(name.as_str(), tensor);
    }
    let metadata: Vec<_> = content
        .metadata
        .iter()
        .map(|(key, value)| (key.as_str(), value))
        .collect();
    let tensors: Vec<_> = tensors
        .iter()
        .map(|(name, tensor)| (*name, tensor))
        .collect();
    let mut file = NamedTempFile::with_suffix(".gguf")?;
    gguf_file::write(&mut file, &metadata, &tensors)?;
    Ok(file)
}

/// A reference model's inputs, and everything that transformers computes from them.
pub fn reference(name: &str) -> Tensors {
    ["io.safetensors", "training.safetensors"]
        .into_iter()
        .map(|file| folder(name).join(file))
        .filter(|path| path.exists())
        .flat_map(|path| candle_core::safetensors::load(path, &Device::Cpu).unwrap())
        .collect()
}

/// The largest difference between two tensors of one shape. NaN counts as infinite.
pub fn distance(a: &Tensor, b: &Tensor) -> f32 {
    assert_eq!(a.dims(), b.dims());
    let values = |t: &Tensor| t.to_dtype(DType::F32)?.flatten_all()?.to_vec1::<f32>();
    let pairs = values(a).unwrap().into_iter().zip(values(b).unwrap());
    pairs
        .map(|(a, b)| {
            if (a - b).is_nan() {
                f32::INFINITY
            } else {
                (a - b).abs()
            }
        })
        .fold(0., f32::max)
}

/// An output in f32 on the CPU. If it has one row for each input token, those of padding are zeroed.
pub fn unpadded(output: &Tensor, io: &Tensors) -> Tensor {
    let output = output
        .to_device(&Device::Cpu)
        .unwrap()
        .to_dtype(DType::F32)
        .unwrap();
    match io.get("attention_mask") {
        Some(mask) if output.dims().starts_with(mask.dims()) => {
            let mask = mask.to_dtype(DType::F32).unwrap().unsqueeze(2).unwrap();
            output.broadcast_mul(&mask).unwrap()
        }
        _ => output,
    }
}

/// A model that takes its inputs, and names its outputs, as the reference files do.
pub trait Model: Shardable + Sized + 'static {
    /// The constructor, for the `config.json` in `folder`.
    fn build(folder: &Path, vb: VarBuilder) -> Result<Self>;

    /// Runs every entry point for inference, generation included.
    fn outputs(&self, inputs: &Tensors) -> Result<Vec<(String, Tensor)>>;
}

/// Loads the checkpoint in `folder`, with the options that `configure` sets.
pub fn load<M: Model>(folder: &Path, configure: impl FnOnce(Loader) -> Loader) -> Loaded<M> {
    let loader = configure(Loader::open(folder).unwrap());
    loader
        .load(|vb| M::build(folder, vb))
        .unwrap_or_else(|error| panic!("{error}"))
}

/// The test kit, for the checkpoint in `folder` on `inputs`.
pub fn kit<'a, M: Model>(folder: &'a Path, inputs: &'a Tensors) -> Kit<'a, M> {
    let loader = Loader::open(folder).unwrap();
    Kit::new(
        loader,
        |vb| M::build(folder, vb),
        |model| model.outputs(inputs),
    )
    .tolerance(0.)
}

/// A [`Model`] that can be trained.
pub trait Trainable: Model {
    /// The loss against `inputs["labels"]`.
    fn training_loss(&self, inputs: &Tensors) -> Result<Tensor>;
}

/// As many new tokens as `inputs["greedy_tokens"]` has.
fn greedy(model: &impl LanguageModel, inputs: &Tensors) -> Result<(String, Tensor)> {
    let steps = Greedy::new(model, &inputs["input_ids"], inputs.get("attention_mask"))
        .take(inputs["greedy_tokens"].dim(1)?)
        .collect::<Result<Vec<_>>>()?;
    Ok((
        "greedy_tokens".into(),
        Tensor::new(steps, &Device::Cpu)?.t()?,
    ))
}

fn text_loss(model: &impl LanguageModel, inputs: &Tensors) -> Result<Tensor> {
    model.loss(
        &inputs["input_ids"],
        inputs.get("attention_mask"),
        &inputs["labels"],
    )
}

impl Model for Llama {
    fn build(path: &Path, vb: VarBuilder) -> Result<Self> {
        match path.is_file() {
            true => Self::new(&llama::Config::from_gguf(path)?, vb),
            false => Self::new(&config::read(path)?, vb),
        }
    }

    fn outputs(&self, inputs: &Tensors) -> Result<Vec<(String, Tensor)>> {
        let (ids, mask) = (&inputs["input_ids"], inputs.get("attention_mask"));
        let hidden = self.hidden_states(ids, mask, &mut llama::Cache::default())?;
        let logits = self.forward(ids, mask, &mut llama::Cache::default())?;
        Ok(vec![
            ("last_hidden_state".into(), hidden),
            ("logits".into(), logits),
            greedy(self, inputs)?,
        ])
    }
}

impl Trainable for Llama {
    fn training_loss(&self, inputs: &Tensors) -> Result<Tensor> {
        text_loss(self, inputs)
    }
}

fn seq2seq_outputs(model: &impl Seq2Seq, inputs: &Tensors) -> Result<Vec<(String, Tensor)>> {
    let mask = inputs.get("attention_mask");
    let encoded = model.encode(&inputs["input_ids"], mask)?;
    let mut cache = seq2seq::Cache::new(encoded.clone(), mask)?;
    Ok(vec![
        ("encoder_last_hidden_state".into(), encoded),
        (
            "logits".into(),
            model.decode(&inputs["decoder_input_ids"], &mut cache)?,
        ),
        greedy(model, inputs)?,
    ])
}

impl Model for T5 {
    fn build(folder: &Path, vb: VarBuilder) -> Result<Self> {
        Self::new(&config::read(folder)?, vb)
    }

    fn outputs(&self, inputs: &Tensors) -> Result<Vec<(String, Tensor)>> {
        seq2seq_outputs(self, inputs)
    }
}

impl Trainable for T5 {
    fn training_loss(&self, inputs: &Tensors) -> Result<Tensor> {
        text_loss(self, inputs)
    }
}

impl Model for PegasusX {
    fn build(folder: &Path, vb: VarBuilder) -> Result<Self> {
        Self::new(&config::read(folder)?, vb)
    }

    fn outputs(&self, inputs: &Tensors) -> Result<Vec<(String, Tensor)>> {
        seq2seq_outputs(self, inputs)
    }
}

impl Trainable for PegasusX {
    fn training_loss(&self, inputs: &Tensors) -> Result<Tensor> {
        text_loss(self, inputs)
    }
}

impl Model for VideoMae {
    fn build(folder: &Path, vb: VarBuilder) -> Result<Self> {
        Self::new(&config::read(folder)?, vb)
    }

    fn outputs(&self, inputs: &Tensors) -> Result<Vec<(String, Tensor)>> {
        let clips = &inputs["pixel_values"];
        Ok(vec![
            ("last_hidden_state".into(), self.hidden_states(clips)?),
            ("logits".into(), self.forward(clips)?),
        ])
    }
}

impl Trainable for VideoMae {
    fn training_loss(&self, inputs: &Tensors) -> Result<Tensor> {
        self.loss(&inputs["pixel_values"], &inputs["labels"])
    }
}

impl Model for Dpt {
    fn build(folder: &Path, vb: VarBuilder) -> Result<Self> {
        Self::new(&config::read(folder)?, vb)
    }

    fn outputs(&self, inputs: &Tensors) -> Result<Vec<(String, Tensor)>> {
        let pixels = &inputs["pixel_values"];
        let taps = self.taps(pixels)?.into_iter().enumerate();
        let mut outputs: Vec<_> = taps.map(|(i, tap)| (format!("tap.{i}"), tap)).collect();
        outputs.push(("predicted_depth".into(), self.forward(pixels)?));
        Ok(outputs)
    }
}

/// Makes a module of tests, each of which calls `check::<Model>(folder name)` on one reference
/// model. With `trainable`, DPT and fused experts are left out.
#[macro_export]
macro_rules! for_each_golden {
    ($check:ident) => {
        $crate::for_each_golden!(@trainable_and $check,
            dpt: dpt::Dpt = "dpt",
            dpt_resized: dpt::Dpt = "dpt-resized",
            qwen3_moe_fused: llama::Llama = "qwen3-moe-fused",
        );
    };
    (trainable $check:ident) => {
        $crate::for_each_golden!(@trainable_and $check,);
    };
    (@trainable_and $check:ident, $($more:tt)*) => {
        $crate::for_each_golden!(@tests $check,
            llama_tied: llama::Llama = "llama-tied",
            llama_untied: llama::Llama = "llama-untied",
            llama_linear_biased: llama::Llama = "llama-linear-biased",
            llama_yarn_untruncated: llama::Llama = "llama-yarn-untruncated",
            mistral: llama::Llama = "mistral",
            mistral_sliding: llama::Llama = "mistral-sliding",
            qwen2: llama::Llama = "qwen2",
            qwen2_yarn_sliding: llama::Llama = "qwen2-yarn-sliding",
            qwen3: llama::Llama = "qwen3",
            qwen3_moe: llama::Llama = "qwen3-moe",
            phi3: llama::Llama = "phi3",
            phi3_longrope: llama::Llama = "phi3-longrope",
            t5_relu_tied: t5::T5 = "t5-relu-tied",
            t5_gated_gelu_untied: t5::T5 = "t5-gated-gelu-untied",
            pegasus_x: pegasus_x::PegasusX = "pegasus-x",
            videomae: videomae::VideoMae = "videomae",
            videomae_first_token: videomae::VideoMae = "videomae-first-token",
            $($more)*
        );
    };
    (@tests $check:ident, $($test:ident: $module:ident::$model:ident = $folder:literal,)*) => {
        mod $check {
            $(#[test]
            fn $test() {
                super::$check::<shardable_models::$module::$model>($folder);
            })*
        }
    };
}
