//! The way to implement `Shardable` manually.

use crate::Shardable;
use crate::pairs::Route;
use crate::visit::{Node, Role, Visitor};

/// Lists the tensors and layers of a type whose fields the derive cannot walk.
///
/// Mark the type `#[shard(manual)]`. It is then whole, and is copied by its `Clone` when a callee needs it on another
/// device.
///
/// ```
/// use std::collections::LinkedList;
/// use candle_core::Tensor;
/// use shardable::{Members, Shardable};
///
/// #[derive(Clone, Shardable)]
/// #[shard(manual)]
/// struct History { steps: LinkedList<Tensor> }
///
/// impl Members for History {
///     fn members(&self) -> impl Iterator<Item = &dyn Shardable> {
///         self.steps.iter().map(|step| step as _)
///     }
///
///     fn members_mut(&mut self) -> impl Iterator<Item = &mut dyn Shardable> {
///         self.steps.iter_mut().map(|step| step as _)
///     }
/// }
/// ```
pub trait Members: Clone {
    /// Everything in it that holds a tensor or a device.
    fn members(&self) -> impl Iterator<Item = &dyn Shardable>;

    /// The same values, in the same order.
    fn members_mut(&mut self) -> impl Iterator<Item = &mut dyn Shardable>;
}

/// Shows each member to the visitor.
pub fn visit_members<T: Members>(this: &T, role: Role, visitor: &mut dyn Visitor) {
    visitor.within(Node::Type(std::any::type_name::<T>(), role), |visitor| {
        for (number, member) in this.members().enumerate() {
            visitor.within(Node::Entry(&number), |visitor| member.__visit(visitor));
        }
    });
}

/// Lets the visitor change each member.
pub fn visit_members_mut<T: Members>(this: &mut T, role: Role, visitor: &mut dyn Visitor) {
    visitor.within(Node::Type(std::any::type_name::<T>(), role), |visitor| {
        for (number, member) in this.members_mut().enumerate() {
            visitor.within(Node::Entry(&number), |visitor| member.__visit_mut(visitor));
        }
    });
}

/// Goes on with a swap inside the member that the route leads to.
pub fn swap_members<T: Members>(one: &mut T, other: &mut T, route: Route<'_>) {
    if let Some(((one, other), rest)) =
        route.entry(one.members_mut().zip(other.members_mut()).enumerate())
    {
        rest.swap_behind(one, other);
    }
}

/// Goes on with a write-back inside the member that the route leads to.
pub fn write_back_members<T: Members>(original: &T, copy: &T, route: Route<'_>) {
    if let Some(((original, copy), rest)) =
        route.entry(original.members().zip(copy.members()).enumerate())
    {
        Route::write_back_behind(original, copy, rest);
    }
}
