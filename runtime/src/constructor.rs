//! The function that builds a model, whatever its error type.

use std::any::Any;

use candle_nn::VarBuilder;

pub(crate) type BoxedError = Box<dyn std::error::Error + Send + Sync>;

/// A constructor whose error is [boxed](boxing).
pub(crate) type Construct<'a, M> = dyn Fn(VarBuilder<'static>) -> Result<M, BoxedError> + 'a;

/// A function or a closure that builds a model from a `VarBuilder`. Every such function implements this, if its error
/// converts into `Box<dyn Error + Send + Sync>`, as those of candle and of `anyhow` do.
///
/// [`Loader::plan`](crate::Loader::plan), [`describe`](crate::Loader::describe), [`measure`](crate::Loader::measure)
/// and the [test kit](crate::testing::Kit::new) take any of them, as [`try_load`](crate::Loader::try_load) does.
///
/// ```no_run
/// use anyhow::Context;
/// use candle_nn::{VarBuilder, linear};
///
/// let loader = shardable::Loader::open("my-model")?;
/// loader.plan(|vb| linear(8, 8, vb))?;
/// loader.plan(|vb| linear(8, 8, vb).context("no head"))?;
///
/// // A closure that ends in `Ok(..)` names its error type.
/// loader.plan(|vb| anyhow::Ok((linear(8, 8, vb.pp("a"))?, linear(8, 8, vb.pp("b"))?)))?;
///
/// // It need not if `load` gets it too, since `load` takes only candle's error.
/// let construct = |vb: VarBuilder| Ok((linear(8, 8, vb.pp("a"))?, linear(8, 8, vb.pp("b"))?));
/// loader.plan(construct)?;
/// loader.load(construct)?;
/// # anyhow::Ok(())
/// ```
pub trait Constructor<M>:
    Fn(VarBuilder<'static>) -> Result<M, <Self as Constructor<M>>::Error>
{
    /// What it fails with.
    type Error: Into<Box<dyn std::error::Error + Send + Sync>> + 'static;
}

impl<M, E, F> Constructor<M> for F
where
    F: Fn(VarBuilder<'static>) -> Result<M, E>,
    E: Into<Box<dyn std::error::Error + Send + Sync>> + 'static,
{
    type Error = E;
}

/// The same constructor, with its error in a box that can be downcast to the error's own type.
pub(crate) fn boxing<M>(
    construct: impl Constructor<M>,
) -> impl Fn(VarBuilder<'static>) -> Result<M, BoxedError> {
    move |vb| construct(vb).map_err(boxed)
}

pub(crate) fn boxed<E: Into<BoxedError> + 'static>(error: E) -> BoxedError {
    let mut error = Some(error);
    // anyhow's own conversion hides the type of the error that it holds.
    let of_anyhow = (&mut error as &mut dyn Any).downcast_mut::<Option<anyhow::Error>>();
    let unwrapped = (of_anyhow.and_then(Option::take))
        .map(anyhow::Error::reallocate_into_boxed_dyn_error_without_backtrace);
    (unwrapped.or(error.map(Into::into))).expect("the error is in one of the two")
}
