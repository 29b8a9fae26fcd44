//! The walk over a model or an argument. Every other part of the runtime is a [`Visitor`].

use std::fmt::Debug;
use std::ops::Range;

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
#[derive(Clone, Copy)]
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
    /// A field marked `follow_reads`.
    FollowReads(&'static str),
    /// A field marked `stay`.
    Stay(&'static str),
    /// A field marked `apart`.
    Apart(&'static str),
    /// The inside of a lock or a cell.
    Cell(&'a dyn AnyCell),
}

impl Node<'_> {
    /// Whether it is a type that is never cut.
    pub(crate) fn is_whole(self) -> bool {
        matches!(self, Self::Type(_, Role::Whole | Role::Undeclared))
    }

    /// Its name, if it is a field.
    pub(crate) fn field_name(self) -> Option<&'static str> {
        match self {
            Self::Field(name) | Self::FollowReads(name) | Self::Stay(name) | Self::Apart(name) => {
                Some(name)
            }
            Self::Follow(name) => name,
            Self::Type(..) | Self::Item { .. } | Self::Entry(_) | Self::Cell(_) => None,
        }
    }
}

/// A [`Node`] that can be kept, to find the same place in another value of the type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    Field(&'static str),
    Index(usize),
    Entry(String),
    /// A skipped field, by its number among those of its struct.
    Skipped(usize),
    /// A type or a cell, of which a place has only one.
    Inside,
}

impl Key {
    pub fn of(node: Node<'_>) -> Self {
        match node {
            Node::Item { index, .. } => Self::Index(index),
            Node::Entry(key) => Self::entry(key),
            _ => node.field_name().map_or(Self::Inside, Self::Field),
        }
    }

    pub fn entry(key: &dyn Debug) -> Self {
        Self::Entry(format!("{key:?}"))
    }
}

/// What a field declares of how it moves.
#[derive(Clone, Copy)]
pub enum Follow {
    /// Nothing.
    No,
    /// `follow`.
    Always,
    /// `follow_reads`.
    Reads,
    /// `stay`.
    Stay,
    /// `apart`.
    Apart,
}

impl Follow {
    pub(crate) fn node(self, field: &'static str) -> Node<'static> {
        match self {
            Self::No => Node::Field(field),
            Self::Always => Node::Follow(Some(field)),
            Self::Reads => Node::FollowReads(field),
            Self::Stay => Node::Stay(field),
            Self::Apart => Node::Apart(field),
        }
    }
}

/// A lock or a cell, whatever it holds.
pub trait AnyCell {
    /// Its full type name.
    fn type_name(&self) -> &'static str;

    /// Walks it.
    fn show(&self, visitor: &mut dyn Visitor);

    /// Whether a tensor can be put in it.
    fn may_hold_tensors(&self) -> bool {
        true
    }

    /// Whether other threads can change it.
    fn is_lock(&self) -> bool {
        self.type_name().starts_with("std::sync::")
    }

    /// Whether it is written only once, so that a copy can do no worse than compute its value again.
    fn is_memo(&self) -> bool {
        false
    }
}

impl dyn AnyCell + '_ {
    pub(crate) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

/// Where the value of a field or of an element lies.
pub struct Slot {
    pub(crate) addresses: Range<usize>,
    pub(crate) type_name: &'static str,
    pub(crate) is_writable: bool,
}

impl Slot {
    /// That of a value that is only read.
    pub fn shared<T>(value: &T) -> Self {
        Self {
            addresses: crate::traits::addresses_of(value),
            type_name: std::any::type_name::<T>(),
            is_writable: false,
        }
    }

    /// That of a value that may be replaced.
    pub fn exclusive<T>(value: &mut T) -> Self {
        Self {
            is_writable: true,
            ..Self::shared(value)
        }
    }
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

    /// Learns where the value of the field or element that was just entered lies.
    fn slot(&mut self, slot: Slot) {}

    /// Learns of a field that is not visited.
    fn skipped(&mut self, slot: Slot) {}

    /// Sees a value that holds no tensor.
    fn plain(&mut self, value: &dyn Debug) {}

    /// Learns that the type that was just entered implements `Drop`.
    fn destructor(&mut self) {}

    /// Learns that the type that is about to be entered is declared `random`.
    fn draws(&mut self, role: Role) {}

    /// Learns that the type that is about to be entered calls this kernel of candle's, which has no path for the CPU.
    fn needs_gpu(&mut self, kernel: &'static str) {}

    /// Learns that the cell of this type, which was just entered, cannot be opened as the walk needs.
    fn held(&mut self, cell: &'static str) {}

    /// The device that it moves tensors to, for a value that must move its own.
    fn destination(&self) -> Option<Device> {
        None
    }

    /// Whether to walk behind `Rc` and `Arc`.
    fn follows_shared(&self) -> bool {
        true
    }

    /// Whether to walk behind shared references and read guards.
    fn follows_references(&self) -> bool {
        true
    }

    /// Whether a shared value may be replaced by a copy although it has cells or a destructor.
    fn may_copy_state(&self) -> bool {
        true
    }

    /// Sees a tensor that it cannot replace.
    fn tensor(&mut self, tensor: &Tensor);

    /// Sees a tensor that it may replace.
    fn tensor_mut(&mut self, tensor: &mut Tensor) {
        self.tensor(tensor);
    }

    /// Sees the tensor of a `Var`, which it may replace.
    fn variable_mut(&mut self, tensor: &mut Tensor) {
        self.tensor_mut(tensor);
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

    /// How many values so far the visitor wanted to replace, but saw only read-only.
    fn wanted(&self) -> usize {
        0
    }

    /// Learns that a replacement failed.
    fn fail(&mut self, error: Error) {}
}

impl dyn Visitor + '_ {
    /// Walks the inside of a node, unless the visitor declines it.
    pub(crate) fn within(&mut self, node: Node<'_>, walk: impl FnOnce(&mut dyn Visitor)) {
        if self.enter(node) {
            walk(self);
            self.leave();
        }
    }

    /// Enters a derived type. If it tells so, [`Visitor::leave`] follows the fields.
    pub fn enter_type(&mut self, name: &'static str, role: Role, has_drop: bool) -> bool {
        let is_entered = self.enter(Node::Type(name, role));
        if is_entered && has_drop {
            self.destructor();
        }
        is_entered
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

/// All the tensors that a value shows.
pub(crate) fn tensors_of(value: &(impl crate::Shardable + ?Sized)) -> Vec<Tensor> {
    struct Collect(Vec<Tensor>);
    impl Visitor for Collect {
        fn tensor(&mut self, tensor: &Tensor) {
            self.0.push(tensor.clone());
        }
    }
    let mut collect = Collect(Vec::new());
    value.__visit(&mut collect);
    collect.0
}

/// A type's name without its module and its parameters.
pub(crate) fn short_name(type_name: &str) -> &str {
    let path = type_name.split('<').next().unwrap_or(type_name);
    path.rsplit("::").next().unwrap_or(path)
}

/// Where a value is, and enough of its type to tell it from its own first field.
pub(crate) fn identity<T: ?Sized>(value: &T) -> Identity {
    let name = std::any::type_name::<T>();
    [std::ptr::from_ref(value).addr(), name.len()]
}
