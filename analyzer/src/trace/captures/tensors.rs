//! What candle's operations do to the marks of a constructor's values.

use super::{Constructor, Kind, Mark};
use crate::flow::At;
use crate::library::{self, Effect, Function, Receiver};
use crate::trace::{Call, Facts, Trace, closures, marked, marks};

impl Trace<'_, '_, Constructor> {
    /// A call that may make a tensor, compute with one, or read a cell.
    pub(super) fn tensor_call(&mut self, call: &Call<Mark>) -> Option<Facts<Mark>> {
        let (name, location) = (call.name, call.location);
        let receivers = [
            Receiver::Tensor,
            Receiver::Device,
            Receiver::Module,
            Receiver::Builder,
        ];
        let effect = receivers
            .into_iter()
            .find_map(|receiver| library::method(receiver, name));
        let is_random = |made: &[At<Kind>], value: usize| {
            made.get(value)
                .is_some_and(|made| made.what == Kind::Random)
        };
        let is_bridge = call.row == Some(Function::Transfers) || effect == Some(Effect::Bridges);
        if is_bridge || call.row == Some(Function::Makes) {
            let (device, data) = call.operands.split_last()?;
            let mut value = marked(marks(data).filter(|mark| match mark {
                Mark::Made { value, .. } => is_bridge || is_random(&self.rules.made, *value),
                _ => false,
            }));
            for mark in marks([device]) {
                match mark {
                    Mark::Device(origin) if self.rules.is_hidden => {
                        self.note_device(location, origin)
                    }
                    Mark::Device(origin) => value.extend(marked([Mark::Table(origin)])),
                    _ => value.extend(marked([Mark::Placed])),
                }
            }
            return Some(&value | &self.new_tensor(call));
        }
        if library::writes_in_place(name) {
            for mark in marks(call.operands.first()) {
                if let Mark::Made { value, .. } = mark
                    && let Some(made) = self
                        .rules
                        .made
                        .get_mut(value)
                        .filter(|made| made.what == Kind::Tensor)
                    && self.rules.is_hidden
                {
                    made.what = Kind::Written;
                }
            }
        }
        let computes = matches!(
            call.row,
            Some(Function::Computes(_) | Function::Concatenates)
        ) || matches!(
            effect,
            Some(
                Effect::Unary
                    | Effect::Joins(_)
                    | Effect::Applies(_)
                    | Effect::Runs(_)
                    | Effect::Downloads
            )
        );
        let reads_cell = matches!(name, "load" | "lock" | "read") || name.starts_with("fetch_");
        if matches!(
            effect,
            Some(Effect::Describes | Effect::TestsKind | Effect::SameDevice | Effect::NamesDevice)
        ) || name == "len"
        {
            return Some(Facts::new());
        }
        if !computes && !reads_cell
            || call
                .operands
                .iter()
                .skip(1)
                .any(|operand| closures(operand).next().is_some())
        {
            return None;
        }
        // A layer that is applied to a tensor runs on it.
        if let (Some(Effect::Applies(method)), [input, layer, ..]) = (effect, call.operands) {
            for function in self.methods(layer, method) {
                self.enter(function, &[layer.clone(), input.clone()]);
            }
        }
        let value = marked(marks(call.operands).filter(|mark| match mark {
            Mark::Made { value, .. } => is_random(&self.rules.made, *value),
            Mark::Table(_) => effect != Some(Effect::Downloads),
            other => *other == Mark::Placed,
        }));
        Some(if computes {
            &value | &self.new_tensor(call)
        } else {
            value
        })
    }

    fn new_tensor(&mut self, call: &Call<Mark>) -> Facts<Mark> {
        let kind = match call.name {
            _ if call.owner == "Var" => Kind::Variable,
            name if library::draws(name) => Kind::Random,
            _ if self.program.writes_in_place => Kind::Tensor,
            _ => return Facts::new(),
        };
        self.make(kind, call.location)
    }
}
