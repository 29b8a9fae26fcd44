//! Compiles the examples of the README and the manual. None is run.

#![allow(unused, clippy::let_with_type_underscore)]

use std::path::Path;

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{AdamW, Embedding, Linear, Optimizer, RmsNorm, VarBuilder, VarMap, ops};
use shardable::nn::{Int8, Lora};
use shardable::{Loader, Shardable, Workload, shardable};
use shardable_models::generation::LanguageModel;
use shardable_models::llama::{Cache, Config, Llama};
use shardable_models::videomae::VideoMae;

fn given<T>() -> T {
    unreachable!("the examples are only compiled")
}

include!(concat!(env!("OUT_DIR"), "/examples.rs"));
