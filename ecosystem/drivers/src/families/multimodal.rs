//! Models of images and text together.

use super::prelude::*;

/// Where a checkpoint has no class embedding, the CLIP models draw a random one.
fn with_class(prefix: &str) -> Case {
    case("").with(&format!("{prefix}.embeddings.class_embedding"), &[WIDTH])
}

fn paligemma_config() -> serde_json::Value {
    nested!("text_config": nested!("hidden_act": null), "vision_config": nested!())
}

#[cfg(feature = "clip")]
fn clip_vision() -> models::clip::vision_model::ClipVisionConfig {
    use models::clip::vision_model::ClipVisionConfig;
    ClipVisionConfig {
        embed_dim: WIDTH,
        intermediate_size: INNER,
        num_hidden_layers: LAYERS,
        num_attention_heads: HEADS,
        projection_dim: WIDTH,
        image_size: IMAGE,
        patch_size: PATCH,
        ..ClipVisionConfig::vit_base_patch32()
    }
}

#[cfg(feature = "blip")]
pub fn blip() {
    let config = small!("text_config": nested!("is_decoder": true), "vision_config": nested!());
    drive(
        |vb| models::blip::BlipForConditionalGeneration::new(&config, vb),
        |model, on| {
            let image = on.image()?.apply(model.vision_model())?;
            on.generate(|ids, _| model.text_decoder().forward(ids, &image))
        },
    );
}

#[cfg(feature = "blip_text")]
pub fn blip_text() {
    drive(
        |vb| models::blip_text::TextLMHeadModel::new(&small!("is_decoder": true), vb),
        |model, on| {
            let image = on.floats((1, 4, WIDTH))?;
            on.generate(|ids, _| model.forward(ids, &image))
        },
    );
}

#[cfg(feature = "chinese_clip")]
pub fn chinese_clip() {
    use models::chinese_clip::{ChineseClipConfig, ChineseClipModel};
    let mut config = ChineseClipConfig::clip_vit_base_patch16();
    let (text, vision) = (&mut config.text_config, &mut config.vision_config);
    (text.hidden_size, text.intermediate_size, text.vocab_size) = (WIDTH, INNER, VOCAB);
    (text.num_hidden_layers, text.num_attention_heads) = (LAYERS, HEADS);
    (vision.hidden_size, vision.intermediate_size) = (WIDTH, INNER);
    (vision.num_hidden_layers, vision.num_attention_heads) = (LAYERS, HEADS);
    (vision.image_size, vision.patch_size, config.projection_dim) = (IMAGE, PATCH, WIDTH);
    with_class("vision_model").drive(
        |vb| ChineseClipModel::new(vb, &config),
        |model, on| {
            let (image, ids, types, mask) = (
                on.image()?,
                on.prompt()?,
                on.per_token(0)?,
                on.per_token(1)?,
            );
            on.keep_pair(model.forward(&image, &ids, None, None)?)?;
            on.keep_pair(model.forward(&image, &ids, Some(&types), Some(&mask))?)
        },
    );
}

#[cfg(feature = "clip")]
pub fn clip() {
    use models::clip::{ClipConfig, ClipModel, text_model::ClipTextConfig};
    let text_config = ClipTextConfig {
        vocab_size: VOCAB,
        embed_dim: WIDTH,
        intermediate_size: INNER,
        num_hidden_layers: LAYERS,
        num_attention_heads: HEADS,
        projection_dim: WIDTH,
        ..ClipTextConfig::vit_base_patch32()
    };
    let config = ClipConfig {
        text_config,
        vision_config: clip_vision(),
        logit_scale_init_value: 2.0,
        image_size: IMAGE,
    };
    with_class("vision_model").drive(
        |vb| ClipModel::new(vb, &config),
        |model, on| on.keep_pair(model.forward(&on.image()?, &on.prompt()?)?),
    );
}

#[cfg(feature = "colpali")]
pub fn colpali() {
    drive(
        |vb| models::colpali::Model::new(&parse(paligemma_config()), vb),
        |model, on| {
            on.keep(model.forward_images(&on.image()?, &on.prompt()?)?)?;
            on.keep(model.forward_text(&on.prompt()?)?)
        },
    );
}

#[cfg(feature = "gemma4")]
pub fn gemma4() {
    let text = nested!("layer_types": (["sliding_attention", "full_attention"].repeat(LAYERS / 2)),
        "global_head_dim": 16);
    let vision =
        nested!("position_embedding_size": 8, "pooling_kernel_size": 2, "default_output_length": 4);
    let audio = nested!("input_feat_size": 16, "subsampling_conv_channels": [8, 4], "output_proj_dims": WIDTH);
    let config = small!("text_config": text, "vision_config": vision, "audio_config": audio,
        "image_token_id": 3, "audio_token_id": 4);
    drive(
        |vb| models::gemma4::Model::new(&config, vb),
        |model, on| {
            let (images, mel) = ([on.image()?], on.floats((1, 24, 16))?);
            let padding = Tensor::zeros((1, 24), DType::F32, &on.device)?;
            on.keep(model.forward_multimodal(
                &on.prompt()?,
                Some(&images),
                Some(&mel),
                Some(&padding),
                0,
            )?)?;
            on.decode(PROMPT, |ids, at| model.forward(ids, at))
        },
    );
}

#[cfg(feature = "llava")]
pub fn llava() {
    use models::llava::{LLaVA, config::LLaVAConfig};
    let config: LLaVAConfig = small!("architectures": [], "model_type": "", "torch_dtype": "", "image_token_index": 3,
        "image_crop_resolution": IMAGE, "image_split_resolution": IMAGE, "image_grid_pinpoints": [[IMAGE, 2 * IMAGE]],
        "image_aspect_ratio": "anyres", "mm_patch_merge_type": "spatial_unpad", "mm_hidden_size": WIDTH,
        "mm_projector_type": "mlp2x_gelu", "mm_use_im_start_end": false, "mm_vision_select_feature": "patch",
        "mm_vision_select_layer": -2, "max_position_embeddings": 2 * CONTEXT);
    with_class("model.vision_tower.vision_tower.vision_model").drive(
        |vb| LLaVA::load(vb, &config, Some(clip_vision())),
        |model, on| {
            let mut cache =
                models::llama::Cache::new(true, DType::F32, &config.to_llama_config(), &on.device)?;
            let (ids, tiles) = (
                on.prompt()?.to_dtype(DType::I64)?,
                on.floats((3, 3, IMAGE, IMAGE))?,
            );
            let size = (IMAGE as u32, 2 * IMAGE as u32);
            let prompt = model.prepare_inputs_labels_for_multimodal(&ids, &[tiles], &[size])?;
            on.keep(model.forward(&prompt, 0, &mut cache)?)?;
            on.decode(prompt.dim(1)?, |ids, at| {
                model.forward(&model.llama.embed(ids)?, at, &mut cache)
            })
        },
    );
}

#[cfg(feature = "mobileclip")]
pub fn mobileclip() {
    use models::mobileclip::{MobileClipConfig, MobileClipModel};
    let config = MobileClipConfig::s1();
    case("").without(super::vision::fastvit_lacks).drive(
        |vb| MobileClipModel::new(vb, &config),
        |model, on| {
            let ids = on.ids((1, config.text_config.max_position_embeddings))?;
            on.keep_pair(model.forward(&on.image_of(256)?, &ids)?)
        },
    );
}

#[cfg(feature = "moondream")]
pub(super) fn moondream_config() -> models::moondream::Config {
    let vision = nested!("image_embedding_dim": 1152, "model_dim": WIDTH, "hidden_features": INNER,
        "embed_len": 4, "embed_dim": 1152, "num_blocks": LAYERS, "act": "gelu");
    small!("phi_config": nested!("rotary_dim": 4), "vision_config": vision)
}

#[cfg(feature = "moondream")]
pub fn moondream() {
    let config = moondream_config();
    drive(
        |vb| models::moondream::Model::new(&config, vb),
        |model, on| {
            let image = on.image_of(28)?.apply(model.vision_encoder())?;
            on.keep(model.text_model().forward_with_img(
                &on.ids((1, 1))?,
                &on.prompt()?,
                &image,
            )?)?;
            on.decode(0, |ids, _| model.text_model().forward(ids))
        },
    );
}

#[cfg(feature = "paddleocr_vl")]
pub fn paddleocr_vl() {
    let config = small!("vision_config": nested!(), "image_token_id": 3, "rms_norm_eps": null,
        "rope_scaling": {"mrope_section": [2, 1, 1]});
    drive(
        |vb| models::paddleocr_vl::PaddleOCRVLModel::new(&config, vb),
        |model, on| {
            let (ids, image) = (on.prompt()?, on.image_of(2 * PATCH)?);
            let grid = Tensor::new(&[[1u32, 2, 2]], &on.device)?;
            on.keep(model.forward_multi_image(&ids, &image, &grid, 0)?)?;
            model.clear_kv_cache();
            on.keep(model.forward(&ids, Some(&image), Some(&grid), 0)?)?;
            on.decode(PROMPT, |ids, at| model.forward(ids, None, None, at))
        },
    );
}

#[cfg(feature = "paligemma")]
pub fn paligemma() {
    drive(
        |vb| models::paligemma::Model::new(&parse(paligemma_config()), vb),
        |model, on| {
            on.keep(model.setup(&on.image()?, &on.prompt()?)?)?;
            on.decode(0, |ids, _| model.forward(ids))
        },
    );
}

#[cfg(feature = "pixtral")]
pub fn pixtral() {
    let config = small!("text_config": nested!(), "vision_config": nested!(), "image_token_index": 3,
        "image_seq_length": 1);
    drive(
        |vb| models::pixtral::Model::new(&config, vb),
        |model, on| {
            let image = model.encode_image(&on.image()?)?;
            on.keep(model.lm_forward_embeds(&image)?)?;
            on.decode(0, |ids, _| model.lm_forward(ids))
        },
    );
}

#[cfg(feature = "qwen3_vl")]
pub fn qwen3_vl() {
    let vision = nested!("spatial_merge_size": 2, "num_position_embeddings": 16, "deepstack_visual_indexes": [1, 3]);
    let config = small!("text_config": nested!(), "vision_config": vision,
        "image_token_id": 3, "video_token_id": 9, "vision_start_token_id": 10, "vision_end_token_id": 11);
    case("").grows_with("the attention mask").drive(
        |vb| models::qwen3_vl::Qwen3VLModel::new(&config, vb),
        |model, on| {
            let patches = Some(on.floats((4, 3 * 2 * PATCH * PATCH))?);
            let grid = Some(Tensor::new(&[[1u32, 2, 2]], &on.device)?);
            let (lengths, spans) = (vec![PROMPT], vec![vec![(2, 3)]]);
            on.keep(model.forward(
                &on.prompt()?,
                patches,
                None,
                grid,
                None,
                lengths,
                spans,
                vec![],
                &[0],
            )?)?;
            on.decode(PROMPT, |ids, at| {
                model.forward(ids, None, None, None, None, vec![1], vec![], vec![], &[at])
            })
        },
    );
}

#[cfg(feature = "siglip")]
pub fn siglip() {
    let config = small!("text_config": nested!(), "vision_config": nested!());
    drive(
        |vb| models::siglip::Model::new(&config, vb),
        |model, on| on.keep_pair(model.forward(&on.image()?, &on.prompt()?)?),
    );
}

#[cfg(feature = "trocr")]
pub fn trocr() {
    drive(
        |vb| models::trocr::TrOCRModel::new(&small!(), &small!(), vb),
        |model, on| {
            let image = model.encoder().forward(&on.image()?)?;
            // It adds the causal mask to cross-attention too, so it takes one token at a time.
            on.decode(0, |ids, at| model.decode(ids, &image, at))
        },
    );
}
