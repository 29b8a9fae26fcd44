//! The values that a function starts with, and the events that are sent when it ends.

use super::{Event, Flow, Val, Viewpoint};
use crate::domain::{Kind, Source};
use crate::ids::{FnId, TypeId};
use crate::ir;
use crate::program::Ty;
use crate::report::Location;

/// The slot of the outermost function's receiver.
pub(super) const THIS: usize = 0;
/// The slot of the tensors that have been written in place, while their copies on other devices still have the old
/// values. The runtime carries writes to the copies at each routed call, and after each statement of a `#[shardable]`
/// method that may write.
pub(super) const UNCARRIED: usize = 1;
/// The slot of the devices that have drawn random numbers since the runtime set its seeds, which it does at the same
/// times.
pub(super) const DRAWN: usize = 2;

impl Flow<'_, '_> {
    pub(super) fn start(&mut self, function: FnId) -> Val {
        let (def, mut arguments) = (self.program.functions[function].def, Vec::new());
        if let Viewpoint::Callee(_) = self.task.viewpoint {
            self.state.position = Some(self.state.scalar());
        }
        self.state.slots.resize(DRAWN + 1);
        if self.program.is_method(function) {
            self.state.slots[THIS] = self.receiver(function);
            arguments.push(Val::borrow(THIS));
        }
        let floor = self.state.next();
        arguments.extend((0..def.parameters.len()).map(|at| self.parameter(function, at)));
        let result = self.enter(function, arguments, None);
        let (sources, tensors) = (&self.state.sources_inside(&result), &mut Vec::new());
        result.each(&mut |part| {
            if let Val::Tensor(source) | Val::Device(source) = part {
                tensors.push(*source);
            }
        });
        if self.state.budget.end_if(false) {
            self.tell(Event::GivesUp, def.name_span);
        }
        let is_steady =
            (sources.iter()).all(|own| self.state[self.state.device(*own)].newest < floor);
        self.tell(
            Event::Returns {
                sources,
                tensors,
                is_steady,
            },
            def.name_span,
        );
        result
    }

    fn receiver(&mut self, function: FnId) -> Val {
        let (kind, ty) = match self.task.viewpoint {
            Viewpoint::Methods(subject) => return self.subject_fields(subject, function),
            Viewpoint::Callee(callee) => (Kind::Child, callee.ty),
            _ => (Kind::Argument, self.program.target(function)),
        };
        let source = self.source(kind, "self", self.program.functions[function].def.name_span);
        let this = self.state.instance(ty, source);
        self.narrowed(&this, function).unwrap_or(this)
    }

    fn subject_fields(&mut self, subject: TypeId, method: FnId) -> Val {
        // The impl may know more of the type's parameters than the type does.
        let arguments = self.program.target(method).parts();
        let info = &self.program.types[subject];
        let fields = info.typed().enumerate();
        let fields = fields.map(|(at, (field, ty))| {
            if matches!(ty, Ty::Plain | Ty::Inert) {
                return Val::Plain;
            }
            let label = match info.def.variants.get(field.variant) {
                Some(variant) => format!("{variant}.{}", field.name).into(),
                None => (*field.name).into(),
            };
            let source = self.state.add(Source {
                own_field: Some(at),
                field: Some((subject, at)),
                unrouted: field.skip,
                ..Source::new(Kind::Field, label, Location::new(info.file, field.span))
            });
            self.state[source].unplaced = field.skip.then_some(source);
            self.state.instance(&ty.with(arguments), source)
        });
        Val::Record(subject, fields.collect())
    }

    fn parameter(&mut self, function: FnId, at: usize) -> Val {
        let written = &self.program.functions[function].def.parameters[at];
        let ty = &self.program.signature(function).parameters[at];
        let kind = match (self.task.viewpoint, self.state.position) {
            (Viewpoint::Callee(callee), Some(own)) if callee.arguments.get(at) == Some(&true) => {
                return Val::Scalar(own);
            }
            (Viewpoint::Callee(_), _) if self.program.takes_state(function, at) => Kind::State,
            (Viewpoint::Callee(_), _) => Kind::Shared,
            _ => Kind::Argument,
        };
        let source = self.source(kind, &written.name, written.span);
        let value = self.state.instance(ty, source);
        match written.ty {
            ir::Type::Mutable(_) => return Val::borrow(self.state.slots.push(value)),
            ir::Type::Reference(_) => {}
            _ => drop(self.give_to_impls("drop", &[value.at(written.span)], written.span)),
        }
        value
    }
}
