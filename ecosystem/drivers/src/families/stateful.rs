//! Text generators whose caller holds the cache or state, and passes it as `&mut`.

use super::prelude::*;

#[cfg(feature = "granite")]
pub fn granite() {
    use models::granite::{Cache, Granite, GraniteConfig};
    let config = GraniteConfig::into_config(small!(), false);
    drive(
        |vb| Granite::load(vb, &config),
        |model, on| {
            let mut cache = Cache::new(true, DType::F32, &config, &on.device)?;
            on.generate(|ids, at| model.forward(ids, at, &mut cache))
        },
    );
}

#[cfg(feature = "granitemoehybrid")]
pub fn granitemoehybrid() {
    use models::granitemoehybrid::{
        GraniteMoeHybrid, GraniteMoeHybridCache, GraniteMoeHybridConfig,
    };
    let config = GraniteMoeHybridConfig::into_config(small!(), false);
    drive(
        |vb| GraniteMoeHybrid::load(vb, &config),
        |model, on| {
            let mut cache = GraniteMoeHybridCache::new(true, DType::F32, &config, &on.device)?;
            on.generate(|ids, at| model.forward(ids, at, &mut cache))
        },
    );
}

#[cfg(feature = "lfm2")]
pub fn lfm2() {
    use models::lfm2::{Cache, Lfm2Config, Model};
    let config = Lfm2Config::into_config(
        small!("layer_types": (["conv", "full_attention"].repeat(LAYERS / 2)), "block_multiple_of": 16),
        false,
    );
    drive(
        |vb| Model::new(&config, vb),
        |model, on| {
            let mut cache = Cache::new(true, DType::F32, &config, &on.device)?;
            on.generate(|ids, at| model.forward(ids, at, &mut cache))
        },
    );
}

#[cfg(feature = "llama")]
pub fn llama() {
    use models::llama::{Cache, Llama, LlamaConfig};
    let config = LlamaConfig::into_config(small!("tie_word_embeddings": true), false);
    drive(
        |vb| Llama::load(vb, &config),
        |model, on| {
            let mut cache = Cache::new(true, DType::F32, &config, &on.device)?;
            on.generate(|ids, at| model.forward(ids, at, &mut cache))
        },
    );
}

#[cfg(feature = "llama2_c")]
pub fn llama2_c() {
    use models::llama2_c::{Cache, Config, Llama};
    let config = Config::tiny_260k();
    drive(
        |vb| Llama::load(vb, config.clone()),
        |model, on| {
            let no_tables =
                candle_nn::VarBuilder::from_tensors(Default::default(), DType::F32, &on.device);
            let mut cache = Cache::new(true, &config, no_tables)?;
            on.generate(|ids, at| model.forward(ids, at, &mut cache))
        },
    );
}

#[cfg(feature = "mamba")]
pub fn mamba() {
    use models::mamba::{Model, State};
    let config = small!();
    drive(
        |vb| Model::new(&config, vb),
        |model, on| {
            let mut state = State::new(1, &config, DType::F32, &on.device)?;
            on.decode(0, |ids, _| model.forward(&ids.squeeze(0)?, &mut state))
        },
    );
}

#[cfg(feature = "mamba2")]
pub fn mamba2() {
    use models::mamba2::{Model, State};
    let config = parse(
        json!({"d_model": WIDTH, "n_layer": LAYERS, "vocab_size": VOCAB, "d_state": 8, "headdim": 8}),
    );
    drive(
        |vb| Model::new(&config, vb),
        |model, on| {
            let mut state = State::new(1, &config, DType::F32, &on.device)?;
            on.keep(model.forward_prefill(&on.prompt()?, &mut state, 4)?)?;
            on.decode(PROMPT, |ids, _| model.forward(&ids.squeeze(0)?, &mut state))
        },
    );
}

#[cfg(feature = "rwkv_v5")]
pub fn rwkv_v5() {
    use models::rwkv_v5::{Model, State};
    // This config's `num_attention_heads` is the size of a head.
    let config = small!("num_attention_heads": WIDTH / HEADS, "rescale_every": 2);
    drive(
        |vb| Model::new(&config, vb),
        |model, on| {
            let mut state = State::new(1, &config, &on.device)?;
            on.decode(0, |ids, _| model.forward(ids, &mut state))
        },
    );
}

#[cfg(feature = "rwkv_v6")]
pub fn rwkv_v6() {
    use models::rwkv_v6::{Model, State};
    // This config's `num_attention_heads` is the size of a head.
    let config = small!("num_attention_heads": WIDTH / HEADS, "rescale_every": 2);
    drive(
        |vb| Model::new(&config, vb),
        |model, on| {
            let mut state = State::new(1, &config, &on.device)?;
            on.decode(0, |ids, _| model.forward(ids, &mut state))
        },
    );
}

#[cfg(feature = "rwkv_v7")]
pub fn rwkv_v7() {
    use models::rwkv_v7::{Model, State};
    for version in ["V7", "V7a", "V7b"] {
        let config = small!("version": version);
        let ranks = [
            "blocks.0.att.w1",
            "blocks.0.att.a1",
            "blocks.0.att.v1",
            "blocks.0.att.g1",
        ];
        let case = ranks
            .iter()
            .fold(case(version), |case, name| case.with(name, &[WIDTH, 8]));
        case.drive(
            |vb| Model::new(&config, vb),
            |model, on| {
                let mut state = State::new(&config, &on.device)?;
                on.keep(model.forward_seq(&[1, 2, 3], &mut state)?)?;
                on.decode(3, |ids, _| model.forward(ids, &mut state, &[1]))
            },
        );
    }
}
