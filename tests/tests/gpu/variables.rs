//! A variable gets its gradient, and its copies get the optimizer's step, wherever it came from.

use std::cell::RefCell;

use candle_core::{DType, Device, Module, Result, Tensor, Var};
use candle_nn::{Init, Linear, Optimizer, SGD, VarBuilder, VarMap};
use shardable::{Loader, Shardable, shardable, transfer};
use shardable_tests::gpus::{GIB, assert_fails, machine};
use shardable_tests::toy::{Tower, WIDTH, assert_as_plain, checkpoint, dealt, input, linear, list};

#[derive(Clone, Shardable)]
struct Shift {
    bias: Var,
}

#[derive(Shardable)]
struct State {
    bias: Tensor,
}

#[derive(Shardable)]
#[shard(no_split)]
struct Layer {
    proj: Linear,
    own: Option<Tensor>,
    attached: Option<Shift>,
}

impl Layer {
    fn new(vb: VarBuilder, own: Option<Tensor>) -> Result<Self> {
        Ok(Self {
            proj: linear(vb)?,
            own,
            attached: None,
        })
    }

    fn shifted(&self, x: &Tensor, bias: &Tensor) -> Result<Tensor> {
        self.proj.forward(x)?.broadcast_add(bias)?.tanh()
    }

    fn by_var(&self, x: &Tensor, bias: &Var) -> Result<Tensor> {
        self.shifted(x, bias)
    }

    fn by_struct(&self, x: &Tensor, shift: &Shift) -> Result<Tensor> {
        self.shifted(x, &shift.bias)
    }

    fn by_state(&self, x: &Tensor, state: &mut State, shift: &mut Shift) -> Result<Tensor> {
        self.shifted(x, &(&state.bias + shift.bias.as_tensor())?)
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let attached = self.attached.as_ref().map(|shift| shift.bias.as_tensor());
        self.shifted(x, attached.or(self.own.as_ref()).unwrap())
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Net {
    layers: Vec<Layer>,
    trained: Vec<Var>,
}

#[shardable]
impl Net {
    fn new(vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            layers: list(4, vb, |vb| Layer::new(vb, None))?,
            trained: Vec::new(),
        })
    }

    /// Each layer has a variable that `make` gives for its prefix.
    fn with(vb: VarBuilder, make: impl Fn(&VarBuilder) -> Result<Tensor>) -> Result<Self> {
        let layers = list(4, vb, |vb| Layer::new(vb.clone(), Some(make(&vb)?)))?;
        Ok(Self {
            layers,
            trained: Vec::new(),
        })
    }

    fn by_argument(&self, x: &Tensor, shift: &Shift) -> Result<Tensor> {
        let mut x = x.clone();
        for layer in &self.layers {
            x = layer.by_var(&x, &shift.bias)?;
            x = layer.by_struct(&x, shift)?;
            x = layer.shifted(&x, &shift.bias)?;
        }
        Ok(x)
    }

    fn by_state(&self, x: &Tensor, state: &mut State, shift: &mut Shift) -> Result<Tensor> {
        self.layers
            .iter()
            .try_fold(x.clone(), |x, layer| layer.by_state(&x, state, shift))
    }

    fn attach(&mut self, shift: &Shift) {
        for layer in &mut self.layers {
            layer.attached = Some(shift.clone());
        }
    }

    fn attach_new(&mut self, device: &Device) -> Result<()> {
        for layer in &mut self.layers {
            layer.attached = Some(Shift {
                bias: bias(device)?,
            });
        }
        Ok(())
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.layers
            .iter()
            .try_fold(x.clone(), |x, layer| layer.forward(&x))
    }
}

fn bias(device: &Device) -> Result<Var> {
    Var::zeros(WIDTH, DType::F32, device)
}

/// The losses of three steps.
fn train(
    variables: Vec<Var>,
    device: &Device,
    mut forward: impl FnMut(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let (mut optimizer, mut losses) = (SGD::new(variables, 0.02)?, Vec::new());
    for _ in 0..3 {
        let loss = forward(&input().to_device(device)?)?.sqr()?.sum_all()?;
        optimizer.backward_step(&loss)?;
        losses.push(loss.to_scalar::<f32>()?);
    }
    assert!(losses[2] != losses[0], "nothing was trained");
    Tensor::new(losses, &Device::Cpu)
}

fn attached(net: &Net) -> Vec<Var> {
    net.layers
        .iter()
        .flat_map(|layer| layer.attached.clone())
        .map(|shift| shift.bias)
        .collect()
}

#[test]
fn an_argument_is_trained() {
    let _gpus = machine(4, GIB);
    assert_as_plain(Net::new, |net, device| {
        let shift = Shift {
            bias: bias(device)?,
        };
        train(vec![shift.bias.clone()], device, |x| {
            net.by_argument(x, &shift)
        })
    });
}

#[test]
fn state_is_trained_and_still_holds_the_variable() {
    let _gpus = machine(4, GIB);
    assert_as_plain(Net::new, |net, device| {
        let (one, other) = (bias(device)?, bias(device)?);
        let (mut state, mut shift) = (
            State {
                bias: one.as_tensor().clone(),
            },
            Shift {
                bias: other.clone(),
            },
        );
        let losses = train(vec![one.clone(), other.clone()], device, |x| {
            net.by_state(x, &mut state, &mut shift)
        });
        assert_eq!([state.bias.id(), shift.bias.id()], [one.id(), other.id()]);
        losses
    });
}

#[test]
fn the_callers_var_map_is_trained() {
    let _gpus = machine(4, GIB);
    // A dry run is the first to ask for each variable, so they are made on the CPU.
    let map = RefCell::new(VarMap::new());
    for is_moved in [false, true] {
        let construct = |vb: VarBuilder| {
            Net::with(vb, |vb| {
                let made = map.borrow().get(
                    WIDTH,
                    &vb.prefix(),
                    Init::Const(0.),
                    DType::F32,
                    vb.device(),
                )?;
                if is_moved {
                    made.to_device(vb.device())
                } else {
                    Ok(made)
                }
            })
        };
        assert_as_plain(construct, |net, device| {
            let variables = map.borrow().all_vars();
            variables
                .iter()
                .try_for_each(|variable| variable.zero_set())?;
            train(variables, device, |x| net.forward(x))
        });
    }
}

#[test]
fn a_list_that_the_constructor_fills_is_trained() {
    let _gpus = machine(4, GIB);
    let outside = RefCell::new(Vec::new());
    let listing = |vb: VarBuilder| {
        outside.borrow_mut().clear();
        Net::with(vb, |vb| {
            let variable = bias(vb.device())?;
            outside.borrow_mut().push(variable.clone());
            Ok(variable.into_inner())
        })
    };
    assert_as_plain(listing, |net, device| {
        train(outside.borrow().clone(), device, |x| net.forward(x))
    });

    let holding = |vb: VarBuilder| {
        Ok(Net {
            layers: listing(vb)?.layers,
            trained: outside.take(),
        })
    };
    assert_as_plain(holding, |net, device| {
        train(net.trained.clone(), device, |x| net.forward(x))
    });
    let net = dealt(holding, 4);
    let held = net
        .layers
        .iter()
        .map(|layer| layer.own.as_ref().unwrap().id());
    assert!(
        held.eq(net.trained.iter().map(|variable| variable.id())),
        "each is on its layer's device"
    );
}

#[test]
fn what_is_attached_after_loading_is_trained() {
    let _gpus = machine(4, GIB);
    assert_as_plain(Net::new, |net, device| {
        let shift = Shift {
            bias: bias(device)?,
        };
        net.attach(&shift);
        train(vec![shift.bias], device, |x| net.forward(x))
    });
    assert_as_plain(Net::new, |net, device| {
        net.attach_new(device)?;
        train(attached(net), device, |x| net.forward(x))
    });
    assert_as_plain(Net::new, |net, device| {
        let variable = bias(device)?;
        for layer in &mut net.layers {
            layer.own = Some(transfer(&variable, layer.proj.weight().device())?);
        }
        train(vec![variable], device, |x| net.forward(x))
    });
}

#[test]
fn an_optimizer_that_is_given_a_layers_copy_is_an_error() -> Result<()> {
    let _gpus = machine(2, GIB);
    let mut net = dealt(Net::new, 2);
    let device = net.input_device().clone();
    net.attach(&Shift {
        bias: bias(&device)?,
    });
    assert_fails(
        train(attached(&net), &device, |x| net.forward(x)),
        "give the optimizer the variable that you made",
    );
    Ok(())
}

#[test]
fn a_layer_whose_weights_have_all_been_replaced_still_gets_what_is_attached() {
    let _gpus = machine(4, GIB);
    assert_as_plain(Net::new, |net, device| {
        for layer in &mut net.layers {
            layer.proj = Linear::new((layer.proj.weight() * 0.5)?, None);
        }
        net.attach_new(device)?;
        train(attached(net), device, |x| net.forward(x))
    });
}

#[test]
fn the_gradient_of_a_tied_weight_is_found_through_either_layer() -> Result<()> {
    let _gpus = machine(4, GIB);
    let tower = Loader::open(checkpoint(Tower::new))?
        .trainable(|_| true)
        .load(Tower::new)?;
    let gradients = tower.forward(&Tower::ids())?.sum_all()?.backward()?;
    assert!(
        [tower.embed.embeddings(), tower.head.weight()]
            .iter()
            .all(|tied| gradients.get(tied).is_some())
    );
    Ok(())
}
