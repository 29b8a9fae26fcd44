//! Calls a model as a script says. It is written for one GPU, so it bridges nothing.

use candle_core::backprop::GradStore;
use candle_core::{Device, Result, Tensor, Var};
use candle_nn::{AdamW, Optimizer, SGD, VarMap};
use shardable::Shardable;
use shardable_tests::quantized::wave;
use shardable_tests::toy::bits;

use crate::noise::{noise, seed};
use crate::parts::{Open, Reach, SIDE, Stock};
use crate::script::{Script, Step};
use crate::variables::{Tuning, variable};
use crate::views::{BUFFER, Cut, Given, Pages, Pair, Slots, Sparse, State, write};

pub trait Model: Open + Shardable {
    fn forward(
        &mut self,
        x: &Tensor,
        y: &Tensor,
        flag: bool,
        given: &Given,
        state: &mut State,
    ) -> Result<Vec<Tensor>>;
}

/// What a caller has seen.
#[derive(Default)]
pub struct Record {
    /// The bits of each value, with the index of the step that read it.
    pub values: Vec<(usize, u32)>,
    pub gradients: Vec<Vec<f32>>,
    /// Whether a gradient differed from the expected one by rounding.
    pub has_rounded: bool,
}

/// What the caller has on a device before the load.
pub fn stock(script: &Script, device: &Device) -> Result<Stock> {
    Ok(Stock {
        buffer: wave(&[BUFFER]).to_device(device)?,
        cuts: [7, 8, 9].map(|at| script.cuts[at % script.cuts.len()]),
        map: VarMap::new(),
        list: Default::default(),
    })
}

/// Values that differ for each number.
fn square(number: usize, device: &Device) -> Result<Tensor> {
    (wave(&[SIDE, SIDE]) + number as f64)?
        .sin()?
        .to_device(device)
}

type StepOf = Box<dyn FnMut(&GradStore) -> Result<()>>;

pub struct Caller<'a> {
    model: &'a mut dyn Model,
    device: Device,
    inputs: [Tensor; 2],
    given: Given,
    state: State,
    /// The flat buffers: its own, and those that the model shows.
    buffers: Vec<Tensor>,
    copies: Vec<Tensor>,
    variables: Vec<Var>,
    optimizer: StepOf,
    results: Vec<Tensor>,
    record: Record,
    expected: Option<&'a Record>,
}

impl<'a> Caller<'a> {
    /// `devices` are those of the two inputs. All else is on the first.
    pub fn new(
        model: &'a mut dyn Model,
        script: &Script,
        stock: &Stock,
        devices: [&Device; 2],
    ) -> Result<Self> {
        let device = devices[0].clone();
        // There is no `input_device()` before the load.
        let buffer = match script.uses_input_device {
            true => wave(&[BUFFER]).to_device(&device)?,
            false => stock.buffer.clone(),
        };
        let mut views: Vec<Tensor> = Vec::new();
        for (at, cut) in script.cuts.iter().enumerate() {
            let twin = script.cuts[..at].iter().position(|other| other == cut);
            views.push(twin.map_or_else(|| cut.of(&buffer), |twin| Ok(views[twin].clone()))?);
        }
        let view = |at: usize| views[at % views.len()].clone();
        let pair = |at: usize| Pair {
            first: view(at),
            second: view(at + 1),
        };
        let three = |at: usize| (at..at + 3).map(view).collect();
        let dense = Cut {
            stride: SIDE,
            ..script.cuts[0]
        };
        let own = (0..5)
            .map(|_| variable(&device))
            .collect::<Result<Vec<_>>>()?;

        let mut reach = Reach {
            device: device.clone(),
            buffers: vec![buffer.clone(), stock.buffer.clone()],
            copies: Vec::new(),
            variables: stock.list.take(),
        };
        model.open_fields(&mut reach)?;
        reach
            .variables
            .extend(stock.map.data().lock().unwrap().clone());
        reach.variables.sort_by(|one, other| one.0.cmp(&other.0));
        let others = reach.variables.into_iter().map(|(_, variable)| variable);
        let variables: Vec<_> = own.iter().cloned().chain(others).collect();
        let optimizer: StepOf = if script.uses_adam {
            let mut adam = AdamW::new_lr(variables.clone(), 0.1)?;
            Box::new(move |gradients| adam.step(gradients))
        } else {
            let mut plain = SGD::new(variables.clone(), 0.1)?;
            Box::new(move |gradients| plain.step(gradients))
        };

        let values = wave(&[2, SIDE, SIDE]);
        let input = |which: usize| {
            values
                .get(which)?
                .force_contiguous()?
                .to_device(devices[which])
        };
        Ok(Self {
            model,
            inputs: [input(0)?, input(1)?],
            given: Given {
                pair: pair(0),
                dense: dense.of(&buffer)?,
                scale: own[0].clone(),
            },
            state: State {
                slots: Slots { own: three(2) },
                pages: Pages { all: three(3) },
                sparse: Sparse { all: three(4) },
                pair: pair(5),
                tuning: Tuning {
                    own: own[2..].to_vec(),
                    common: own[1].clone(),
                },
            },
            device,
            buffers: reach.buffers,
            copies: reach.copies,
            variables,
            optimizer,
            results: Vec::new(),
            record: Record::default(),
            expected: None,
        })
    }

    /// `expected` is the record of the run that this one will be compared with.
    pub fn follow(mut self, script: &Script, expected: Option<&'a Record>) -> Result<Record> {
        self.expected = expected;
        for (at, step) in script.steps.iter().enumerate() {
            let seen = self
                .take(at, *step)
                .map_err(|error| error.context(format!("step {at}")))?;
            // `relu` of -0 is 0 on one kind of device and -0 on another.
            let unsigned = |bits: u32| if f32::from_bits(bits) == 0. { 0 } else { bits };
            self.record
                .values
                .extend(seen.iter().flat_map(bits).map(|bits| (at, unsigned(bits))));
        }
        Ok(self.record)
    }

    /// Gives the tensors that the step reads.
    fn take(&mut self, at: usize, step: Step) -> Result<Vec<Tensor>> {
        match step {
            Step::Call { flag, swaps_inputs } => {
                let [x, y] =
                    [swaps_inputs, !swaps_inputs].map(|which| &self.inputs[usize::from(which)]);
                self.results = self
                    .model
                    .forward(x, y, flag, &self.given, &mut self.state)?;
                return Ok([&self.results[..], &self.copies].concat());
            }
            Step::Mix => return Ok(vec![self.mix(at)?]),
            Step::ReadResults => return Ok(self.results.clone()),
            Step::ReadViews => return Ok([self.views(), self.buffers.clone()].concat()),
            Step::Feed(pick) => self.inputs[0] = self.results[pick % self.results.len()].detach(),
            Step::WriteResult(pick) => write(
                &self.results[pick % self.results.len()],
                &square(at, &self.device)?,
            )?,
            Step::WriteView(pick) => {
                let middle = |buffer: &Tensor| {
                    buffer
                        .narrow(0, pick % (BUFFER / 2), SIDE * SIDE)?
                        .reshape((SIDE, SIDE))
                };
                let view = match pick % 2 {
                    0 => self.views().swap_remove(pick / 2 % self.views().len()),
                    _ => middle(&self.buffers[pick / 2 % self.buffers.len()])?,
                };
                write(&view, &square(at, view.device())?)?;
            }
            Step::Train => self.train(at)?,
            Step::Seed(number) => seed(&self.device, number)?,
            Step::Draw => self.inputs[0] = noise(&self.inputs[0])?,
        }
        Ok(Vec::new())
    }

    fn views(&self) -> Vec<Tensor> {
        let State {
            slots,
            pages,
            sparse,
            pair,
            ..
        } = &self.state;
        let pairs = [&self.given.pair, pair]
            .into_iter()
            .flat_map(|pair| [&pair.first, &pair.second]);
        pairs
            .chain(&slots.own)
            .chain(&pages.all)
            .chain(&sparse.all)
            .cloned()
            .collect()
    }

    fn mix(&self, at: usize) -> Result<Tensor> {
        let mask = square(at, &self.device)?;
        self.results.iter().try_fold(mask.clone(), |sum, result| {
            sum + (result * &mask)?.tanh()?
        })
    }

    /// A copy of a tensor gathers the gradients of its own users first, so a plan changes the order of a sum. If a
    /// gradient differs only by that rounding, the expected one replaces it, so that all later bits can be compared.
    fn train(&mut self, at: usize) -> Result<()> {
        let mut gradients = self.mix(at)?.sum_all()?.backward()?;
        for variable in &self.variables {
            let Some(gradient) = gradients.get(variable) else {
                continue;
            };
            let mut found = gradient.flatten_all()?.to_vec1::<f32>()?;
            let expected = self
                .expected
                .and_then(|record| record.gradients.get(self.record.gradients.len()));
            if let Some(expected) =
                expected.filter(|expected| **expected != found && is_rounded(&found, expected))
            {
                let replacement =
                    Tensor::from_slice(expected, gradient.shape(), gradient.device())?;
                gradients.insert(variable, replacement);
                (found, self.record.has_rounded) = (expected.clone(), true);
            }
            self.record
                .values
                .extend(found.iter().map(|value| (at, (value + 0.).to_bits())));
            self.record.gradients.push(found);
        }
        (self.optimizer)(&gradients)
    }
}

fn is_rounded(found: &[f32], expected: &[f32]) -> bool {
    let largest = expected
        .iter()
        .fold(1f32, |largest, value| largest.max(value.abs()));
    found
        .iter()
        .zip(expected)
        .all(|(found, expected)| (found - expected).abs() <= 1e-5 * largest)
}
