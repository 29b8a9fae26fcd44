//! Arguments that take their types from the callee's parameters compile, and their tensors are moved.

use std::num::ParseFloatError;
use std::ops::Range;
use std::sync::Arc;

use candle_core::{Error, Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder};
use shardable::{Shardable, shardable};
use shardable_tests::gpus::{GIB, machine};
use shardable_tests::toy::{assert_same_when_dealt, bits, checkpoint, input, linear, list, plain};

/// Not `Shardable`, so a guess that it is would not compile.
#[derive(Default)]
struct Gain(f64);

impl From<f64> for Gain {
    fn from(gain: f64) -> Self {
        Self(gain)
    }
}

#[derive(Shardable)]
#[shard(no_split)]
struct Layer(Linear);

type Step<'a> = dyn Fn(&Tensor) -> Result<Tensor> + 'a;

impl Layer {
    fn add(&self, x: &Tensor, others: &[Tensor]) -> Result<Tensor> {
        (others.iter()).try_fold(self.0.forward(x)?, |sum, other| sum + other)
    }

    fn owned(&self, x: Arc<Tensor>, bias: Option<Tensor>, more: Vec<Tensor>) -> Result<Tensor> {
        self.add(&x, &[more, Vec::from_iter(bias)].concat())
    }

    fn remember(&self, x: &Tensor, past: &mut Vec<Tensor>) -> Result<Tensor> {
        let output = self.add(x, past)?;
        past.push(output.clone());
        Ok(output)
    }

    fn scale(&self, x: &Tensor, factor: f64, gains: &[Gain], name: &str) -> Result<Tensor> {
        let gain: f64 = gains.iter().map(|gain| gain.0).sum();
        self.0.forward(x)?.affine(factor + gain, name.len() as f64)
    }

    fn gain(&self, x: &Tensor, gain: Gain) -> Result<Tensor> {
        self.scale(x, 1., &[gain], "")
    }

    fn boxed(&self, x: &Tensor, step: Box<Step>) -> Result<Tensor> {
        step(&self.0.forward(x)?)
    }

    fn optional(&self, x: &Tensor, step: Option<&Step>) -> Result<Tensor> {
        self.boxed(x, Box::new(step.unwrap_or(&Tensor::neg)))
    }

    fn then<T>(&self, x: &Tensor, step: impl FnOnce(&Tensor) -> Result<T>) -> Result<T> {
        step(&self.0.forward(x)?)
    }

    fn lazily<F: Fn(&Tensor) -> Result<Tensor>>(
        &self,
        x: &Tensor,
        step: F,
    ) -> impl Iterator<Item = Result<Tensor>> + use<F> {
        self.0.forward(x).into_iter().map(move |x| step(&x))
    }

    fn each(
        &self,
        x: &Tensor,
        first: fn(&Tensor) -> Result<Tensor>,
        second: &mut dyn FnMut(&Tensor),
        third: Option<impl Fn(&Tensor) -> Result<Tensor>>,
    ) -> Result<Tensor> {
        let y = self.then(x, first)?;
        second(&y);
        third.map_or(Ok(y.clone()), |third| third(&y))
    }

    fn several<C: FromIterator<Tensor>>(&self, x: &Tensor) -> Result<C> {
        (0..2).map(|_| self.0.forward(x)).collect()
    }

    fn some_of(&self, factor: f64, range: Range<usize>, all: Vec<Tensor>) -> Result<Tensor> {
        self.add(&all[0], &all[range])? * factor
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Model(Vec<Layer>);

#[shardable]
impl Model {
    fn new(vb: VarBuilder) -> Result<Self> {
        list(4, vb.pp("layers"), |vb| linear(vb).map(Layer)).map(Self)
    }

    fn tensors(&self, x: &Tensor) -> Result<Tensor> {
        let twice = || [x.clone(), x.clone()].into_iter();
        let y = self.0[0].owned(x.clone().into(), x.clone().into(), twice().collect())?;
        let y = self.0[1].owned(y.into(), Some(x.clone()), twice().collect())?;
        let y = self.0[2].owned(From::from(y), Default::default(), vec![])?;
        let results = twice().map(|x| x.neg());
        let y = self.0[3].owned(y.into(), None, results.collect::<Result<_>>()?)?;
        let y = self.0[0].add(&y, Vec::from_iter(twice()).as_ref())?;
        let y = self.0[1].add(&y, &Vec::new())?;
        self.0[2].add(&y, &[])
    }

    fn variables(&self, x: &Tensor) -> Result<Tensor> {
        let (mut past, mut last) = (Default::default(), None);
        let mut y = x.clone();
        for layer in &self.0 {
            let more = [x.clone()].into_iter().collect();
            y = layer.owned(y.into(), last, more)?;
            y = layer.remember(&y, &mut past)?;
            last = Some(y.clone());
        }
        let (gain, gains) = (2.0.into(), Vec::new());
        let y = self.0[0].gain(&y, gain)?;
        self.0[1].scale(&y, 1., &gains, "")
    }

    fn plain_values(&self, x: &Tensor) -> Result<Tensor> {
        let wrap = |error: ParseFloatError| Error::wrap(error);
        let (name, gain) = (String::from("one"), "2".parse::<f64>().ok());
        let y = self.0[0].scale(x, "2".parse().map_err(wrap)?, &[], name.as_ref())?;
        let y = self.0[1].scale(&y, [1., 2.].iter().sum(), &Vec::new(), <_>::default())?;
        let y = self.0[2].scale(&y, 0.5f32.into(), &[3.0.into(), Default::default()], "")?;
        let y = self.0[3].gain(&y, gain.map(Into::into).unwrap_or_default())?;
        self.0[0].remember(&y, &mut vec![])
    }

    fn closures(&self, x: &Tensor, is_on: bool) -> Result<Tensor> {
        let y = self.0[0].then(x, |y| y.sqr())?;
        let y = self.0[1].boxed(&y, Box::new(|y| y.neg()))?;
        let y = self.0[2].optional(&y, if is_on { Some(&|y| y.abs()) } else { None })?;
        let y = self.0[3].then(&y, {
            let factor = 3.;
            move |y| y.affine(factor, 0.)
        })?;
        let mut rank = 0;
        let y = self.0[1].each(
            &y,
            |y| y.neg(),
            &mut |y| rank = y.rank(),
            Some(|y: &Tensor| y.abs()),
        )?;
        assert_eq!(rank, x.rank());
        self.0[0].lazily(&y, |y| y.sqr()).next().unwrap()
    }

    fn in_order(&self, x: &Tensor) -> Result<Tensor> {
        let all = self.0[0].several(x)?;
        let all: Vec<_> = self.0[1].several(&Tensor::cat(&Vec::into_boxed_slice(all), 0)?)?;
        self.0[2].some_of(all.len() as f64, 1..all.len(), all)
    }
}

#[test]
fn tensors_whose_container_is_inferred_are_moved() {
    let _gpus = machine(4, GIB);
    assert_same_when_dealt(Model::new, |model| model.tensors(&input()));
}

#[test]
fn a_variable_may_get_its_type_from_the_call() {
    let _gpus = machine(4, GIB);
    assert_same_when_dealt(Model::new, |model| model.variables(&input()));
}

#[test]
fn inferred_values_without_tensors_arrive_unchanged() {
    let _gpus = machine(4, GIB);
    assert_same_when_dealt(Model::new, |model| model.plain_values(&input()));

    let model = plain(&checkpoint(Model::new), Model::new);
    let steps = [
        (0, 2., 3.),
        (1, 3., 0.),
        (2, 3.5, 0.),
        (3, 3., 0.),
        (0, 1., 0.),
    ];
    let expected = steps.into_iter().try_fold(input(), |x, (at, factor, add)| {
        model.0[at].0.forward(&x)?.affine(factor, add)
    });
    assert_eq!(
        bits(&model.plain_values(&input()).unwrap()),
        bits(&expected.unwrap())
    );
}

#[test]
fn closures_take_their_signatures_from_the_parameter() {
    let _gpus = machine(4, GIB);
    for is_on in [false, true] {
        assert_same_when_dealt(Model::new, |model| model.closures(&input(), is_on));
    }
}

#[test]
fn a_cast_or_a_range_is_evaluated_before_the_arguments_after_it() {
    let _gpus = machine(4, GIB);
    assert_same_when_dealt(Model::new, |model| model.in_order(&input()));
}

#[derive(Shardable)]
#[shard(split)]
struct Sizes {
    layers: Vec<Linear>,
    version: String,
}

#[shardable]
impl Sizes {
    fn all(&self) -> (usize, usize, Vec<usize>, u8) {
        let sum = self.layers.iter().map(|layer| layer.weight().rank()).sum();
        let product = self
            .layers
            .iter()
            .map(|layer| layer.weight().rank())
            .product();
        let (ranks, _): (_, Vec<_>) = self
            .layers
            .iter()
            .map(|layer| (layer.weight().rank(), ()))
            .unzip();
        (sum, product, ranks, self.version.parse().unwrap())
    }
}

#[test]
fn a_result_may_get_its_type_from_later_code() {
    let layer = Linear::new(shardable_tests::toy::input(), None);
    let sizes = Sizes {
        layers: vec![layer; 3],
        version: "7".into(),
    };
    assert_eq!(sizes.all(), (6, 8, vec![2; 3], 7));
}
