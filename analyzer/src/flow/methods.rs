//! Sends a method call to the code that knows its receiver.

use super::{Arg, Flow, Val, Viewpoint};
use crate::domain::Kind;
use crate::ids::FnId;
use crate::ir::{self, ExprKind, MethodCall, Span};
use crate::library::{self, Effect, Layer, Receiver};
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
            span,
        }
    }

    /// The receiver, then the arguments.
    pub fn operands(&self, receiver: &Val) -> Vec<Arg> {
        [
            &[Arg {
                value: receiver.clone(),
                span: self.receiver.span,
            }],
            self.arguments,
        ]
        .concat()
    }
}

impl<'p> Flow<'_, 'p> {
    /// Whether the running function is in a `#[shardable]` impl.
    pub(super) fn has_attribute(&self) -> bool {
        self.program.has_attribute(self.frame.function)
    }

    pub(super) fn method_expr(&mut self, call: &'p MethodCall, span: Span) -> Val {
        let catches = match library::method(Receiver::Maybe, &call.name) {
            Some(Effect::Unwraps) => false,
            None
            | Some(
                Effect::MapsError
                | Effect::Maps
                | Effect::AndThen
                | Effect::Zips
                | Effect::Iterates
                | Effect::IntoItems,
            ) => self.catching,
            Some(_) => true,
        };
        let place = self.catching_if(catches, |flow| flow.place(&call.receiver));
        let value = match call.receiver.kind {
            ExprKind::Local(local) => self.slots[self.slot(local)].clone(),
            ExprKind::Field(..) | ExprKind::Index(_) | ExprKind::Deref(_) => {
                let held = self.read(&place);
                self.note_weights(&held, call.receiver.span)
            }
            _ => place.clone(),
        };
        let arguments = self.operands(&call.arguments);
        if (call.may_change || matches!(value, Val::Borrow(_))) && self.load(&value).is_scalar() {
            self.forget_numbers(&place, span);
        }
        // The subject's impls count as `#[shardable]`: one that lacks it is one mistake, reported apart.
        let is_rewritten =
            matches!(self.task.viewpoint, Viewpoint::Methods(_)) && self.frame.site.is_none();
        // `to_device` is a bridge with or without `#[shardable]`. The attribute only makes the copy ordered.
        let is_ordered = self.has_attribute();
        let invocation = Invocation {
            receiver: Arg {
                value,
                span: call.receiver.span,
            },
            place,
            name: &call.name,
            turbofish: call
                .turbofish
                .as_ref()
                .map_or(Ty::Unknown, |ty| self.ty(ty)),
            arguments: &arguments,
            route: call.route.filter(|route| {
                if *route == Route::Bridge {
                    is_ordered
                } else {
                    is_rewritten
                }
            }),
            unmoved: &call.unmoved,
            unpacked: &call.unpacked,
            span,
        };
        let mut value = self.invoke(&invocation);
        if value.any(&|part| matches!(part, Val::Object(Ty::Layer(Layer::Opaque), _)))
            && library::relocates(&call.name)
        {
            value = value.map(false, &mut |leaf, _| self.behind(leaf.clone()));
        }
        self.bounded(value)
    }

    pub(super) fn invoke(&mut self, call: &Invocation) -> Val {
        let this = self.load(&call.receiver.value);
        if !self.live || this == Val::Never {
            return Val::Never;
        }
        let own = self.own_methods(&this, call.name);
        let row = self.row(&this, call).filter(|_| own.is_empty());
        if let Val::Object(ty, child) = &this
            && self.kind(*child) == Kind::Child
            && self.program.facts(ty).holds_any()
            && !matches!(row, Some((Receiver::Any | Receiver::Loaded, _)))
        {
            return self.call_child(ty, *child, &own, row.map(|(_, effect)| effect), call);
        }
        if (!own.is_empty() || matches!(this, Val::Object(Ty::Layer(Layer::Cache), _)))
            && let Some(value) = self.apply_to_child(&this, call)
        {
            return value;
        }
        if !own.is_empty() {
            return self.call_own(&own, &this, call);
        }
        // What has no known type may be a tensor.
        if let Val::Opaque(source) = this
            && crate::library::writes_in_place(call.name)
        {
            self.note_write(source, call.span);
        }
        if let Val::Opaque(source) = this
            && library::draws(call.name)
        {
            self.tell(super::Event::Draws(&[source]), call.span);
        }
        let asked = match (&this, call.arguments) {
            (Val::Tensor(_) | Val::Opaque(_), []) if library::identifies(call.name) => {
                this.source()
            }
            // Of the types that are not followed, only a `GradStore` looks things up by a tensor.
            (Val::Opaque(_) | Val::Object(..), [key]) if matches!(call.name, "get" | "remove") => {
                Some(self.load(&key.value))
                    .filter(|key| matches!(key, Val::Tensor(_)))
                    .and_then(|key| key.source())
            }
            _ => None,
        };
        if let Some(source) = asked {
            self.tell(super::Event::Identifies(source), call.span);
        }
        // Which of a trait's method and a type's own is chosen depends on references, which leave no trace here.
        let extensions = self.extensions(&this, call);
        let known = |flow: &mut Self| {
            let value =
                row.and_then(|(receiver, effect)| flow.apply(receiver, effect, &this, call));
            value.unwrap_or_else(|| flow.unlisted(&this, call))
        };
        match (row, extensions.is_empty()) {
            (_, true) => known(self),
            (None, false)
                if !matches!(
                    this,
                    Val::Object(Ty::Bounded(_) | Ty::Unknown | Ty::Foreign, _)
                ) =>
            {
                self.call_own(&extensions, &this, call)
            }
            _ => self.choose([true, false].into_iter(), |flow, is_own| {
                if is_own {
                    flow.call_own(&extensions, &this, call)
                } else {
                    known(flow)
                }
            }),
        }
    }

    pub(super) fn call_own(&mut self, functions: &[FnId], this: &Val, call: &Invocation) -> Val {
        let is_mutable = |function: &FnId| {
            self.program.functions[*function].def.receiver == ir::Receiver::Mutable
        };
        let is_borrowed = matches!(call.place, Val::Borrow(_)) && functions.iter().any(is_mutable);
        let receiver = if is_borrowed { &call.place } else { this };
        self.call_any(functions, &call.operands(receiver), call.span)
    }

    /// A method that no table lists: that of what the receiver dereferences to, or else unknown code.
    fn unlisted(&mut self, this: &Val, call: &Invocation) -> Val {
        if let Some(target) = self.dereferenced(&call.place, call.span) {
            let is_conversion = matches!(this, Val::Object(Ty::Bounded(_), _))
                && call.arguments.is_empty()
                && matches!(
                    library::method(Receiver::Any, call.name),
                    Some(Effect::Same | Effect::SamePlace | Effect::Converts)
                );
            let receiver = Arg::new(target, call.receiver.span);
            let call = Invocation::unrouted(&receiver, call.name, call.arguments, call.span);
            return match is_conversion {
                true => receiver.value.clone(),
                false => self.deeper(|flow| flow.invoke(&call)).unwrap_or(Val::Never),
            };
        }
        if !matches!(this, Val::Record(..) | Val::Object(..) | Val::Blank)
            && !self.is_given_any(&call.operands(this))
            && !self.program.facts(&call.turbofish).tensors
        {
            return Val::Plain;
        }
        // The receiver was thought to hold no tensor, but may be a container that keeps a tensor argument.
        let is_tensor = |part: &Val| matches!(part, Val::Tensor(_));
        if this.is_scalar()
            && (call.arguments.iter()).any(|argument| self.load(&argument.value).any(&is_tensor))
        {
            let contents = self.disturbed(&Val::Blank, true, call.span);
            self.overwrite(&call.place, contents.clone(), call.span);
            return self.unknown_call(
                &format!("`.{}()`", call.name),
                &call.operands(&contents),
                call.span,
            );
        }
        if let Val::Opaque(source) = *this
            && self.sources.depends_on_plan(source)
        {
            self.forget_parts(|owner| owner == source);
        }
        // A tensor is a handle that methods do not replace. Anything else may be changed.
        let receiver = if matches!(this, Val::Tensor(_) | Val::Device(_) | Val::Opaque(_)) {
            this
        } else {
            &call.place
        };
        let value = self.unknown_call(
            &format!("`.{}()`", call.name),
            &call.operands(receiver),
            call.span,
        );
        // If it is no tensor after all, each part that is taken of it is unknown again.
        match library::method(Receiver::Module, call.name) {
            Some(Effect::Runs(output)) => {
                self.conform(&value, &super::tensors::output_type(output), call.span)
            }
            _ => value,
        }
    }
}
