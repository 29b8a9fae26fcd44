//! Chooses, by type, what each step of a routed call does.
//!
//! The attribute cannot see types. It calls a method on `&&Probe<T>`, and method lookup takes the
//! implementation with the most references whose bounds hold. Where none holds, the value passes untouched.

use std::borrow::Cow;
use std::cell::{Ref, RefMut};
use std::marker::PhantomData;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::{Arc, MutexGuard, RwLockReadGuard, RwLockWriteGuard};

use candle_core::{Device, Error, Tensor, Var};

use crate::Shardable;
use crate::call::{
    Argument, Bridge, Call, Callee, Entry, Frame, Loans, Mover, State, Target, defer, settle_stored,
};
use crate::pairs::Route;
use crate::replaced::look_over;

/// Stands for a type.
pub struct Probe<T: ?Sized>(PhantomData<T>);

/// The probe of a value's type.
pub fn probe<T: ?Sized>(_: &T) -> Probe<T> {
    Probe(PhantomData)
}

impl<T> Probe<T> {
    /// The probe of whichever type its uses give it.
    pub const INFERRED: Self = Self(PhantomData);

    /// Passes a value on as this type, which coerces or reborrows it as a parameter would.
    pub fn pass(self, value: T) -> T {
        value
    }

    /// A value of this type, for code that never runs.
    pub fn value(self) -> T {
        never()
    }
}

/// Starts code that is there only to be given types.
pub fn never() -> ! {
    unreachable!("`#[shardable]` puts this under `if false`")
}

/// The traits to import. They are anonymous, so that they shadow none of the user's names.
pub mod traits {
    pub use super::{
        AnyArgument as _, AnyBridge as _, AnyOutcome as _, AnyReceiver as _, AnyReturn as _,
        AnyValue as _, DerefArgument as _, LentArgument as _, LentObject as _, OnceBorrowed as _,
        Pass as _, ResultOutcome as _, ResultReturn as _, SentArgument as _,
        ShardableReceiver as _, ShardableReturn as _, ShardableValue as _, TensorBridge as _,
        ThriceBorrowed as _, TwiceBorrowed as _, VisitedArgument as _,
    };
}

/// Passes a value on. Being a method, it reborrows a `&mut` instead of moving it.
pub trait Pass: Sized {
    /// The value.
    fn __shardable_pass(self) -> Self {
        self
    }
}

impl<T> Pass for T {}

/// For a value that can be walked.
pub trait ShardableValue<T: ?Sized> {
    /// Starts one of its methods.
    fn __shardable_frame(&self, receiver: &T, is_mutable: bool, entry: Entry) -> Frame;

    /// Notes it as an argument of a method that is about to start.
    fn __shardable_input(&self, input: &T, is_state: bool, entry: &Entry);

    /// Holds it as a `&mut` argument of a method, until that ends.
    fn __shardable_state<'s>(&self, state: &'s mut T, frame: &Frame) -> State<'s, T>;

    /// Shows it to a call that it is one of several arguments of.
    fn __shardable_preview(&self, argument: &T, call: &Call<'_>);

    /// Moves it to the child that it has been stored in.
    fn __shardable_stored(&self, field: &mut T);
}

impl<T: Shardable + ?Sized> ShardableValue<T> for Probe<T> {
    fn __shardable_frame(&self, receiver: &T, is_mutable: bool, entry: Entry) -> Frame {
        look_over(receiver);
        Frame::of(receiver, is_mutable, entry)
    }

    fn __shardable_input(&self, input: &T, is_state: bool, entry: &Entry) {
        entry.note(input, is_state);
    }

    fn __shardable_state<'s>(&self, state: &'s mut T, frame: &Frame) -> State<'s, T> {
        frame.lend(state)
    }

    fn __shardable_preview(&self, argument: &T, call: &Call<'_>) {
        call.preview(argument);
    }

    fn __shardable_stored(&self, field: &mut T) {
        settle_stored(field);
        look_over(field);
    }
}

/// For any other value.
pub trait AnyValue<T: ?Sized> {
    /// Starts one of its methods.
    fn __shardable_frame(&self, _: &T, _: bool, entry: Entry) -> Frame {
        Frame::of_opaque(entry)
    }

    /// Does nothing.
    fn __shardable_input(&self, _: &T, _: bool, _: &Entry) {}

    /// Holds it.
    fn __shardable_state<'s>(&self, state: &'s mut T, _: &Frame) -> State<'s, T> {
        State::untouched(state)
    }

    /// Does nothing.
    fn __shardable_preview(&self, _: &T, _: &Call<'_>) {}

    /// Does nothing.
    fn __shardable_stored(&self, _: &mut T) {}
}

impl<T: ?Sized> AnyValue<T> for &Probe<T> {}

/// For a receiver that can be walked.
pub trait ShardableReceiver<T: ?Sized> {
    /// Where it runs.
    fn __shardable_callee(&self, receiver: &T) -> Callee;
}

impl<T: Shardable + ?Sized> ShardableReceiver<T> for &&&&Probe<T> {
    fn __shardable_callee(&self, receiver: &T) -> Callee {
        Callee::of(receiver)
    }
}

/// A `&` or a `&mut`.
pub trait Reference: Deref {}

impl<T: ?Sized> Reference for &T {}
impl<T: ?Sized> Reference for &mut T {}

/// Any other receiver is known by its address, so there is a trait for each number of references before it.
macro_rules! opaque_receivers {
    ($($choice:ident for $probe:ty: [$($bound:tt)*] $target:ty;)*) => {$(
        /// For a receiver that is not `Shardable`.
        pub trait $choice<T: ?Sized $($bound)*> {
            /// The value behind the references.
            fn __shardable_target<'a>(&self, receiver: &'a T) -> &'a $target {
                receiver
            }

            /// Nowhere in particular, unless it is in an opaque field.
            fn __shardable_callee(&self, receiver: &T) -> Callee {
                Callee::of_opaque(self.__shardable_target(receiver))
            }
        }

        impl<T: ?Sized $($bound)*> $choice<T> for $probe {}
    )*};
}

opaque_receivers! {
    ThriceBorrowed for &&&Probe<T>: [+ Reference<Target: Reference<Target: Reference>>]
        <<T::Target as Deref>::Target as Deref>::Target;
    TwiceBorrowed for &&Probe<T>: [+ Reference<Target: Reference>] <T::Target as Deref>::Target;
    OnceBorrowed for &Probe<T>: [+ Reference] T::Target;
    AnyReceiver for Probe<T>: [] T;
}

/// Declares a trait whose method gives a tag, the tag, and the probes that it is implemented for.
macro_rules! choices {
    ($method:ident: $($choice:ident => $tag:ident for [$($generics:tt)*] $probe:ty;)*) => {$(
        #[doc = concat!("Chooses `", stringify!($tag), "`.")]
        pub trait $choice {
            /// The tag.
            fn $method(&self) -> $tag {
                $tag
            }
        }

        impl<$($generics)*> $choice for $probe {}

        #[doc = concat!("Chosen by `", stringify!($choice), "`.")]
        pub struct $tag;
    )*};
}

choices! { __shardable_argument:
    DerefArgument => SendTarget for [T: StandsIn] &&&&&Probe<&T>;
    SentArgument => SendValue for ['call, T: Argument<'call>] &&&&Probe<T>;
    LentArgument => LendCopy for [T: Shardable] &&&Probe<&T>;
    LentObject => LendObject for [T: Shardable + ?Sized] &&Probe<&T>;
    VisitedArgument => VisitValue for [T: Shardable] &Probe<T>;
    AnyArgument => KeepValue for [T] Probe<T>;
}

/// A wrapper, such as a lock guard, that cannot be copied to another device. Its target is sent instead.
pub trait StandsIn: Deref {}

impl<T> StandsIn for Ref<'_, T> {}
impl<T> StandsIn for RefMut<'_, T> {}
impl<T> StandsIn for MutexGuard<'_, T> {}
impl<T> StandsIn for RwLockReadGuard<'_, T> {}
impl<T> StandsIn for RwLockWriteGuard<'_, T> {}

impl SendTarget {
    /// Sends what the argument derefs to.
    pub fn send<'call, T: Deref>(
        self,
        argument: &'call T,
        copies: &'call <&'call T::Target as Argument<'call>>::Copies,
        call: &'call Call<'call>,
    ) -> &'call T::Target
    where
        &'call T::Target: Argument<'call>,
    {
        SendValue.send(&**argument, copies, call)
    }
}

impl SendValue {
    /// Sends the argument.
    pub fn send<'call, T: Argument<'call>>(
        self,
        argument: T,
        copies: &'call T::Copies,
        call: &'call Call<'call>,
    ) -> T {
        Mover::send(call, argument, |argument, mover| {
            argument.send(copies, mover)
        })
    }
}

impl LendCopy {
    /// Sends a borrowed value of a type parameter.
    pub fn send<'call, T: Shardable>(
        self,
        argument: &'call T,
        loans: &'call Loans<'call, T>,
        call: &'call Call<'call>,
    ) -> &'call T {
        loans.send(argument, call, T::__write_back)
    }
}

impl LendObject {
    /// Sends a trait object, or a slice of a type parameter.
    pub fn send<'call, T: Shardable + ?Sized>(
        self,
        argument: &'call T,
        loans: &'call Loans<'call, T>,
        call: &'call Call<'call>,
    ) -> &'call T {
        loans.send(argument, call, Route::write_back_behind)
    }
}

impl VisitValue {
    /// Sends an owned value of a type parameter.
    pub fn send<'call, T: Shardable>(self, argument: T, (): &(), call: &'call Call<'call>) -> T {
        Mover::send(call, argument, |argument, mover| {
            argument.__visit_mut(mover)
        })
    }
}

impl KeepValue {
    /// Gives the argument back.
    pub fn send<T>(self, argument: T, (): &(), _: &Call<'_>) -> T {
        argument
    }
}

choices! { __shardable_outcome:
    ResultOutcome => FinishResult for [T, E: From<Error>] &Probe<Option<Result<T, E>>>;
    AnyOutcome => FinishValue for [T] Probe<Option<T>>;
}

impl FinishResult {
    /// The callee's result, or the reason why it was not called.
    pub fn finish<T, E: From<Error>>(
        self,
        outcome: Option<Result<T, E>>,
        call: &Call<'_>,
    ) -> Result<T, E> {
        call.finish_result(outcome)
    }
}

impl FinishValue {
    /// The callee's result.
    pub fn finish<T>(self, outcome: Option<T>, call: &Call<'_>) -> T {
        call.finish_value(outcome)
    }
}

choices! { __shardable_return:
    ResultReturn => ReturnResult for [T: Shardable, E: From<Error>] &&Probe<Result<T, E>>;
    ShardableReturn => ReturnValue for [T: Shardable] &Probe<T>;
    AnyReturn => ReturnAsItIs for [T] Probe<T>;
}

impl ReturnResult {
    /// The method's result, as its caller gets it.
    pub fn hand_back<T: Shardable, E: From<Error>>(
        self,
        result: Result<T, E>,
        frame: &Frame,
    ) -> Result<T, E> {
        let mut value = result?;
        frame.hand_back(&mut value)?;
        Ok(value)
    }
}

impl ReturnValue {
    /// The method's result, as its caller gets it.
    pub fn hand_back<T: Shardable>(self, mut value: T, frame: &Frame) -> T {
        frame.hand_back(&mut value).unwrap_or_else(defer);
        value
    }
}

impl ReturnAsItIs {
    /// The method's result.
    pub fn hand_back<T>(self, value: T, _: &Frame) -> T {
        value
    }
}

choices! { __shardable_bridge:
    TensorBridge => BridgeTensor for [T: HoldsTensor] Probe<T>;
    AnyBridge => KeepSource for [T: ?Sized] &Probe<T>;
}

/// A tensor, or a pointer to one.
pub trait HoldsTensor {
    /// The tensor.
    fn tensor(&self) -> &Tensor;
}

impl HoldsTensor for Tensor {
    fn tensor(&self) -> &Tensor {
        self
    }
}

macro_rules! points_at_tensor {
    ($([$($generics:tt)*] $pointer:ty),*) => {$(
        impl<$($generics)*> HoldsTensor for $pointer {
            fn tensor(&self) -> &Tensor {
                (**self).tensor()
            }
        }
    )*};
}

points_at_tensor! {
    [] Var, [T: HoldsTensor] &T, [T: HoldsTensor] &mut T, [T: HoldsTensor + Clone] Cow<'_, T>,
    [T: HoldsTensor] Box<T>, [T: HoldsTensor] Arc<T>, [T: HoldsTensor] Rc<T>,
    [T: HoldsTensor] Ref<'_, T>, [T: HoldsTensor] RefMut<'_, T>, [T: HoldsTensor] MutexGuard<'_, T>,
    [T: HoldsTensor] RwLockReadGuard<'_, T>, [T: HoldsTensor] RwLockWriteGuard<'_, T>
}

impl BridgeTensor {
    /// Something whose `to_device` is the runtime's transfer.
    pub fn source<T: HoldsTensor>(self, source: &T, target: Target) -> Bridge<'_> {
        let tensor = source.tensor();
        Bridge { tensor, target }
    }

    /// The tensor's device.
    pub fn device<T: HoldsTensor>(self, source: &T) -> Option<&Device> {
        Some(source.tensor().device())
    }
}

impl KeepSource {
    /// The value, whose `to_device` is its own.
    pub fn source<T: ?Sized>(self, source: &T, _: Target) -> &T {
        source
    }

    /// None, since it is no tensor.
    pub fn device<T: ?Sized>(self, _: &T) -> Option<&Device> {
        None
    }
}

/// Looks over a place that a statement may have changed. If its type cannot be walked, method lookup goes on to
/// `Unwalked`.
pub struct Changed<T: ?Sized>(PhantomData<T>);

/// What a [`Changed`] derefs to.
pub struct Unwalked;

impl<T: ?Sized> Changed<T> {
    /// The one for a place's type.
    pub fn of(_: &T) -> Self {
        Self(PhantomData)
    }
}

impl<T: Shardable + ?Sized> Changed<T> {
    /// Looks over the place.
    #[inline]
    pub fn __shardable_look(&self, place: &T) {
        look_over(place);
    }
}

impl<T: Shardable + ?Sized> Changed<&mut T> {
    /// Looks over the place that a reference points at.
    #[inline]
    pub fn __shardable_look_behind(&self, reference: &&mut T) {
        look_over::<T>(reference);
    }
}

impl Unwalked {
    /// Does nothing.
    pub fn __shardable_look<T: ?Sized>(&self, _: &T) {}

    /// Does nothing.
    pub fn __shardable_look_behind<T: ?Sized>(&self, _: &T) {}
}

impl<T: ?Sized> Deref for Changed<T> {
    type Target = Unwalked;

    fn deref(&self) -> &Unwalked {
        &Unwalked
    }
}
