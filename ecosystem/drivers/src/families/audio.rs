//! Models of speech, and codecs.

use super::prelude::*;

fn greedy() -> LogitsProcessor {
    LogitsProcessor::new(0, None, None)
}

fn dac_config() -> serde_json::Value {
    nested!("num_codebooks": 3, "model_bitrate": 8, "codebook_size": 16, "latent_dim": WIDTH, "frame_rate": 86,
        "sampling_rate": 44100)
}

#[cfg(feature = "csm")]
pub fn csm() {
    let config = small!("audio_num_codebooks": 3, "audio_vocab_size": VOCAB, "text_vocab_size": VOCAB,
        "backbone_flavor": "llama-100M", "decoder_flavor": "llama-100M");
    drive(
        |vb| models::csm::Model::new(&config, vb),
        |model, on| {
            on.generate(|ids, at| {
                let (tokens, mask) = model.text_tokens_and_mask(&ids.squeeze(0)?.to_vec1()?)?;
                Tensor::new(
                    model.generate_frame(&tokens, &mask, at, &mut greedy())?,
                    &on.device,
                )
            })
        },
    );
}

#[cfg(feature = "dac")]
pub fn dac() {
    use models::dac::{Decoder, Encoder};
    case("encoder").drive(
        |vb| Encoder::new(4, &[2, 2, 2], 8, vb),
        |model, on| on.keep(model.forward(&on.floats((1, 1, 32))?)?),
    );
    case("decoder").drive(
        |vb| Decoder::new(8, WIDTH, &[2, 2, 2], 1, vb),
        |model, on| on.keep(model.forward(&on.floats((1, 8, 4))?)?),
    );
    case("whole").costly().drive(
        |vb| models::dac::Model::new(&parse(dac_config()), vb),
        |model, on| on.keep(model.decode_codes(&on.ids((1, 3, 2))?)?),
    );
}

#[cfg(feature = "encodec")]
pub fn encodec() {
    use models::encodec::{Config, Model};
    let config = Config {
        hidden_size: 8,
        num_filters: 4,
        upsampling_ratios: vec![2, 2, 2],
        codebook_size: 16,
        target_bandwidths: vec![120.0],
        ..Config::default()
    };
    drive(
        |vb| Model::new(&config, vb),
        |model, on| {
            let codes = model.encode(&on.floats((1, 1, 64))?)?;
            on.keep(model.decode(&codes)?)
        },
    );
}

#[cfg(feature = "metavoice")]
pub(super) fn metavoice_first_stage() -> models::metavoice::transformer::Config {
    use models::metavoice::transformer;
    transformer::Config {
        block_size: CONTEXT,
        vocab_size: VOCAB,
        n_layer: LAYERS,
        n_head: HEADS,
        dim: WIDTH,
        speaker_emb_dim: 8,
        intermediate_size: Some(INNER),
        ..transformer::Config::cfg1b_v0_1()
    }
}

#[cfg(feature = "metavoice")]
pub fn metavoice() {
    use models::metavoice::{gpt, transformer};
    let first = metavoice_first_stage();
    case("first stage").drive(
        |vb| transformer::Model::new(&first, vb),
        |model, on| {
            let speaker = on.floats((1, 1, 8))?;
            on.generate(|ids, at| model.forward(&ids.repeat((2, 1))?, &speaker, at))
        },
    );
    let second = || gpt::Config {
        block_size: CONTEXT,
        vocab_sizes: vec![VOCAB; 2],
        target_vocab_sizes: vec![VOCAB; 3],
        n_layer: LAYERS,
        n_head: HEADS,
        n_embd: WIDTH,
        ..gpt::Config::cfg1b_v0_1()
    };
    case("second stage").drive(
        |vb| gpt::Model::new(second(), vb),
        |model, on| on.keep_all(model.forward(&on.ids((1, 2, PROMPT))?)?),
    );
}

#[cfg(feature = "mimi")]
pub fn mimi() {
    let mut config = models::mimi::Config::v0_1(Some(4));
    let (seanet, transformer) = (&mut config.seanet, &mut config.transformer);
    (seanet.dimension, seanet.n_filters) = (WIDTH, 2);
    (
        transformer.d_model,
        transformer.dim_feedforward,
        transformer.num_heads,
    ) = (WIDTH, INNER, HEADS);
    (config.quantizer_bins, config.quantizer_dim) = (16, 8);
    case("").grows_with("the attention mask").drive(
        |vb| models::mimi::Model::new(config.clone(), vb),
        |model, on| {
            let frame = on.floats((1, 1, 1920))?;
            let codes = model.encode(&frame)?;
            on.keep(model.decode(&codes)?)?;
            model.reset_state();
            on.decode(0, |_, _| {
                let codes = model.encode_step(&frame.clone().into())?;
                let audio = model.decode_step(&codes)?;
                Ok(audio
                    .as_option()
                    .expect("a whole frame gives audio")
                    .clone())
            })
        },
    );
}

#[cfg(feature = "parler_tts")]
pub fn parler_tts() {
    use models::parler_tts::{Decoder, Model};
    let decoder =
        nested!("num_codebooks": 3, "rope_embeddings": false, "num_key_value_heads": HEADS);
    let config = small!("decoder": decoder, "audio_encoder": dac_config(), "pad_token_id": VOCAB,
        "text_encoder": nested!("d_model": 16, "relative_attention_num_buckets": 8));
    case("whole").costly().drive(
        |vb| Model::new(&config, vb),
        |model, on| on.keep(model.generate(&on.prompt()?, &on.prompt()?, greedy(), 4)?),
    );
    case("decoder").drive(
        |vb| Decoder::new(&parse(decoder.clone()), vb),
        |model, on| {
            let (ids, text) = (on.ids((1, 3, 1))?, on.floats((1, PROMPT, WIDTH))?);
            on.decode(0, |_, at| {
                Ok(model.forward(&ids, None, None, &text, None, at)?.remove(0))
            })
        },
    );
}

#[cfg(feature = "snac")]
pub fn snac() {
    let config = small!("sampling_rate": 24000, "encoder_dim": 8, "encoder_rates": [2, 2, 2], "decoder_dim": 64,
        "decoder_rates": [2, 2, 2], "codebook_size": 16, "codebook_dim": 4, "vq_strides": [2, 1],
        "noise": false, "depthwise": false);
    drive(
        |vb| models::snac::Model::new(&config, vb),
        |model, on| {
            let codes = model.encode(&on.floats((1, 1, 64))?)?;
            on.keep(model.decode(&codes.iter().collect::<Vec<_>>())?)
        },
    );
}

#[cfg(feature = "voxtral")]
pub fn voxtral() {
    use models::voxtral::{
        VoxtralCache, VoxtralConfig, VoxtralEncoderConfig, VoxtralForConditionalGeneration,
    };
    let audio_config = VoxtralEncoderConfig {
        hidden_size: WIDTH,
        intermediate_size: 4 * WIDTH,
        num_hidden_layers: LAYERS,
        num_attention_heads: HEADS,
        num_key_value_heads: HEADS,
        head_dim: WIDTH / HEADS,
        num_mel_bins: 8,
        max_source_positions: 4,
        ..Default::default()
    };
    let config = VoxtralConfig {
        audio_config,
        text_config: small!(),
        audio_token_id: 3,
        projector_hidden_act: "gelu".into(),
    };
    drive(
        |vb| VoxtralForConditionalGeneration::new(&config, vb),
        |model, on| {
            let mut cache = VoxtralCache::new(true, DType::F32, &config.text_config, &on.device)?;
            let audio = on.floats((1, 8, 8))?;
            on.generate(|ids, at| model.forward(ids, (at == 0).then_some(&audio), &mut cache, at))
        },
    );
}

#[cfg(feature = "whisper")]
pub fn whisper() {
    let config = || small!("num_mel_bins": 8, "max_source_positions": 8);
    drive(
        |vb| models::whisper::model::Whisper::load(&vb, config()),
        |model, on| {
            let audio = model.encoder.forward(&on.floats((1, 8, 16))?, true)?;
            // Only cross-attention is cached, so a caller passes every token each time. Here their number is constant.
            on.generate(|ids, at| {
                let hidden = model.decoder.forward(ids, &audio, at == 0)?;
                model.decoder.final_linear(&hidden)
            })
        },
    );
}
