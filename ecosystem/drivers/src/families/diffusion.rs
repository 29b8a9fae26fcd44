//! Image generators. What an autoencoder encodes is random, so it is run and not compared.

use super::prelude::*;

#[cfg(feature = "flux")]
pub fn flux() {
    use models::flux::{WithForward, autoencoder, model};
    let config = model::Config {
        in_channels: 8,
        vec_in_dim: 8,
        context_in_dim: 8,
        hidden_size: WIDTH,
        num_heads: HEADS,
        depth: 3,
        depth_single_blocks: 3,
        axes_dim: vec![2, 2, 4],
        ..model::Config::dev()
    };
    case("transformer").drive(
        |vb| model::Flux::new(&config, vb),
        |model, on| {
            let (tokens, places, time) =
                (on.floats((1, 4, 8))?, on.floats((1, 4, 3))?, on.floats(1)?);
            on.keep(model.forward(
                &tokens,
                &places,
                &tokens,
                &places,
                &time,
                &on.floats((1, 8))?,
                Some(&time),
            )?)
        },
    );
    let config = autoencoder::Config {
        ch: 32,
        ch_mult: vec![1, 1, 1],
        num_res_blocks: 1,
        z_channels: 4,
        ..autoencoder::Config::dev()
    };
    case("autoencoder").drive(
        |vb| autoencoder::AutoEncoder::new(&config, vb),
        |model, on| {
            model.encode(&on.image_of(8)?)?;
            on.keep(model.decode(&on.floats((1, 4, 2, 2))?)?)
        },
    );
}

#[cfg(feature = "mmdit")]
pub fn mmdit() {
    use models::mmdit::model::{Config, MMDiT};
    let config = Config {
        in_channels: 4,
        out_channels: 4,
        depth: LAYERS,
        head_size: 8,
        adm_in_channels: 8,
        pos_embed_max_size: 4,
        context_embed_size: 8,
        ..Config::sd3_medium()
    };
    let extended = case("with a second attention").with(
        "joint_blocks.0.x_block.attn2.qkv.weight",
        &[3 * 8 * LAYERS, 8 * LAYERS],
    );
    for case in [case("plain"), extended] {
        case.dtype(DType::F16).drive(
            |vb| MMDiT::new(&config, false, vb),
            |model, on| {
                let (latent, time) = (
                    on.floats((1, 4, 4, 4))?,
                    on.floats(1)?.to_dtype(DType::F32)?,
                );
                let (pooled, text) = (on.floats((1, 8))?, on.floats((1, PROMPT, 8))?);
                on.keep(model.forward(&latent, &time, &pooled, &text, None)?)?;
                on.keep(model.forward(&latent, &time, &pooled, &text, Some(&[0, 2]))?)
            },
        );
    }
}

#[cfg(feature = "stable_diffusion")]
pub fn stable_diffusion() {
    use models::stable_diffusion::{clip, unet_2d, vae};
    let block = |use_cross_attn| unet_2d::BlockConfig {
        out_channels: 32,
        use_cross_attn,
        attention_head_dim: 2,
    };
    let config = unet_2d::UNet2DConditionModelConfig {
        blocks: vec![block(Some(1)), block(Some(1)), block(None)],
        layers_per_block: 1,
        norm_num_groups: 4,
        cross_attention_dim: WIDTH,
        ..Default::default()
    };
    case("U-Net").drive(
        |vb| unet_2d::UNet2DConditionModel::new(vb, 4, 4, false, config.clone()),
        |model, on| {
            let (latent, text) = (on.floats((1, 4, 8, 8))?, on.floats((1, PROMPT, WIDTH))?);
            on.keep(model.forward(&latent, 1.0, &text)?)?;
            let residuals = [8, 8, 4, 4, 2, 2].map(|side| on.floats((1, 32, side, side)));
            let residuals = residuals.into_iter().collect::<Result<Vec<_>>>()?;
            on.keep(model.forward_with_additional_residuals(
                &latent,
                1.0,
                &text,
                Some(&residuals),
                residuals.last(),
            )?)
        },
    );
    let config = vae::AutoEncoderKLConfig {
        block_out_channels: vec![8; 3],
        norm_num_groups: 4,
        ..Default::default()
    };
    case("autoencoder").drive(
        |vb| vae::AutoEncoderKL::new(vb, 3, 3, config.clone()),
        |model, on| {
            model.encode(&on.image()?)?.sample()?;
            on.keep(model.decode(&on.floats((1, 4, 4, 4))?)?)
        },
    );
    let config = clip::Config::v1_5();
    case("text encoder").drive(
        |vb| clip::ClipTextTransformer::new(vb, &config),
        |model, on| {
            let ids = on.ids((1, config.max_position_embeddings))?;
            on.keep(model.forward(&ids)?)?;
            on.keep_pair(model.forward_until_encoder_layer(&ids, usize::MAX, -2)?)
        },
    );
}

#[cfg(feature = "wuerstchen")]
pub fn wuerstchen() {
    use models::wuerstchen::{diffnext::WDiffNeXt, paella_vq::PaellaVQ, prior::WPrior};
    case("prior").drive(
        |vb| WPrior::new(4, WIDTH, 8, 8, LAYERS, HEADS, false, vb),
        |model, on| {
            on.keep(model.forward(
                &on.floats((1, 4, 2, 2))?,
                &on.floats(1)?,
                &on.floats((1, PROMPT, 8))?,
            )?)
        },
    );
    case("decoder").drive(
        |vb| WDiffNeXt::new(4, 4, 8, 8, 8, 2, false, vb),
        |model, on| {
            let (latent, prior) = (on.floats((1, 4, 16, 16))?, on.floats((1, 16, 2, 2))?);
            on.keep(model.forward(
                &latent,
                &on.floats(1)?,
                &prior,
                Some(&on.floats((1, PROMPT, 8))?),
            )?)
        },
    );
    case("autoencoder").drive(PaellaVQ::new, |model, on| {
        on.keep(model.forward(&on.image()?)?)
    });
}

#[cfg(feature = "z_image")]
pub fn z_image() {
    use models::z_image::{AutoEncoderKL, ZImageTextEncoder, ZImageTransformer2DModel};
    let config = small!("in_channels": 4, "n_kv_heads": HEADS, "cap_feat_dim": 8, "axes_dims": [2, 2, 4],
        "axes_lens": [64, 8, 8],
        "use_accelerated_attn": false);
    case("transformer").drive(
        |vb| ZImageTransformer2DModel::new(&config, vb),
        |model, on| {
            let (latent, text) = (on.floats((1, 4, 1, 4, 4))?, on.floats((1, PROMPT, 8))?);
            on.keep(model.forward(
                &latent,
                &on.floats(1)?,
                &text,
                &on.per_token(1)?.to_dtype(DType::U8)?,
            )?)
        },
    );
    case("text encoder").drive(
        |vb| ZImageTextEncoder::new(&small!(), vb),
        |model, on| on.keep(model.forward(&on.prompt()?)?),
    );
    let config = small!("latent_channels": 4, "block_out_channels": [8, 8, 8], "layers_per_block": 1,
        "norm_num_groups": 4);
    case("autoencoder").drive(
        |vb| AutoEncoderKL::new(&config, vb),
        |model, on| {
            model.encode(&on.image()?)?;
            on.keep(model.decode(&on.floats((1, 4, 4, 4))?)?)
        },
    );
}
