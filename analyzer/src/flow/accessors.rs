//! Calls that hand out a part of a child.

use super::children::Child;
use super::methods::Invocation;
use super::state::hash;
use super::{Flow, Val};
use crate::domain::Key;
use crate::ids::FnId;
use crate::ir::{self, ExprKind};
use crate::library::{self, Layer, Receiver};
use crate::program::Ty;

impl Flow<'_, '_> {
    /// What an accessor hands out, if the call is of one.
    pub(super) fn accessed(&mut self, child: Child, output: &Ty, call: &Invocation) -> Option<Val> {
        let (program, ty) = (self.program, child.ty);
        let is_reference =
            |part: &ir::Type| matches!(part, ir::Type::Reference(_) | ir::Type::Mutable(_));
        let hands_out = match child.targets.first() {
            Some(function) => {
                program.functions[*function].def.output.any(&is_reference)
                    || *output == Ty::Device
                    || program.facts(output).weights
            }
            None => {
                call.arguments.is_empty() && !matches!(ty, Ty::Layer(Layer::Cache | Layer::Opaque))
            }
        };
        hands_out.then_some(())?;
        let is_steady = self.state.is_uniform(ty, child.source)
            || (child.targets.iter()).all(|id| self.is_steady(ty, *id));
        let key = match child.targets.first() {
            _ if !call.arguments.is_empty() || !is_steady => self.state.key(&Val::Plain),
            Some(function) => Key::Accessor(*function),
            None => Key::Member(hash(None, call.name)),
        };
        let is_given = |held: &Ty| held.is_erased() && output.any(&|given| given == held);
        let types = ty.candidates();
        let mut fields = types.iter().flat_map(|id| &program.types[*id].fields);
        let is_stored = fields.any(|field| field.any(&is_given));
        let part = (self.state).remembered((ty, child.source), key, output, |part| {
            part.label = format!("{}.{}()", part.label, call.name).into();
            part.field = types.first().map(|id| (*id, 0));
            // It may be any child, behind a reference that hides its type.
            part.unrouted |= output.any(&Ty::is_erased) && !is_stored;
        });
        Some(self.read_noting_weights(&part, call.span))
    }

    /// Whether an accessor only names a field, so that it gives the same part each time.
    fn is_steady(&self, child: &Ty, accessor: FnId) -> bool {
        use ExprKind as E;
        let mut chooses = |expr: &ir::Expr| match &expr.kind {
            E::Method(call) => {
                let is_listed = |receiver| library::method(receiver, &call.name).is_some();
                !call.arguments.is_empty()
                    || self.program.facts(child).cells
                    || !is_listed(Receiver::Any) && !is_listed(Receiver::Layer)
            }
            E::Block(..) | E::Borrow(_) | E::BorrowMut(_) | E::Deref(_) => false,
            other => !matches!(other, E::Field(..) | E::Local(_)),
        };
        let body = self.program.functions[accessor].def.body.as_ref();
        body.is_some_and(|body| !body.any(&mut chooses))
    }
}
