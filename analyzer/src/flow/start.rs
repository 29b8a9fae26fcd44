//! The values that a function starts with, and the events that are sent when it ends.

use std::rc::Rc;

use super::{Arg, Event, Flow, MAX_STEPS, Val, Viewpoint};
use crate::domain::{Kind, Source};
use crate::ids::{FnId, TypeId};
use crate::ir;
use crate::program::Ty;
use crate::report::Location;

impl Flow<'_, '_> {
    pub(super) fn start(&mut self, function: FnId) -> Val {
        let def = self.program.functions[function].def;
        if let Viewpoint::Callee(_) = self.task.viewpoint {
            self.position = Some(self.scalar());
        }
        let mut arguments = Vec::new();
        if self.program.is_method(function) {
            let this = self.receiver(function);
            arguments.push(self.lend(this));
        }
        self.uncarried = self.slots.len();
        self.slots.push(Val::Never);
        arguments.extend((0..def.parameters.len()).map(|at| self.parameter(function, at)));
        let result = self.enter(function, arguments, None);
        let (sources, mut tensors) = (self.sources_inside(&result), Vec::new());
        result.each(&mut |part| {
            tensors.extend(
                part.source()
                    .filter(|_| matches!(part, Val::Tensor(_) | Val::Device(_))),
            )
        });
        if self.steps >= MAX_STEPS {
            self.tell(Event::GivesUp, def.name_span);
        }
        self.tell(
            Event::Returns {
                sources: &sources,
                tensors: &tensors,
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
        let source = self.source(
            kind,
            "self".into(),
            self.program.functions[function].def.name_span,
        );
        let this = self.instance(ty, source);
        self.narrowed(&this, function).unwrap_or(this)
    }

    fn subject_fields(&mut self, subject: TypeId, method: FnId) -> Val {
        // The impl may know more of the type's parameters than the type does.
        let arguments = self.program.target(method).parts();
        let info = &self.program.types[subject];
        let fields = info.def.fields.iter().zip(&info.fields).enumerate();
        let fields = fields.map(|(at, (field, ty))| {
            if matches!(ty, Ty::Plain | Ty::Inert) {
                return Val::Plain;
            }
            let label = match info.def.variants.get(field.variant) {
                Some(variant) => format!("{variant}.{}", field.name).into(),
                None => Rc::from(&*field.name),
            };
            let source = self.sources.add(Source {
                own_field: Some(at),
                field: Some((subject, at)),
                unrouted: field.skip,
                ..Source::new(Kind::Field, label, Location::new(info.file, field.span))
            });
            self.sources[source].unplaced = field.skip.then_some(source);
            self.instance(&ty.with(arguments), source)
        });
        Val::Record(subject, fields.collect())
    }

    fn parameter(&mut self, function: FnId, at: usize) -> Val {
        let written = &self.program.functions[function].def.parameters[at];
        let ty = &self.program.signature(function).parameters[at];
        let kind = match (self.task.viewpoint, self.position) {
            (Viewpoint::Callee(callee), Some(position))
                if callee.arguments.get(at) == Some(&true) =>
            {
                return Val::Scalar(position);
            }
            (Viewpoint::Callee(_), _) if self.program.takes_state(function, at) => Kind::State,
            (Viewpoint::Callee(_), _) => Kind::Shared,
            _ => Kind::Argument,
        };
        let source = self.source(kind, Rc::from(&*written.name), written.span);
        let value = self.instance(ty, source);
        match written.ty {
            ir::Type::Mutable(_) => return self.lend(value),
            ir::Type::Reference(_) => Val::Plain,
            _ => self.give_to_impls(
                "drop",
                &[Arg::new(value.clone(), written.span)],
                written.span,
            ),
        };
        value
    }
}
