//! What a program does with a `Loaded` model is no use of a child.

use candle_core::{Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder};
use shardable::{Loaded, Loader};

#[derive(Shardable)]
#[shard(split)]
struct Model {
    layers: Vec<Linear>,
}

#[shardable]
impl Model {
    fn new(vb: VarBuilder) -> Result<Self> {
        todo!()
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.layers[0].forward(x)
    }
}

struct Args {
    output: camino::Utf8PathBuf,
}

fn saves(args: &Args, folder: &tempfile::TempDir) -> Result<()> {
    let model = Loader::open(".")?.load(Model::new)?;
    model.save(&args.output)?;
    model.save_trained(folder.path().join("step.safetensors"))?;
    model.save_adapters(cli::parse().output)
}

enum Engine {
    Split(Loaded<Model>),
    Remote(client::Connection),
}

impl Engine {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        match self {
            Self::Split(model) => model.forward(x)? + x,
            Self::Remote(connection) => connection.forward(x),
        }
    }

    fn save(&self, args: &Args) -> Result<()> {
        match self {
            Self::Split(model) => model.save(&args.output),
            Self::Remote(_) => Ok(()),
        }
    }
}

enum Either {
    One(Loaded<Model>),
    Other { model: Box<Loaded<Model>> },
}

impl Module for Either {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        match self {
            Self::One(model) => model.forward(x),
            Self::Other { model } => model.forward(x),
        }
    }
}

fn serves(args: &Args, x: &Tensor) -> Result<Tensor> {
    let engine = Engine::Split(Loader::open(".")?.load(Model::new)?);
    engine.save(args)?;
    let either = Either::One(Loader::open(".")?.load(Model::new)?);
    engine.forward(x)? * either.forward(x)?
}
