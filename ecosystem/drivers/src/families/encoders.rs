//! Text encoders and encoder-decoders.

use super::prelude::*;

#[cfg(feature = "openclip")]
pub(super) fn openclip_text() -> models::openclip::text_model::Config {
    models::openclip::text_model::Config {
        vocab_size: VOCAB,
        embed_dim: WIDTH,
        intermediate_size: INNER,
        max_position_embeddings: PROMPT,
        pad_with: None,
        num_hidden_layers: LAYERS,
        num_attention_heads: HEADS,
        projection_dim: WIDTH,
    }
}

#[cfg(feature = "bert")]
pub fn bert() {
    drive(
        |vb| models::bert::BertForMaskedLM::load(vb, &small!()),
        |model, on| {
            on.keep(model.forward(&on.prompt()?, &on.per_token(0)?, None)?)?;
            on.keep(model.forward(&on.prompt()?, &on.per_token(0)?, Some(&on.per_token(1)?))?)
        },
    );
}

#[cfg(feature = "debertav2")]
pub fn debertav2() {
    use models::debertav2::{DebertaV2NERModel, DebertaV2SeqClassificationModel};
    let config = small!("relative_attention": true, "max_relative_positions": -1, "position_buckets": 8,
        "position_biased_input": true, "pos_att_type": ["p2c", "c2p"], "share_att_key": true,
            "norm_rel_ebd": "layer_norm",
        "id2label": {"0": "no", "1": "yes"}, "pooler_hidden_size": WIDTH, "pooler_dropout": 0,
            "pooler_hidden_act": "gelu");
    case("tokens").drive(
        |vb| DebertaV2NERModel::load(vb, &config, None),
        |model, on| on.keep(model.forward(&on.prompt()?, None, None)?),
    );
    case("sequences").drive(
        |vb| DebertaV2SeqClassificationModel::load(vb, &config, None),
        |model, on| {
            on.keep(model.forward(
                &on.prompt()?,
                Some(on.per_token(0)?),
                Some(on.per_token(1)?),
            )?)
        },
    );
}

#[cfg(feature = "distilbert")]
pub fn distilbert() {
    drive(
        |vb| models::distilbert::DistilBertForMaskedLM::load(vb, &small!()),
        |model, on| on.keep(model.forward(&on.prompt()?, &on.per_token(0)?.to_dtype(DType::U8)?)?),
    );
}

#[cfg(feature = "jina_bert")]
pub fn jina_bert() {
    drive(
        |vb| models::jina_bert::BertModel::new(vb, &small!("position_embedding_type": "alibi")),
        |model, on| on.keep(model.forward(&on.prompt()?)?),
    );
}

#[cfg(feature = "marian")]
pub fn marian() {
    drive(
        |vb| models::marian::MTModel::new(&small!("share_encoder_decoder_embeddings": true), vb),
        |model, on| {
            let encoded = model.encoder().forward(&on.prompt()?, 0)?;
            on.generate(|ids, at| model.decode(ids, &encoded, at))
        },
    );
}

#[cfg(feature = "modernbert")]
pub fn modernbert() {
    use models::modernbert::{ModernBertForMaskedLM, ModernBertForSequenceClassification};
    let config = small!("global_attn_every_n_layers": 3, "local_attention": 4,
        "id2label": {"0": "no", "1": "yes"}, "label2id": {}, "classifier_pooling": "mean");
    case("masked").drive(
        |vb| ModernBertForMaskedLM::load(vb, &config),
        |model, on| on.keep(model.forward(&on.prompt()?, &on.per_token(1)?)?),
    );
    case("sequences").drive(
        |vb| ModernBertForSequenceClassification::load(vb, &config),
        |model, on| on.keep(model.forward(&on.prompt()?, &on.per_token(1)?)?),
    );
}

#[cfg(feature = "nomic_bert")]
pub fn nomic_bert() {
    drive(
        |vb| models::nomic_bert::NomicBertModel::load(vb, &small!()),
        |model, on| {
            on.keep(model.forward(&on.prompt()?, None, None)?)?;
            on.keep(model.forward(
                &on.prompt()?,
                Some(&on.per_token(0)?),
                Some(&on.per_token(1)?),
            )?)
        },
    );
}

#[cfg(feature = "nvembed_v2")]
pub fn nvembed_v2() {
    case("backbone").drive(
        |vb| models::nvembed_v2::embedding::Model::new(&small!(), vb),
        |model, on| on.keep(model.forward(&on.per_token(1)?, &on.prompt()?, DType::F32)?),
    );
    case("whole").drive(models::nvembed_v2::model::Model::new, |model, on| {
        on.keep(model.forward(&on.prompt()?, &on.per_token(1)?, &on.floats((1, PROMPT))?)?)
    });
}

#[cfg(feature = "openclip")]
pub fn openclip() {
    drive(
        |vb| models::openclip::text_model::OpenClipTextTransformer::new(vb, &openclip_text()),
        |model, on| on.keep(Module::forward(model, &on.prompt()?)?),
    );
}

#[cfg(feature = "stella_en_v5")]
pub fn stella_en_v5() {
    for variant in ["Large", "Small"] {
        let config = small!("variant": variant, "activation_fn": "gelu", "scaling_factor": 2,
            "num_key_value_heads": HEADS,
            "embed_head": {"in_features": WIDTH, "out_features": 8});
        case(variant).drive(
            |vb| models::stella_en_v5::EmbeddingModel::new(&config, vb.clone(), vb.pp("head")),
            |model, on| on.keep(model.forward_norm(&on.prompt()?, &on.per_token(1)?)?),
        );
    }
}

#[cfg(feature = "t5")]
pub fn t5() {
    use models::t5::{T5EncoderModel, T5ForConditionalGeneration};
    let config = small!("relative_attention_num_buckets": 8, "tie_word_embeddings": true);
    case("generator")
        .with("shared.weight", &[VOCAB, WIDTH])
        .grows_with("the relative position bias")
        .drive(
            |vb| T5ForConditionalGeneration::load(vb, &config),
            |model, on| {
                let encoded = model.encode(&on.prompt()?)?;
                on.decode(0, |ids, _| model.decode(ids, &encoded))
            },
        );
    case("encoder").drive(
        |vb| T5EncoderModel::load(vb, &config),
        |model, on| on.keep(model.forward(&on.prompt()?)?),
    );
}

#[cfg(feature = "xlm_roberta")]
pub fn xlm_roberta() {
    use models::xlm_roberta::{XLMRobertaForMaskedLM, XLMRobertaForSequenceClassification};
    let config = small!("position_embedding_type": "absolute");
    case("masked").drive(
        |vb| XLMRobertaForMaskedLM::new(&config, vb),
        |model, on| {
            let (mask, types) = (on.per_token(1)?, on.per_token(0)?);
            on.keep(model.forward(&on.prompt()?, &mask, &types, None, None, None)?)
        },
    );
    case("sequences").drive(
        |vb| XLMRobertaForSequenceClassification::new(2, &config, vb),
        |model, on| on.keep(model.forward(&on.prompt()?, &on.per_token(1)?, &on.per_token(0)?)?),
    );
}
