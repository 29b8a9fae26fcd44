//! The trait.

use crate::visit::{Role, Visitor, short_name};

/// A value whose tensors can be found and placed: a model, a part of one, or an argument.
///
/// Implement it with `#[derive(Shardable)]`. It is implemented for candle's tensors, layers and caches, for
/// scalars and strings, and for std's containers, pointers and locks.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not `Shardable`",
    label = "its tensors cannot be found",
    note = "add `#[derive(Shardable)]` to it, or mark the field `#[shard(skip)]` if it holds no tensor and no device"
)]
pub trait Shardable {
    /// The names of the outermost types under this one that are never cut, in alphabetical order.
    ///
    /// Single layers, such as `Linear`, are left out. So are the types behind a trait object.
    fn no_split_modules() -> Vec<&'static str>
    where
        Self: Sized,
    {
        let mut census = Census::default();
        Self::__census(&mut census);
        census.whole.sort_unstable();
        census.whole.dedup();
        census.whole
    }

    #[doc(hidden)]
    fn __visit(&self, visitor: &mut dyn Visitor);

    #[doc(hidden)]
    fn __visit_mut(&mut self, visitor: &mut dyn Visitor);

    /// A shallow copy, for types that need not be `Clone`.
    #[doc(hidden)]
    fn __duplicate(&self) -> Option<Self>
    where
        Self: Sized,
    {
        None
    }

    #[doc(hidden)]
    fn __census(_census: &mut Census)
    where
        Self: Sized,
    {
    }
}

/// Collects the whole types under a type, with no value at hand.
#[derive(Default)]
pub struct Census {
    whole: Vec<&'static str>,
    layers: usize,
    open: Vec<&'static str>,
}

impl Census {
    /// Counts a derived type.
    pub fn derived(&mut self, name: &'static str, role: Role, fields: impl FnOnce(&mut Self)) {
        if self.open.contains(&name) {
            return;
        }
        let (whole, layers) = (self.whole.len(), self.layers);
        self.open.push(name);
        fields(self);
        self.open.pop();
        let children = self.layers - layers;
        let is_listed = role == Role::Whole || (role == Role::Undeclared && children > 1);
        if is_listed {
            self.whole.truncate(whole);
            self.whole.push(short_name(name));
        }
        self.layers = layers + usize::from(is_listed || children > 0);
    }

    /// Counts a layer that has weights.
    pub(crate) fn layer(&mut self) {
        self.layers += 1;
    }

    /// Counts a list, which may hold many of its element.
    pub(crate) fn list<T: Shardable>(&mut self) {
        let before = self.layers;
        T::__census(self);
        self.layers += self.layers - before;
    }
}
