//! A view that overlaps no other, but lies in the gaps of two that overlap each other.

use candle_core::{DType, Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder};
use shardable::{Shardable, shardable};
use shardable_tests::gpus::{GIB, machine};
use shardable_tests::toy::{WIDTH, assert_as_plain, input, linear, list};

#[derive(Shardable)]
struct Pages(#[shard(follow)] Vec<Tensor>);

#[derive(Shardable)]
#[shard(no_split)]
struct Layer(Linear);

impl Layer {
    fn forward(&self, x: &Tensor, pages: &mut Pages) -> Result<Tensor> {
        let y = self.0.forward(x)?.tanh()?;
        pages.0[0].get(0)?.slice_set(&y.get(0)?, 0, 0)?;
        pages.0[1].get(1)?.slice_set(&y.get(1)?, 0, 0)?;
        pages.0.iter().try_fold(y, |sum, page| sum + page)
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Net(Vec<Layer>);

#[shardable]
impl Net {
    fn new(vb: VarBuilder) -> Result<Self> {
        list(3, vb, |vb| linear(vb).map(Layer)).map(Self)
    }

    fn forward(&self, x: &Tensor, pages: &mut Pages) -> Result<Tensor> {
        self.0
            .iter()
            .try_fold(x.clone(), |x, layer| layer.forward(&x, pages))
    }
}

#[test]
fn it_shares_their_copy_and_can_be_written() {
    let _gpus = machine(4, GIB);
    assert_as_plain(Net::new, |net, device| {
        let buffer = Tensor::zeros((3, 2 * WIDTH), DType::F32, device)?;
        let page = |row, column| buffer.narrow(0, row, 2)?.narrow(1, column, WIDTH);
        let mut pages = Pages(vec![page(0, WIDTH)?, page(0, 0)?, page(1, 0)?]);
        let result = net.forward(&input().to_device(device)?, &mut pages)?;
        Tensor::cat(&[result.flatten_all()?, buffer.flatten_all()?], 0)
    });
}
