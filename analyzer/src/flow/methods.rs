//! Sends a method call to the code that knows its receiver.

use super::children::Child;
use super::tensors::output_type;
use super::{Arg, Event, Flow, Val};
use crate::domain::Language;
use crate::ids::{FnId, Src};
use crate::ir::{ExprKind, MethodCall, Span};
use crate::library::{self, Effect, Receiver};
use crate::program::Ty;
use crate::routing::Route;

/// An evaluated method call.
#[derive(Clone)]
pub(super) struct Invocation<'c> {
    /// The receiver as a value. It is a borrow only if the code made one.
    pub receiver: Arg,
    /// The receiver as something to assign to.
    pub place: Val,
    pub name: &'c str,
    /// The type in its turbofish.
    pub turbofish: Ty,
    pub arguments: &'c [Arg],
    pub route: Option<Route>,
    pub unmoved: &'c [usize],
    pub unpacked: &'c [usize],
    /// For a fold over all of a list of layers: its elements.
    pub layers: Option<Src>,
    pub span: Span,
}

impl<'c> Invocation<'c> {
    pub fn unrouted(receiver: &Arg, name: &'c str, arguments: &'c [Arg], span: Span) -> Self {
        Self {
            receiver: receiver.clone(),
            place: receiver.value.clone(),
            name,
            turbofish: Ty::Unknown,
            arguments,
            route: None,
            unmoved: &[],
            unpacked: &[],
            layers: None,
            span,
        }
    }

    /// The receiver, then the arguments.
    pub fn operands(&self, receiver: &Val) -> Vec<Arg> {
        [&[receiver.at(self.receiver.span)], self.arguments].concat()
    }
}

impl<'p> Flow<'_, 'p> {
    /// Whether the running function is in a `#[shardable]` impl.
    pub(super) fn has_attribute(&self) -> bool {
        self.program.has_attribute(self.stack.frame.function)
    }

    /// Whether calls here are routed. All the subject's impls count as `#[shardable]`, so that a missing attribute
    /// gives one finding of `missing_shardable`, and not one for each call.
    pub(super) fn is_rewritten(&self) -> bool {
        self.task.subject().is_some() && self.stack.frame.site.is_none()
    }

    pub(super) fn method_expr(&mut self, call: &'p MethodCall, span: Span) -> Val {
        use Effect as E;
        let catches = match library::method(Receiver::Maybe, &call.name) {
            Some(E::Unwraps) => false,
            None
            | Some(E::MapsError | E::Maps | E::AndThen | E::Zips | E::Iterates | E::IntoItems) => {
                self.jumps.catching
            }
            Some(_) => true,
        };
        let place = self.catching_if(catches, |flow| flow.place(&call.receiver));
        let value = match call.receiver.kind {
            ExprKind::Local(local) => self.state.slots[self.stack.slot(local)].clone(),
            ExprKind::Field(..) | ExprKind::Index(_) | ExprKind::Deref(_) => {
                self.read_noting_weights(&place, call.receiver.span)
            }
            _ => place.clone(),
        };
        let arguments = self.operands(&call.arguments);
        if (call.may_change || matches!(value, Val::Borrow(_)))
            && self.state.load(&value).is_scalar()
        {
            self.forget_numbers(&place, span);
        }
        let folds = matches!(&*call.name, "fold" | "try_fold");
        let layers = folds.then(|| self.whole_stack(&call.receiver)).flatten();
        let mut value = self.invoke(&Invocation {
            layers,
            place,
            turbofish: (call.turbofish.as_ref()).map_or(Ty::Unknown, |ty| self.ty(ty)),
            // `to_device` is a bridge with or without `#[shardable]`. The attribute only makes the copy ordered.
            route: call.route.filter(|route| match route {
                Route::Bridge => self.has_attribute(),
                _ => self.is_rewritten(),
            }),
            unmoved: &call.unmoved,
            unpacked: &call.unpacked,
            ..Invocation::unrouted(&value.at(call.receiver.span), &call.name, &arguments, span)
        });
        if library::relocates(&call.name) {
            value = value.map(|leaf, _| self.state.behind(leaf));
        }
        self.state.bounded(value)
    }

    /// A call that is not written as such, and so is never routed.
    pub(super) fn call_unrouted(
        &mut self,
        this: &Arg,
        name: &str,
        rest: &[Arg],
        span: Span,
    ) -> Val {
        let call = Invocation::unrouted(this, name, rest, span);
        self.deeper(|flow| flow.invoke(&call)).unwrap_or(Val::Never)
    }

    pub(super) fn invoke(&mut self, call: &Invocation) -> Val {
        let this = self.state.load(&call.receiver.value);
        if !self.jumps.live || this == Val::Never {
            return Val::Never;
        }
        let targets = &self.own_methods(&this, call.name);
        let row = self.row(&this, call).filter(|_| targets.is_empty());
        if let (Some(name), receiver @ Some(_), []) =
            (library::gpu_kernel(call.name), this.source(), &targets[..])
        {
            self.tell(Event::NeedsGpu { name, receiver }, call.span);
        }
        if let Some((ty, source)) = self.state.child(&this)
            && self.program.facts(ty).holds_any()
            && !matches!(row, Some((Receiver::Any | Receiver::Loaded, _)))
        {
            let row = row.map(|(_, effect)| effect);
            return self.call_child(
                Child {
                    ty,
                    source,
                    targets,
                    row,
                },
                call,
            );
        }
        let is_cache = matches!(this, Val::Object(Ty::Layer(library::Layer::Cache), _));
        if (is_cache || !targets.is_empty())
            && let Some(value) = self.apply_to_child(&this, call)
        {
            return value;
        }
        if !targets.is_empty() {
            return self.call_own(targets, &this, call);
        }
        self.note_side_effects(&this, call);
        let extensions = self.extensions(&this, call);
        let is_erased = matches!(
            this,
            Val::Object(Ty::Bounded(_) | Ty::Unknown | Ty::Foreign, _)
        );
        // Which of a trait's method and a type's own is chosen depends on references, which leave no trace here.
        let first = usize::from(extensions.is_empty());
        let last = usize::from(extensions.is_empty() || row.is_some() || is_erased);
        self.choose(first..last + 1, |flow, choice| match choice {
            0 => flow.call_own(&extensions, &this, call),
            _ => (row.and_then(|row| flow.apply(row, &this, call)))
                .unwrap_or_else(|| flow.unlisted(&this, call)),
        })
    }

    /// Tells what a method does beside its result, if its receiver is a tensor or has no known type.
    fn note_side_effects(&mut self, this: &Val, call: &Invocation) {
        let (name, span) = (call.name, call.span);
        match (this, call.arguments) {
            (Val::Opaque(source), _) if library::writes_in_place(name) => {
                self.note_write(*source, span)
            }
            (Val::Opaque(source), _) if library::draws(name) => self.note_draw(&[*source], span),
            (Val::Tensor(source) | Val::Opaque(source), []) if library::identifies(name) => {
                self.tell(Event::Identifies(*source), span)
            }
            // Of the types that are not followed, only a `GradStore` looks things up by a tensor.
            (Val::Opaque(_) | Val::Object(..), [key]) if matches!(name, "get" | "remove") => {
                if let Val::Tensor(source) = self.state.load(&key.value) {
                    self.tell(Event::Identifies(source), span);
                }
            }
            _ => {}
        }
    }

    pub(super) fn call_own(&mut self, functions: &[FnId], this: &Val, call: &Invocation) -> Val {
        let is_mutable = |id: &FnId| self.program.functions[*id].def.changes_self();
        let is_borrowed = matches!(call.place, Val::Borrow(_)) && functions.iter().any(is_mutable);
        let receiver = if is_borrowed { &call.place } else { this };
        self.call_any(functions, &call.operands(receiver), call.span)
    }

    /// A method that no table lists: that of what the receiver dereferences to, or else unknown code.
    fn unlisted(&mut self, this: &Val, call: &Invocation) -> Val {
        let (name, span) = (call.name, call.span);
        if let Some(target) = self.dereferenced(&call.place, span) {
            return match (this, library::method(Receiver::Any, name)) {
                (
                    Val::Object(Ty::Bounded(_), _),
                    Some(Effect::Same | Effect::SamePlace | Effect::Converts),
                ) => target,
                _ => self.call_unrouted(&target.at(call.receiver.span), name, call.arguments, span),
            };
        }
        if !matches!(this, Val::Record(..) | Val::Object(..) | Val::Blank)
            && !self.state.is_given_any(&call.operands(this))
            && !self.program.facts(&call.turbofish).tensors
        {
            return Val::Plain;
        }
        let mut is_tensor = |given: &Arg| {
            (self.state.load(&given.value)).any(&|part| matches!(part, Val::Tensor(_)))
        };
        let receiver = match *this {
            // The receiver was thought to hold no tensor, but may be a container that keeps a tensor argument.
            _ if this.is_scalar() && call.arguments.iter().any(&mut is_tensor) => {
                let contents = (self.state).disturbed(&Val::Blank, true, self.stack.locate(span));
                self.overwrite(&call.place, contents.clone(), span);
                contents
            }
            Val::Opaque(source) if !self.state[source].is_fixed => {
                self.state.forget_parts(|_, owner, _| owner == source);
                this.clone()
            }
            // A tensor is a handle that methods do not replace. Anything else may be changed.
            Val::Tensor(_) | Val::Device(_) | Val::Opaque(_) => this.clone(),
            _ => call.place.clone(),
        };
        let value = self.unknown_call(&format!("`.{name}()`"), &call.operands(&receiver), span);
        // If it is no tensor after all, each part that is taken of it is unknown again.
        match library::method(Receiver::Module, name) {
            Some(Effect::Runs(output)) => self.conform(&value, &output_type(output), span),
            _ => value,
        }
    }
}
