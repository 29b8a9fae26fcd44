//! A tensor is not lost in a container that was taken to hold none.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

struct Log(Mutex<Vec<Tensor>>);

struct Gate(Tensor);

impl std::ops::Deref for Gate {
    type Target = Tensor;
    fn deref(&self) -> &Tensor {
        &self.0
    }
}

fn once(mut out: Option<&mut Option<Tensor>>, h: Tensor) {
    if let Some(out) = out.take() {
        *out = Some(h)
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
    b: Linear,
}

#[shardable]
impl Model {
    pub fn heap(&mut self, x: &Tensor) -> Result<Tensor> {
        let (p, q) = (self.a.forward(x)?, self.b.forward(x)?);
        let mut queue = std::collections::BinaryHeap::new();
        queue.push((1, p)); // error: [unbridged_join]
        // error: [unbridged_join]
        // error: [unbridged_join]
        q + queue.pop().unwrap().1
    }

    pub fn default_cell(&mut self, x: &Tensor) -> Result<Tensor> {
        let (p, q) = (self.a.forward(x)?, self.b.forward(x)?);
        let shared = std::rc::Rc::<RefCell<Option<Tensor>>>::default();
        shared.replace(Some(p));
        q + shared.take().unwrap() // error: [unbridged_join]
    }

    pub fn own_wrapper(&mut self, x: &Tensor) -> Result<Tensor> {
        let (p, q) = (self.a.forward(x)?, self.b.forward(x)?);
        let log = Log(vec![].into());
        log.0.lock().unwrap().push(p);
        q + &log.0.lock().unwrap()[0] // error: [unbridged_join]
    }

    pub fn taken_reference(&mut self, x: &Tensor) -> Result<Tensor> {
        let (p, q) = (self.a.forward(x)?, self.b.forward(x)?);
        let mut kept = None;
        once(Some(&mut kept), p);
        q + kept.unwrap() // error: [unbridged_join]
    }

    pub fn chosen_reference(&mut self, x: &Tensor, flag: bool) -> Result<Tensor> {
        let (p, q) = (self.a.forward(x)?, self.b.forward(x)?);
        let mut all = vec![];
        (if flag { &mut vec![] } else { &mut all }).push(p);
        q + &all[0] // error: [unbridged_join]
    }

    pub fn map_entry(&mut self, x: &Tensor) -> Result<Tensor> {
        let (p, q) = (self.a.forward(x)?, self.b.forward(x)?);
        let mut all = BTreeMap::new();
        match all.entry(0) {
            Entry::Vacant(room) => {
                room.insert(p); // error: [unbridged_join]
            }
            _ => {}
        }
        q + &all[&0] // error: [unbridged_join]
    }

    pub fn control_flow(&mut self, x: &Tensor) -> Result<Tensor> {
        let (p, q) = (self.a.forward(x)?, self.b.forward(x)?);
        match [p]
            .into_iter()
            .try_for_each(|h| std::ops::ControlFlow::Break(h))
        {
            ControlFlow::Break(h) => h + q, // error: [unbridged_join]
            _ => Ok(q),
        }
    }

    pub fn own_deref(&mut self, x: &Tensor) -> Result<Tensor> {
        let (p, q) = (self.a.forward(x)?, self.b.forward(x)?);
        Gate(p).lt(0.)? * q // error: [unbridged_join]
    }

    pub fn slice_of_an_iterator(&mut self, x: &Tensor) -> Result<Tensor> {
        let (p, q) = (self.a.forward(x)?, self.b.forward(x)?);
        let all = [p, q];
        Tensor::stack(all.iter().as_slice(), 0) // error: [unbridged_join]
    }

    pub fn builder_of_tensors(&mut self, x: &Tensor) -> Result<Tensor> {
        let (p, q) = (self.a.forward(x)?, self.b.forward(x)?);
        // error: [unbridged_join]
        let vb = candle_nn::VarBuilder::from_tensors(HashMap::from([(name, p)]), dtype, q.device());
        vb.get(4, name)
    }
}
