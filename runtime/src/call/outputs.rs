//! The results of a routed call that can be kept, and given again in its place.
//!
//! A result may borrow, so no bound can ask for `Any`, and a bound of our own would change what the user's types are
//! inferred to be. So the type is compared with a list of types that borrow nothing.

use std::any::{Any, TypeId};

use candle_core::{Result, Tensor};

use crate::Shardable;
use crate::visit::Visitor;

/// Where a call's result goes. It is empty if the call was not made.
pub(super) trait Output {
    fn keep(&self) -> Box<dyn Any>;

    /// Fills it with a copy of what was kept, if that is of this type.
    fn restore(&mut self, kept: &dyn Any);

    /// Replaces each tensor in it, in a fixed order.
    fn edit(&mut self, change: &mut dyn FnMut(&Tensor) -> Result<Tensor>) -> Result<()>;
}

impl<T: Shardable + Clone + 'static> Output for Option<T> {
    fn keep(&self) -> Box<dyn Any> {
        Box::new(self.clone())
    }

    fn restore(&mut self, kept: &dyn Any) {
        *self = kept.downcast_ref::<Self>().cloned().flatten();
    }

    fn edit(&mut self, change: &mut dyn FnMut(&Tensor) -> Result<Tensor>) -> Result<()> {
        struct Edit<'a>(&'a mut dyn FnMut(&Tensor) -> Result<Tensor>, Result<()>);
        impl Visitor for Edit<'_> {
            fn tensor(&mut self, _: &Tensor) {}

            fn tensor_mut(&mut self, tensor: &mut Tensor) {
                match self.0(tensor) {
                    Ok(new) => *tensor = new,
                    Err(error) => self.1 = Err(error),
                }
            }
        }
        let mut edit = Edit(change, Ok(()));
        self.__visit_mut(&mut edit);
        edit.1
    }
}

/// The slot as an [`Output`], if it is of a type that can be kept.
pub(super) fn as_output<T>(slot: &mut Option<T>) -> Option<&mut dyn Output> {
    let output = cast(typeid::of::<T>(), std::ptr::from_mut(slot).cast())?;
    // SAFETY: `cast` found `T` to be the type that it cast to, lifetimes aside, and none of its types has a lifetime.
    Some(unsafe { &mut *output })
}

fn cast(id: TypeId, slot: *mut ()) -> Option<*mut dyn Output> {
    type T = Tensor;
    macro_rules! try_each {
        ($($kind:ty),*) => {$(
            if id == TypeId::of::<$kind>() {
                return Some(slot.cast::<Option<$kind>>());
            }
        )*};
    }
    try_each! {
        T, Option<T>, Vec<T>, [T; 2], (T, T), (T, Option<T>), (Option<T>, T), (T, Vec<T>), (T, (T, T)),
        (T, Option<(T, T)>), (T, T, T), (T, Option<T>, Option<T>)
    }
    None
}
