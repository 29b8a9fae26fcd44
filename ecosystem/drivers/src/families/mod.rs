//! One function for each family, named after it and behind a feature of its name.

mod audio;
mod decoders;
mod diffusion;
mod encoders;
mod multimodal;
mod quantized;
mod stateful;
mod vision;

pub use self::{
    audio::*, decoders::*, diffusion::*, encoders::*, multimodal::*, quantized::*, stateful::*, vision::*,
};

mod prelude {
    pub use candle_core::{DType, Module, Result, Tensor};
    pub use candle_transformers::generation::LogitsProcessor;
    pub use candle_transformers::models;
    pub use serde_json::json;

    pub(crate) use crate::config::*;
    pub use crate::pass::{PROMPT, Pass};
    pub use crate::run::{Case, case, drive};
}
