//! A fused weight that is apart may go only to the placed products.

use candle_core::quantized::QTensor;
use candle_core::{Result, Tensor};
use candle_nn::moe;
use shardable::gguf::{PlacedQTensor as _, QMatMul};
use shardable::nn::{placed_moe_gemm, placed_moe_gemm_gguf as product};

#[derive(Shardable)]
#[shard(no_split)]
pub struct Fused { #[shard(apart)] dense: Tensor, #[shard(apart)] pub packed: Arc<QTensor>, drop_in: QMatMul }

fn helper(weights: &Tensor, x: &Tensor) -> Result<Tensor> { placed_moe_gemm(x, weights, &None, x, x, 2, false) }

impl Fused {
    pub fn accepted(&self, x: &Tensor, ids: &Tensor) -> Result<Tensor> {
        let (weights, (experts, ..)) = (&self.dense, self.dense.dims3()?);
        let y = placed_moe_gemm(&x.to_dtype(weights.dtype())?, weights, &None, ids, ids, experts, false)?;
        let y = product(&y, self.packed.as_ref(), &None, ids, ids, self.packed.shape().dim(0)?, false, x.dtype())?;
        self.packed.indexed_moe_forward_placed(&y, ids)? + self.drop_in.indexed_moe_forward(x, ids)?
    }
    pub fn rejected(&self, x: &Tensor, ids: &Tensor) -> Result<Tensor> {
        x.matmul(&self.dense)?; // error: [unsafe_apart] "something else than a placed product" at `&self.dense`
        self.dense.get(0)?; // error: [unsafe_apart] "something else than a placed product"
        Tensor::zeros(1, x.dtype(), self.dense.device())?; // error: [unsafe_apart] at `self.dense.device()`
        self.packed.dequantize(x.device())?; // error: [unsafe_apart]
        (&self.dense * 2.)?; // error: [unsafe_apart]
        placed_moe_gemm(&self.dense, x, &None, ids, ids, 2, false)?; // error: [unsafe_apart] at `&self.dense`
        helper(&self.dense, x) // error: [unsafe_apart]
    }
    pub fn candles(&self, x: &Tensor, ids: &Tensor) -> Result<Tensor> {
        // error: [unsafe_apart] "candle's own product"
        // warning: [gpu_only_kernel] "shardable::nn::placed_moe_gemm"
        moe::moe_gemm(x, &self.dense, &None, ids, ids, 2, false)?;
        // error: [unsafe_apart] "candle's own product"
        // warning: [gpu_only_kernel] "indexed_moe_forward_placed"
        self.packed.indexed_moe_forward(x, ids)
    }
}

// A split type needs no bridge to the weight, and gets the result where its input is.
#[derive(Shardable)]
#[shard(split)]
struct Model { layers: Vec<Fused>, weights: Tensor }

#[shardable]
impl Model {
    fn forward(&self, x: &Tensor, ids: &Tensor) -> Result<Tensor> {
        x + placed_moe_gemm(x, &self.weights, &None, ids, ids, 2, false)?
    }
}
