//! Calls that hand out a part of a child.

use super::methods::Invocation;
use super::{Flow, Val};
use crate::domain::Key;
use crate::ids::{FnId, Src};
use crate::ir::{self};
use crate::library::{self, Layer};
use crate::program::Ty;

impl Flow<'_, '_> {
    /// What an accessor hands out, if the call is of one.
    pub(super) fn accessed(
        &mut self,
        ty: &Ty,
        child: Src,
        targets: &[FnId],
        output: &Ty,
        call: &Invocation,
    ) -> Option<Val> {
        let is_reference = |written: &ir::Type| {
            written.any(&|part| matches!(part, ir::Type::Reference(_) | ir::Type::Mutable(_)))
        };
        let hands_out = match targets.first() {
            Some(function) => {
                is_reference(&self.program.functions[*function].def.output)
                    || *output == Ty::Device
                    || self.program.facts(output).weights
            }
            None => {
                call.arguments.is_empty() && !matches!(ty, Ty::Layer(Layer::Cache | Layer::Opaque))
            }
        };
        if !hands_out {
            return None;
        }
        let key = match targets.first() {
            _ if !call.arguments.is_empty() => self.key(&Val::Plain),
            Some(_)
                if !self.is_uniform(ty, child)
                    && !targets.iter().all(|function| self.is_steady(ty, *function)) =>
            {
                self.key(&Val::Plain)
            }
            Some(function) => Key::Accessor(*function),
            None => Key::Member(super::places::hash(None, call.name)),
        };
        let is_stored = ty.candidates().iter().any(|id| {
            self.program.types[*id].fields.iter().any(|field| {
                field.any(&|held| held.is_erased() && output.any(&|given| given == held))
            })
        });
        let field = ty.candidates().first().map(|id| (*id, 0));
        let part = self.remembered((ty, child), key, output, |part| {
            part.label = format!("{}.{}()", part.label, call.name).into();
            part.field = field;
            // It may be any child, behind a reference that hides its type.
            part.unrouted |= output.any(&Ty::is_erased) && !is_stored;
        });
        Some(self.note_weights(&part, call.span))
    }

    /// Whether an accessor only names a field, so that it gives the same part each time.
    fn is_steady(&self, child: &Ty, accessor: FnId) -> bool {
        use ir::ExprKind as E;
        let chooses = |expr: &ir::Expr| match &expr.kind {
            E::Method(call) => {
                !call.arguments.is_empty()
                    || self.program.facts(child).cells
                    || [library::Receiver::Any, library::Receiver::Layer]
                        .iter()
                        .all(|receiver| library::method(*receiver, &call.name).is_none())
            }
            other => !matches!(
                other,
                E::Block(..)
                    | E::Borrow(_)
                    | E::BorrowMut(_)
                    | E::Deref(_)
                    | E::Field(..)
                    | E::Local(_)
            ),
        };
        (self.program.functions[accessor].def.body.as_ref())
            .is_some_and(|body| !body.any(&mut |expr| chooses(expr)))
    }
}
