//! Estimates how far away each pixel of a picture is, with DPT. Brighter is nearer.
//!
//! ```text
//! cargo run --release --example depth -- photo.jpg --output depth.png
//! ```

mod common;

use std::collections::HashMap;
use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device, Tensor};
use clap::Parser;
use image::imageops::{self, FilterType};
use image::{DynamicImage, GrayImage, ImageDecoder, ImageFormat, ImageReader};
use serde::Deserialize;
use shardable_checkpoint::{read_json, write_atomic};
use shardable_models::config;
use shardable_models::dpt::{self, Dpt};

use common::PlacementArgs;
use common::source::Source;

/// Writes a picture's depth map. Brighter is nearer.
#[derive(Parser)]
struct Arguments {
    /// A PNG or JPEG picture
    image: PathBuf,
    /// The PNG or JPEG file to write
    #[arg(long, short, default_value = "depth.png")]
    output: PathBuf,
    /// A checkpoint folder or a Hugging Face id
    #[arg(long, default_value = "Intel/dpt-large")]
    model: PathBuf,
    /// Also write the model's raw input and output to this safetensors file
    #[arg(long, value_name = "FILE")]
    tensors: Option<PathBuf>,
    #[command(flatten)]
    placement: PlacementArgs,
}

/// From `preprocessor_config.json`.
#[derive(Deserialize)]
#[serde(default)]
struct Normalization {
    image_mean: [f32; 3],
    image_std: [f32; 3],
}

impl Default for Normalization {
    fn default() -> Self {
        Self {
            image_mean: [0.5; 3],
            image_std: [0.5; 3],
        }
    }
}

/// Reads a picture, turned upright as its EXIF data says.
fn read_picture(path: &Path) -> Result<DynamicImage> {
    let mut decoder = ImageReader::open(path)?
        .with_guessed_format()?
        .into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(picture)
}

/// The `(1, 3, side, side)` input of the model.
fn to_pixels(picture: &DynamicImage, side: usize, norm: &Normalization) -> Result<Tensor> {
    let resized = imageops::resize(
        &picture.to_rgb8(),
        side as u32,
        side as u32,
        FilterType::Triangle,
    );
    let values = (resized.iter().enumerate()).map(|(i, &byte)| {
        (f32::from(byte) / 255. - norm.image_mean[i % 3]) / norm.image_std[i % 3]
    });
    let pixels = Tensor::from_iter(values, &Device::Cpu)?.reshape((1, side, side, 3))?;
    Ok(pixels.permute((0, 3, 1, 2))?.contiguous()?)
}

/// Stretches a `(1, height, width)` depth map from black to white.
fn to_picture(depth: &Tensor) -> Result<GrayImage> {
    let (_, height, width) = depth.dims3()?;
    let values = depth.flatten_all()?.to_vec1::<f32>()?;
    let far = values.iter().copied().fold(f32::INFINITY, f32::min);
    let near = values.iter().copied().fold(far, f32::max);
    let grays = values
        .iter()
        .map(|value| (255. * (value - far) / (near - far)).round() as u8);
    GrayImage::from_vec(width as u32, height as u32, grays.collect())
        .context("the depth map is misshapen")
}

fn run(arguments: Arguments) -> Result<()> {
    let Arguments { image, output, .. } = &arguments;
    let picture =
        read_picture(image).with_context(|| format!("cannot read {}", image.display()))?;
    let format = ImageFormat::from_path(output)
        .ok()
        .filter(ImageFormat::writing_enabled);
    let format = format.context("--output must end in .png or .jpg")?;
    let overwrites = output
        .canonicalize()
        .is_ok_and(|path| image.canonicalize().ok() == Some(path));
    ensure!(
        !overwrites,
        "--output would replace the picture itself; name another file"
    );

    let source = Source::open(&arguments.model)?;
    let config: dpt::Config = config::read(source.config_folder()?)?;
    let norm = match source.optional("preprocessor_config.json")? {
        Some(path) => {
            Normalization::deserialize(read_json(&path)?).context("preprocessor_config.json")?
        }
        None => Normalization::default(),
    };
    let model = arguments
        .placement
        .loader(&source)?
        .load(|vb| Dpt::new(&config, vb))?;
    eprintln!("{}", model.plan());

    let pixels = to_pixels(&picture, config.image_size(), &norm)?;
    let depth = model.forward(&pixels)?.to_dtype(DType::F32)?;

    let (width, height) = (picture.width(), picture.height());
    let mut encoded = Cursor::new(Vec::new());
    imageops::resize(&to_picture(&depth)?, width, height, FilterType::CatmullRom)
        .write_to(&mut encoded, format)?;
    write_atomic(output, encoded.into_inner())?;
    if let Some(path) = &arguments.tensors {
        let tensors = HashMap::from([("pixel_values", pixels), ("predicted_depth", depth)]);
        write_atomic(path, safetensors::serialize(tensors, None)?)?;
    }
    eprintln!("Wrote {}", output.display());
    Ok(())
}

fn main() -> ExitCode {
    common::report(run(Arguments::parse()))
}
