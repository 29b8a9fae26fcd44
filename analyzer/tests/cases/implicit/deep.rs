//! No depth of wrappers hides an impl.

use candle_core::Tensor;
use candle_nn::Linear;

struct Pair(Tensor, Tensor);

impl PartialEq for Pair {
    fn eq(&self, other: &Self) -> bool {
        (&self.0 - &other.0).is_ok()
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        (&self.0 + &self.1).unwrap();
    }
}

#[derive(PartialEq)]
struct Wrap<T>(T);

type Deep = Wrap<Wrap<Wrap<Wrap<Wrap<Wrap<Option<Pair>>>>>>>;

fn deep(x: &Tensor) -> Deep {
    Wrap(Wrap(Wrap(Wrap(Wrap(Wrap(Some(Pair(x.clone(), x.clone()))))))))
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    pub fn compares(&self, x: &Tensor, y: &Tensor) -> bool {
        deep(x) == deep(y) // error: [unbridged_join]
    }

    pub fn drops(&self, given: Deep) {} // error: [unbridged_join] at `given`

    pub fn borrows(&self, given: &Deep) {}
}
