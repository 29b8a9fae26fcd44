//! Conditions that prove two devices to be one.

use super::{Flow, Val};
use crate::domain::Language;
use crate::ids::Src;
use crate::ir::{Expr, ExprKind, MethodCall};
use crate::library::{self, Effect, Receiver};

impl<'p> Flow<'_, 'p> {
    /// The two devices that a condition compares, and the answer that means that they are one.
    pub(super) fn compared_devices(&mut self, condition: &'p Expr) -> Option<([Src; 2], bool)> {
        let (sides, answer) = comparison(condition)?;
        // They are evaluated a second time, which must change nothing.
        if sides
            .iter()
            .any(|side| side.any(&mut |part| !is_passive(part)))
        {
            return None;
        }
        let [first, second] = sides.map(|side| {
            let value = self.eval(side);
            match self.state.load(&value) {
                Val::Device(device) if !self.state.is_many(device) => Some(device),
                _ => None,
            }
        });
        Some(([first?, second?], answer))
    }

    /// Goes on in the knowledge that two devices are one.
    pub(super) fn identify(&mut self, mut devices: [Src; 2]) {
        // A child's weights are worked out anew at each read, so their device is the one that has to stay.
        devices.sort_by_key(|device| {
            let own = &self.state[self.state.device(*device)];
            let is_field = own.own_field.is_some() && !own.projected;
            (is_field, self.state.rank(*device))
        });
        for slot in 0..self.state.slots.len() {
            let held = self.state.slots[slot].clone();
            let known = self.state.identify(&held, devices[0], devices[1]);
            self.state.slots.set(slot, known);
        }
    }
}

fn device_call(expr: &Expr, effect: Effect) -> Option<&MethodCall> {
    match &expr.kind {
        ExprKind::Method(call) if library::method(Receiver::Device, &call.name) == Some(effect) => {
            Some(call)
        }
        _ => None,
    }
}

fn comparison(condition: &Expr) -> Option<([&Expr; 2], bool)> {
    match &condition.kind {
        ExprKind::Not(inner) => comparison(inner).map(|(sides, answer)| (sides, !answer)),
        ExprKind::Compare(method @ ("eq" | "ne"), sides) => {
            let [first, second] = sides
                .each_ref()
                .map(|side| device_call(side, Effect::NamesDevice));
            Some(([&first?.receiver, &second?.receiver], *method == "eq"))
        }
        _ => {
            let call = device_call(condition, Effect::SameDevice)?;
            Some(([&call.receiver, call.arguments.first()?], true))
        }
    }
}

fn is_passive(expr: &Expr) -> bool {
    use ExprKind as E;
    match &expr.kind {
        E::Method(call) => matches!(
            library::method(Receiver::Layer, &call.name),
            Some(Effect::Shows(_))
        ),
        E::Local(_) | E::Path(_) | E::Integer(_) | E::Field(..) => true,
        other => matches!(other, E::Index(_) | E::Borrow(_) | E::Deref(_)),
    }
}
