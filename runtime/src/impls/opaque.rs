//! Layers that hide their weights.

use candle_core::{Module, ModuleT, Tensor};
use candle_nn::{Func, FuncT, GRU, GroupNorm, LSTM, Sequential};

use super::duplicate_by_clone;
use crate::Shardable;
use crate::internals::{Erased, OnePointer};
use crate::traits::Census;
use crate::visit::{Identity, Visitor};

/// Each row gives a type, how to tell its values apart, and perhaps a value that holds nothing.
macro_rules! opaque {
    ($($ty:ty: $identity:expr $(, $empty:expr)? => { $($more:tt)* })*) => {$(
        impl Shardable for $ty {
            fn __visit(&self, visitor: &mut dyn Visitor) {
                visitor.leaf::<Self>(|visitor| visitor.opaque($identity(self)));
            }

            fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
                visitor.leaf::<Self>(|visitor| {
                    visitor.opaque($identity(self));
                    $(visitor.closure_mut(&mut || *self = $empty);)?
                });
            }

            $($more)*
        }
    )*};
}

macro_rules! layer {
    () => {
        duplicate_by_clone!();

        fn __census(census: &mut Census) {
            census.layer();
        }
    };
}

opaque! {
    GroupNorm: none => { layer!(); }
    LSTM: none => { layer!(); }
    GRU: none => { layer!(); }
    Func<'_>: by_pointer, Func::new(|x| Ok(x.clone())) => { layer!(); }
    FuncT<'_>: by_pointer, FuncT::new(|x, _| Ok(x.clone())) => { layer!(); }
    Sequential: by_address, candle_nn::seq() => {}
}

macro_rules! objects {
    ($($object:path),*) => {
        $(
            impl Erased for dyn $object + '_ {}
            impl Erased for dyn $object + Send + '_ {}
            impl Erased for dyn $object + Send + Sync + '_ {}
        )*

        opaque! {$(
            dyn $object + '_: by_address => {}
            dyn $object + Send + '_: by_address => {}
            dyn $object + Send + Sync + '_: by_address => {}
        )*}
    };
}

objects!(Module, ModuleT);

macro_rules! closures {
    ($([$($marker:tt)*])*) => {$(
        impl<R> Erased for dyn Fn(&Tensor) -> R $($marker)* + '_ {}

        impl<R> Shardable for dyn Fn(&Tensor) -> R $($marker)* + '_ {
            fn __visit(&self, visitor: &mut dyn Visitor) {
                visitor.leaf::<Self>(|visitor| visitor.opaque(by_address(self)));
            }

            fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
                self.__visit(visitor);
            }
        }
    )*};
}

closures!([] [+ Send] [+ Send + Sync]);

/// No identity, for a layer in which nothing visible links a clone to its original.
fn none<T>(_: &T) -> Option<Identity> {
    None
}

/// For what cannot be cloned. A loaded model is boxed, so its parts keep their addresses.
fn by_address<T: ?Sized>(value: &T) -> Option<Identity> {
    let size = size_of_val(value);
    (size > 0).then(|| [std::ptr::from_ref(value).addr(), size])
}

fn by_pointer(closure: &impl OnePointer) -> Option<Identity> {
    closure.words()
}
