//! Sends a method call to the code that knows its receiver.

use super::sweeps::Sweep;
use super::{Arg, Flow, Val, Viewpoint};
use crate::domain::{Collection, Kind};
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
    pub(super) fn method_expr(&mut self, call: &'p MethodCall, span: Span) -> Val {
        let catches = matches!(call.receiver.kind, ExprKind::Call(..) | ExprKind::Method(_))
            && library::method(Receiver::Maybe, &call.name).is_some_and(|effect| {
                !matches!(
                    effect,
                    Effect::Unwraps
                        | Effect::MapsError
                        | Effect::Maps
                        | Effect::AndThen
                        | Effect::Zips
                        | Effect::Iterates
                        | Effect::IntoItems
                )
            });
        self.catching += usize::from(catches);
        let place = self.place(&call.receiver);
        self.catching -= usize::from(catches);
        let value = match call.receiver.kind {
            ExprKind::Local(local) => self.slots[self.slot(local)].clone(),
            ExprKind::Field(..) | ExprKind::Index(_) | ExprKind::Deref(_) => {
                let held = self.read(&place);
                self.note_weights(&held, call.receiver.span)
            }
            _ => place.clone(),
        };
        let arguments = self.operands(&call.arguments);
        // The subject's impls count as `#[shardable]`: one that lacks it is one mistake, reported apart.
        let is_rewritten =
            matches!(self.task.viewpoint, Viewpoint::Methods(_)) && self.frame.site.is_none();
        // A bridge is a bridge with or without it. Only its order depends on the attribute.
        let owner = self.program.functions[self.frame.function].owner;
        let is_ordered = owner.is_some_and(|owner| self.program.impls[owner].def.shardable);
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
        let sweep = match &call.arguments[..] {
            [
                ir::Expr {
                    kind: ExprKind::Closure(each),
                    ..
                },
            ] if library::method(Receiver::Iterator, &call.name) == Some(Effect::ForEach) => {
                (each.parameters.first())
                    .and_then(|item| Sweep::of(&call.receiver, item, &each.body))
            }
            _ => None,
        };
        let value = self.sweep(sweep, |flow| flow.invoke(&invocation));
        self.bounded(value)
    }

    pub(super) fn invoke(&mut self, call: &Invocation) -> Val {
        let this = self.load(&call.receiver.value);
        if !self.live || this == Val::Never {
            return Val::Never;
        }
        let own = match &this {
            Val::Record(id, _) => self.program.methods(*id, call.name),
            Val::Object(ty, _) => self.targets(ty, call.name),
            _ => Vec::new(),
        };
        let row = self.row(&this, call).filter(|_| own.is_empty());
        if let Val::Object(ty, child) = &this
            && self.kind(*child) == Kind::Child
            && self.program.facts(ty).holds_any()
            && !matches!(row, Some((Receiver::Any | Receiver::Loaded, _)))
        {
            return self.call_child(ty, *child, &own, row.map(|(_, effect)| effect), call);
        }
        if !own.is_empty() {
            return self.call_own(&own, &this, call);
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

    /// The table's row for a call, by what its receiver is known to be.
    fn row(&mut self, this: &Val, call: &Invocation) -> Option<(Receiver, Effect)> {
        use Receiver as R;
        let is_caller = matches!(self.task.viewpoint, Viewpoint::Caller);
        let receivers: &[R] = match this {
            Val::Tensor(_) => &[R::Tensor, R::Any],
            Val::Device(_) => &[R::Device, R::Any],
            // `Option<&M>` is a module too.
            Val::Maybe(_) => &[R::Maybe, R::Any, R::Module],
            Val::Many(Collection::Cell, _) => &[R::Cell, R::Any],
            Val::Many(Collection::Map, _) => &[R::Map, R::Any],
            Val::Many(Collection::List, _) => &[R::List, R::Any],
            // A `map` of a plain value is followed as an iterator's, though it may be an option's.
            Val::Many(Collection::Iter { .. }, _) => &[R::Iterator, R::Maybe, R::Any],
            Val::Object(Ty::Builder, _) => &[R::Builder, R::Any],
            Val::Object(Ty::Layer(Layer::Closures), _) => &[R::Module, R::Any],
            Val::Object(Ty::Layer(_), _) => &[R::Layer, R::Any],
            Val::Object(Ty::Bounded(bounds), _) if bounds.gives.is_some() => &[],
            Val::Object(Ty::Bounded(bounds), _) if bounds.is_module => &[R::Module, R::Any],
            Val::Record(id, _) | Val::Object(Ty::Named(id, _), _)
                if !self.program.methods(*id, "next").is_empty() =>
            {
                &[R::Iterator, R::Any]
            }
            Val::Record(..) | Val::Object(Ty::Named(..), _) if is_caller => &[R::Loaded, R::Any],
            Val::Opaque(source) if self.sources[*source].familiar => {
                &[R::Tensor, R::Maybe, R::Layer, R::List, R::Any]
            }
            Val::Opaque(_) if is_caller => &[R::Loader, R::Untyped, R::Any],
            Val::Opaque(_) | Val::Lost => &[R::Untyped, R::Any],
            Val::Blank => &[R::Any],
            _ if this.is_scalar() => &[R::Plain, R::Any, R::Iterator, R::Maybe],
            _ => &[R::Any],
        };
        let is_unresolved = match this {
            Val::Opaque(source) => !self.sources[*source].familiar,
            Val::Object(ty, _) => ty.is_unknown() || ty.is_erased(),
            other => *other == Val::Lost,
        };
        let row = receivers
            .iter()
            .find_map(|receiver| Some((*receiver, library::method(*receiver, call.name)?)));
        row.filter(|(receiver, effect)| match receiver {
            // Any type may have a method of its own by that name, so it is trusted only to give the receiver back.
            R::Any if is_unresolved => {
                call.arguments.is_empty()
                    && (*effect != Effect::Prints || matches!(this, Val::Object(Ty::Bounded(_), _)))
            }
            _ => true,
        })
    }

    /// What a row says of a call. It gives nothing if the call does not look as the row expects.
    fn apply(
        &mut self,
        receiver: Receiver,
        effect: Effect,
        this: &Val,
        call: &Invocation,
    ) -> Option<Val> {
        use {Effect as E, Receiver as R};
        let (span, source) = (call.span, this.source());
        if this.is_scalar()
            && !self.is_given_any(call.arguments)
            && !matches!(
                effect,
                E::Iterates
                    | E::Enumerates
                    | E::Zips
                    | E::Converts
                    | E::TriesToConvert
                    | E::Same
                    | E::SamePlace
            )
        {
            return Some(Val::Plain);
        }
        Some(match (receiver, effect, call.arguments) {
            (_, E::Describes, _) if !self.is_given_any(call.arguments) || receiver == R::Loaded => {
                Val::Plain
            }
            // A static cell cannot be cloned, so this goes on to its contents.
            (_, E::Same, [])
                if matches!(this, Val::Many(Collection::Cell, _))
                    && self
                        .sources_of(this)
                        .iter()
                        .any(|source| self.sources[*source].unplaced.is_some()) =>
            {
                self.opened(this)
            }
            (_, E::Same, _) if !self.is_given_any(call.arguments) => {
                this.map(false, &mut |leaf, listed| match leaf {
                    Val::Borrow(_) if !listed => self.load(leaf),
                    _ => leaf.clone(),
                })
            }
            (_, E::SamePlace, []) => call.place.clone(),
            (_, E::Overwrites, [other]) => {
                let other = self.load(&other.value);
                self.write(&call.place, other, span);
                Val::Plain
            }
            (_, E::Converts | E::TriesToConvert, []) => self.convert(
                &Arg::new(this.clone(), call.receiver.span),
                effect == E::TriesToConvert,
                span,
            ),
            (_, E::Compares, [other]) => self.compare(&call.receiver, other, span),
            (_, E::Prints, _) => self.print(&call.operands(this), span),
            (R::Plain, E::Then, [function]) => {
                Val::maybe(self.perhaps(Val::Never, |flow| flow.call_with(function, [])))
            }
            (R::Plain, E::ThenSome, [value]) => Val::maybe(value.value.clone()),
            (R::Untyped, E::Bridges, [target])
                if matches!(self.load(&target.value), Val::Device(_) | Val::Lost) =>
            {
                self.bridge(this, call)?
            }
            (R::Untyped, E::Applies(_), [module, ..]) if matches!(self.load(&module.value), Val::Object(ty, _) if !ty.is_unknown()) => {
                self.tensor_method(effect, source?, call)?
            }
            (R::Untyped, E::GivesDevice, _) | (R::Tensor, ..) => {
                self.tensor_method(effect, source?, call)?
            }
            (R::Device, ..) => self.device_method(effect, call)?,
            (R::Builder, ..) => self.builder_method(effect, source?, call)?,
            (R::Module, _, [input, ..]) if source.is_none() => {
                let module = Arg::new(self.inside_of(this), call.receiver.span);
                let unchanged = Val::maybe(self.load(&input.value));
                let call = Invocation {
                    place: module.value.clone(),
                    receiver: module,
                    ..call.clone()
                };
                self.perhaps(unchanged, |flow| flow.invoke(&call))
            }
            (R::Layer | R::Module, ..) => match this {
                Val::Object(ty, source) => self.layer_method(effect, (ty, *source), call)?,
                _ => self.layer_method(effect, (&Ty::Layer(Layer::Cache), source?), call)?,
            },
            (R::Loaded, E::DeviceOfChild, [child]) => {
                Val::Device(self.load(&child.value).source()?)
            }
            (R::Loaded, E::Shows(output), []) => {
                let source = self.source(Kind::Unknown, format!("`.{}()`", call.name).into(), span);
                self.instance(&super::tensors::output_type(output), source)
            }
            (R::Loader, _, [constructor]) if constructor.value.has_callable() => {
                self.call_back(&constructor.value, span)
            }
            (R::Cell, ..) => self.cell_method(effect, this, call)?,
            (R::Maybe, ..) => self.option_method(effect, call)?,
            (R::Iterator, ..) => self.iterator_method(effect, call)?,
            (R::List | R::Map, ..) => match this {
                Val::Many(kind, element) => self.collection_method(effect, *kind, element, call)?,
                _ => self.collection_method(effect, Collection::List, this, call)?,
            },
            _ => return None,
        })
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
            let value = match self.descend() {
                true if is_conversion => receiver.value,
                true => self.invoke(&Invocation::unrouted(
                    &receiver,
                    call.name,
                    call.arguments,
                    call.span,
                )),
                false => Val::Never,
            };
            self.depth -= 1;
            return value;
        }
        if !matches!(this, Val::Record(..) | Val::Object(..) | Val::Blank)
            && !self.is_given_any(&call.operands(this))
        {
            return Val::Plain;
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
