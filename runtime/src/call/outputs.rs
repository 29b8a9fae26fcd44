//! The results of a routed call that can be kept, and given again in its place.
//!
//! A result may borrow, so no bound can ask for `Any`, and a bound of our own would change what the user's types are
//! inferred to be. So the type is compared with a list of types that borrow nothing.

use std::any::Any;

use candle_core::{Result, Tensor};

use crate::Shardable;
use crate::internals::as_tensors;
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
    type One = Tensor;
    macro_rules! try_each {
        ($($kind:ty),*) => {
            $(let slot = match as_tensors::<_, Option<$kind>>(slot) {
                Ok(output) => return Some(output),
                Err(slot) => slot,
            };)*
            let _ = slot;
        };
    }
    try_each! {
        One, Option<One>, Vec<One>, [One; 2], (One, One), (One, Option<One>), (Option<One>, One), (One, Vec<One>),
        (One, (One, One)), (One, Option<(One, One)>), (One, One, One), (One, Option<One>, Option<One>)
    }
    None
}
