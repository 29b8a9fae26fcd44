//! Models of images.

use super::prelude::*;

const CLASSES: usize = 10;

/// FastViT takes whichever branches of a block the checkpoint has, though some fit only some blocks.
pub(super) fn fastvit_lacks(name: &str, _: &[usize]) -> bool {
    let is_branch = name.contains("conv_scale") || name.contains("identity");
    (is_branch && !name.contains("token_mixer")) || name.contains("stages.0.downsample")
}

fn classify<M: Module>(side: usize) -> impl Fn(&mut M, &Pass) -> Result<()> {
    move |model, on| on.keep(model.forward(&on.image_of(side)?)?)
}

#[cfg(feature = "beit")]
pub fn beit() {
    case("").costly().drive(
        |vb| models::beit::BeitVisionTransformer::new(vb, LAYERS, WIDTH, HEADS),
        |model, on| {
            let image = on.image_of(384)?;
            on.keep(model.forward(&image)?)?;
            on.keep(model.get_intermediate_layers(&image, &[0, 2, 5], false, false, true)?)
        },
    );
}

#[cfg(feature = "convmixer")]
pub fn convmixer() {
    case("")
        .gpu_only()
        .drive(|vb| models::convmixer::c1024_20(CLASSES, vb), classify(56));
}

#[cfg(feature = "convnext")]
pub fn convnext() {
    use models::convnext::{Config, convnext};
    case("")
        .gpu_only()
        .drive(|vb| convnext(&Config::atto(), CLASSES, vb), classify(64));
}

#[cfg(feature = "depth_anything_v2")]
pub fn depth_anything_v2() {
    use models::depth_anything_v2::{DepthAnythingV2, DepthAnythingV2Config};
    let config = || {
        DepthAnythingV2Config::new(
            [4, 8, 16, 32],
            WIDTH,
            8,
            false,
            false,
            vec![0, 2, 3, 5],
            56,
            4,
        )
    };
    drive(
        |vb| {
            let backbone = models::dinov2::DinoVisionTransformer::new(
                vb.pp("pretrained"),
                LAYERS,
                WIDTH,
                HEADS,
            )?;
            DepthAnythingV2::new(backbone.into(), config(), vb)
        },
        classify(56),
    );
}

#[cfg(feature = "dinov2")]
pub fn dinov2() {
    drive(
        |vb| models::dinov2::DinoVisionTransformer::new(vb, LAYERS, WIDTH, HEADS),
        |model, on| {
            let image = on.image_of(28)?;
            on.keep(model.forward(&image)?)?;
            on.keep(model.get_intermediate_layers(&image, &[0, 2, 5], false, false, true)?)
        },
    );
}

#[cfg(feature = "dinov2reg4")]
pub fn dinov2reg4() {
    case("").gpu_only().drive(
        |vb| models::dinov2reg4::DinoVisionTransformer::new(vb, LAYERS, WIDTH, HEADS),
        classify(518),
    );
}

#[cfg(feature = "efficientnet")]
pub fn efficientnet() {
    use models::efficientnet::{EfficientNet, MBConvConfig};
    case("").gpu_only().drive(
        |vb| EfficientNet::new(vb, MBConvConfig::b0(), CLASSES),
        classify(64),
    );
}

#[cfg(feature = "efficientvit")]
pub fn efficientvit() {
    use models::efficientvit::{Config, efficientvit};
    case("")
        .gpu_only()
        .drive(|vb| efficientvit(&Config::m0(), CLASSES, vb), classify(224));
}

#[cfg(feature = "eva2")]
pub fn eva2() {
    case("").costly().drive(
        |vb| models::eva2::EVA2VisionTransformer::new(vb, LAYERS, 192, 3),
        |model, on| {
            let image = on.image_of(448)?;
            on.keep(model.forward(&image)?)?;
            on.keep(model.get_intermediate_layers(&image, &[0, 2, 5], false, false, true)?)
        },
    );
}

#[cfg(feature = "fastvit")]
pub fn fastvit() {
    use models::fastvit::{Config, fastvit};
    case("")
        .gpu_only()
        .without(fastvit_lacks)
        .drive(|vb| fastvit(&Config::t8(), CLASSES, vb), classify(64));
}

#[cfg(feature = "hiera")]
pub fn hiera() {
    use models::hiera::{Config, hiera};
    case("")
        .gpu_only()
        .without(|name, shape| {
            name.ends_with("proj.weight") && !name.contains("attn") && shape[0] == shape[1]
        })
        .drive(|vb| hiera(&Config::tiny(), CLASSES, vb), classify(224));
}

#[cfg(feature = "mobilenetv4")]
pub fn mobilenetv4() {
    use models::mobilenetv4::{Config, mobilenetv4};
    case("")
        .gpu_only()
        .without(|_, shape| shape.contains(&0))
        .drive(
            |vb| mobilenetv4(&Config::small(), CLASSES, vb),
            classify(64),
        );
}

#[cfg(feature = "mobileone")]
pub fn mobileone() {
    use models::mobileone::{Config, mobileone};
    case("")
        .gpu_only()
        .drive(|vb| mobileone(&Config::s0(), CLASSES, vb), classify(64));
}

#[cfg(feature = "repvgg")]
pub fn repvgg() {
    use models::repvgg::{Config, repvgg};
    case("")
        .costly()
        .drive(|vb| repvgg(&Config::a0(), CLASSES, vb), classify(64));
}

#[cfg(feature = "resnet")]
pub fn resnet() {
    case("")
        .gpu_only()
        .drive(|vb| models::resnet::resnet18(CLASSES, vb), classify(64));
}

#[cfg(feature = "segformer")]
pub fn segformer() {
    use models::segformer::{ImageClassificationModel, SemanticSegmentationModel};
    let config = small!("num_encoder_blocks": 4, "depths": [2, 2, 2, 2], "sr_ratios": [4, 2, 1, 1],
        "hidden_sizes": [16, 16, 32, 32], "patch_sizes": [7, 3, 3, 3], "strides": [4, 2, 2, 2],
        "num_attention_heads": [1, 2, 2, 4], "mlp_ratios": [2, 2, 2, 2]);
    case("segments").drive(
        |vb| SemanticSegmentationModel::new(&config, CLASSES, vb),
        classify(32),
    );
    case("classes").drive(
        |vb| ImageClassificationModel::new(&config, CLASSES, vb),
        classify(32),
    );
}

#[cfg(feature = "segment_anything")]
pub fn segment_anything() {
    use models::segment_anything::sam::Sam;
    let segment = |model: &mut Sam, on: &Pass| {
        let image = on.image()?.squeeze(0)?;
        on.keep_pair(model.forward(&image, &[], false)?)?;
        on.keep_pair(model.forward(&image, &[(0.5, 0.5, true)], true)?)
    };
    // Every image is padded to 1024 by 1024.
    case("vit")
        .without_values()
        .drive(|vb| Sam::new(384, LAYERS, HEADS, &[2, 5], vb), segment);
    case("tiny").without_values().drive(Sam::new_tiny, segment);
}

#[cfg(feature = "vgg")]
pub fn vgg() {
    use models::vgg::{Models, Vgg};
    // This model reads its head at each call, and not in its constructor.
    let case = case("")
        .costly()
        .with("head.fc.weight", &[1000, 4096])
        .with("head.fc.bias", &[1000]);
    case.drive(
        |vb| Vgg::new(vb, Models::Vgg13),
        |model, on| on.keep(on.image_of(224)?.squeeze(0)?.apply_t(model, false)?),
    );
}

#[cfg(feature = "vit")]
pub fn vit() {
    drive(
        |vb| models::vit::Model::new(&small!(), CLASSES, vb),
        |model, on| on.keep(model.forward(&on.image()?)?),
    );
}
