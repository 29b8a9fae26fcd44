//! The walk over a model or an argument. Every other part of the runtime is a [`Visitor`].

use std::fmt::Debug;

use candle_core::quantized::QTensor;
use candle_core::{Device, Error, Tensor};

/// What a type declares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Its children are placed one by one.
    Split,
    /// It is declared whole.
    Whole,
    /// It is whole because it declares nothing, as candle's layers do.
    Undeclared,
}

/// Tells one closure or trait object from the others that exist.
pub type Identity = [usize; 2];

/// A step into a value.
#[derive(Clone, Copy, Debug)]
pub enum Node<'a> {
    /// A struct, an enum or a layer, with its full type name.
    Type(&'static str, Role),
    /// A field, or a member of a tuple.
    Field(&'static str),
    /// An element of a list.
    Item {
        /// Its position.
        index: usize,
        /// The length of the list.
        len: usize,
    },
    /// The value of a map under this key.
    Entry(&'a dyn Debug),
    /// State that must really move, never be copied: a field marked `follow`, or a buffer filled in place.
    Follow(Option<&'static str>),
    /// The inside of a lock or a cell, with the cell's address.
    Cell(usize),
}

/// Looks at, or replaces, the tensors and devices of a value.
///
/// A walk through `&self` calls [`Visitor::tensor`] and [`Visitor::device`], and one through `&mut self`
/// their `_mut` twins. A shared pointer is first walked read-only, and is copied only if that raises
/// [`Visitor::wanted`].
#[allow(unused_variables)]
pub trait Visitor {
    /// Whether to walk into a node. If so, [`Visitor::leave`] follows it.
    fn enter(&mut self, node: Node<'_>) -> bool {
        true
    }

    /// Ends the node that was last entered.
    fn leave(&mut self) {}

    /// Sees a tensor that it cannot replace.
    fn tensor(&mut self, tensor: &Tensor);

    /// Sees a tensor that it may replace.
    fn tensor_mut(&mut self, tensor: &mut Tensor) {
        self.tensor(tensor);
    }

    /// Sees a stored device that it cannot replace.
    fn device(&mut self, device: &Device) {}

    /// Sees a stored device that it may replace.
    fn device_mut(&mut self, device: &mut Device) {
        self.device(device);
    }

    /// Sees a quantized tensor that it cannot replace.
    fn quantized(&mut self, tensor: &QTensor) {
        self.device(&tensor.device());
    }

    /// Learns that the current value may hold tensors that no walk can reach.
    fn opaque(&mut self, identity: Option<Identity>) {}

    /// Sees a closure, which `empty` replaces with one that holds nothing.
    fn closure_mut(&mut self, empty: &mut dyn FnMut()) {}

    /// Whether it replaces anything, so that cells are opened for writing.
    fn edits(&self) -> bool {
        false
    }

    /// How many of the values that it could not replace it wanted to.
    fn wanted(&self) -> usize {
        0
    }

    /// Learns that a replacement failed.
    fn fail(&mut self, error: Error) {}

    /// Enters a derived type.
    fn enter_type(&mut self, name: &'static str, role: Role) -> bool {
        self.enter(Node::Type(name, role))
    }

    /// Enters a field of a derived type.
    fn enter_field(&mut self, name: &'static str, follow: bool) -> bool {
        self.enter(if follow {
            Node::Follow(Some(name))
        } else {
            Node::Field(name)
        })
    }
}

impl dyn Visitor + '_ {
    /// Walks the inside of a node, unless the visitor declines it.
    pub(crate) fn within(&mut self, node: Node<'_>, walk: impl FnOnce(&mut dyn Visitor)) {
        if self.enter(node) {
            walk(self);
            self.leave();
        }
    }

    /// Walks the inside of a layer of type `T`.
    pub(crate) fn leaf<T: ?Sized>(&mut self, walk: impl FnOnce(&mut dyn Visitor)) {
        self.within(
            Node::Type(std::any::type_name::<T>(), Role::Undeclared),
            walk,
        );
    }

    /// Walks a value read-only, and tells whether the visitor wants to change it.
    pub(crate) fn wants<T: crate::Shardable + ?Sized>(&mut self, value: &T) -> bool {
        let before = self.wanted();
        value.__visit(self);
        self.wanted() > before
    }

    /// Walks a value that cannot be changed, and fails if the visitor wants to change it.
    pub(crate) fn fixed<T: crate::Shardable + ?Sized>(&mut self, value: &T, remedy: &str) {
        if self.wants(value) {
            self.immovable::<T>(remedy);
        }
    }

    pub(crate) fn immovable<T: ?Sized>(&mut self, remedy: &str) {
        let name = std::any::type_name::<T>();
        self.fail(Error::Msg(format!(
            "a `{name}` is needed on another device and cannot be moved there: {remedy}"
        )));
    }

    /// Stores a rebuilt value, or reports why there is none.
    pub(crate) fn store<T>(&mut self, place: &mut T, rebuilt: candle_core::Result<T>) {
        match rebuilt {
            Ok(value) => *place = value,
            Err(error) => self.fail(error),
        }
    }
}

/// The address of a tensor's storage, which all its views share.
pub(crate) fn storage_address(tensor: &Tensor) -> usize {
    let (storage, _) = tensor.storage_and_layout();
    std::ptr::from_ref::<candle_core::Storage>(&storage).addr()
}

/// A type's name without its module and its parameters.
pub(crate) fn short_name(type_name: &str) -> &str {
    let path = type_name.split('<').next().unwrap_or(type_name);
    path.rsplit("::").next().unwrap_or(path)
}
