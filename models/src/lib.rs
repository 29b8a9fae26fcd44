//! Reference models: ordinary candle code plus shardable's attributes.
//!
//! Each model reads the `config.json` and the tensor names that transformers publishes.
//!
//! ```no_run
//! use shardable::Loader;
//! use shardable_models::generation::Greedy;
//! use shardable_models::{config, llama};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let folder = "SmolLM2-135M-Instruct";
//! let config: llama::Config = config::read(folder)?;
//! let model = Loader::open(folder)?.load(|vb| llama::Llama::new(&config, vb))?;
//!
//! let prompt = candle_core::Tensor::new(&[[504u32, 3575, 282]], &candle_core::Device::Cpu)?;
//! for tokens in Greedy::new(&*model, &prompt, None).take(8) {
//!     println!("{}", tokens?[0]);
//! }
//! # Ok(())
//! # }
//! ```
//!
//! The feature `cuda` turns on that of `shardable`, so that the models can run on GPUs. It adds no item.

pub mod config;
pub mod dpt;
pub mod generation;
mod layers;
pub mod llama;
pub mod loss;
pub mod pegasus_x;
pub mod seq2seq;
pub mod t5;
pub mod videomae;
mod vit;
