//! Types and traits of other crates, by how they hold tensors.

use std::sync::LazyLock;

use super::{ByName, is_among, lists};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// It holds no tensor, and is `Shardable`.
    Plain,
    /// It holds no tensor, and is not `Shardable`.
    Inert,
    Tensor,
    Device,
    Layer(Layer),
    /// A `VarBuilder`.
    Builder,
    /// An `Option` or a `Result`. This and the containers below hold their first type argument; a map, its second.
    Maybe,
    Pointer,
    /// A pointer whose target has other owners.
    SharedPointer,
    /// It keeps a lock or a cell borrowed.
    Guard,
    List,
    Map,
    /// It holds no tensor, and gives a slice when it is an index.
    Range,
    Cell,
}

/// A layer of candle, by what it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layer {
    Weighted,
    /// Weighted, but it does not expose its weights. `shardable::nn` has a drop-in.
    Hidden,
    /// Closures, whose weights cannot be found.
    Closures,
    /// Any type, in a field that is declared opaque.
    Opaque,
    Weightless,
    /// Weightless, and it draws random numbers.
    Dropout,
    /// Holds tensors once it has been used.
    Cache,
    /// The state of a recurrent layer.
    State,
}

impl Layer {
    /// Whether its code is candle's, and so in the table.
    pub fn is_known(self) -> bool {
        !matches!(self, Self::Closures | Self::Opaque)
    }
}

pub(super) const PRIMITIVES: &str =
    "bool char str String f32 f64 u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize PhantomData";

/// The crates, the names, their class, and whether the runtime can move the tensors in them.
#[rustfmt::skip]
const TYPES: &[(&str, &str, Class, bool)] = &[
    ("std", PRIMITIVES, Class::Plain, true),
    ("std", "PathBuf Duration", Class::Plain, true),
    ("std", "Range RangeInclusive RangeFrom RangeTo RangeToInclusive RangeFull", Class::Range, false),
    ("std", "Option", Class::Maybe, true),
    ("std", "Box Cow", Class::Pointer, true),
    ("std", "Pin", Class::Pointer, false),
    ("shardable", "Loaded Request", Class::Pointer, false),
    ("std", "Arc Rc", Class::SharedPointer, true),
    ("std", "MutexGuard RwLockReadGuard RwLockWriteGuard Ref RefMut", Class::Guard, true),
    ("parking_lot", "MutexGuard RwLockReadGuard RwLockWriteGuard", Class::Guard, false),
    ("std", "Vec VecDeque", Class::List, true),
    ("std", "LinkedList HashSet BTreeSet", Class::List, false),
    ("std", "HashMap BTreeMap", Class::Map, true),
    ("hashbrown", "HashMap", Class::Map, false),
    ("std", "Mutex RwLock RefCell OnceCell OnceLock", Class::Cell, true),
    ("std", "Cell LazyLock LazyCell LocalKey", Class::Cell, false),
    ("parking_lot once_cell tokio", "Mutex RwLock OnceCell Lazy", Class::Cell, false),
    ("candle", "Tensor Var", Class::Tensor, true),
    ("candle", "Device", Class::Device, true),
    ("candle", "VarBuilder ShardedVarBuilder VarBuilderArgs", Class::Builder, false),
    ("candle", "DType Shape LayerNormConfig BatchNormConfig Conv1dConfig Conv2dConfig ConvTranspose1dConfig \
        ConvTranspose2dConfig LSTMConfig GRUConfig D Init GgmlDType DeviceLocation Direction", Class::Plain, true),
    ("candle shardable", "Error Layout CpuStorage TensorId RawInterleavedKvCache Plan Gguf", Class::Inert, false),
    ("candle", "NonLinearity FanInOut NormalOrUniform ParamsAdamW Shard MoeInputMode", Class::Inert, false),
    ("candle_transformers", "LogitsProcessor Sampling", Class::Inert, false),
    ("candle shardable", "Linear Embedding LayerNorm RmsNorm BatchNorm Conv1d Conv2d ConvTranspose1d ConvTranspose2d \
        PReLU QMatMul QTensor", Class::Layer(Layer::Weighted), true),
    ("candle", "GroupNorm LSTM GRU", Class::Layer(Layer::Hidden), false),
    ("shardable", "GroupNorm LSTM GRU", Class::Layer(Layer::Weighted), true),
    ("candle", "Func FuncT Sequential StreamingBinOp", Class::Layer(Layer::Closures), false),
    ("candle", "Activation Identity", Class::Layer(Layer::Weightless), true),
    ("candle", "Dropout", Class::Layer(Layer::Dropout), true),
    ("candle", "Cache KvCache RotatingCache RotatingKvCache ConcatKvCache InterleavedKvCache StreamTensor",
        Class::Layer(Layer::Cache), true),
    ("candle", "ScatteredKvCache ScatteredCacheBuilder IndicesAndMask", Class::Layer(Layer::Cache), false),
    ("candle", "LSTMState GRUState", Class::Layer(Layer::State), true),
];

/// The class of a type, and whether the runtime can move the tensors in it.
pub(crate) fn class(krate: &str, name: &str) -> Option<(Class, bool)> {
    static BY_NAME: LazyLock<ByName<(&str, &str, Class, bool)>> =
        LazyLock::new(|| ByName::new(TYPES, |row| row.1));
    match (krate, name) {
        // Each crate has its own alias of it.
        (_, "Result") => Some((Class::Maybe, false)),
        // candle-nn does not export it from its root, and most models define one.
        ("", "Cache") => None,
        _ => BY_NAME
            .rows(name)
            .find(|(crates, ..)| is_among(krate, crates))
            .map(|(.., class, is_movable)| (*class, *is_movable)),
    }
}

/// What a trait tells of the types that implement it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bound {
    /// They hold no tensor.
    Plain,
    /// They give the trait's type argument.
    Gives,
    /// They iterate over it.
    Iterates,
    Callable,
    Module,
    Shardable,
}

#[rustfmt::skip]
const BOUNDS: &[(&str, &str, Bound)] = &[
    ("std", "Into AsRef AsMut Borrow Deref", Bound::Gives),
    ("std", "Iterator IntoIterator ExactSizeIterator DoubleEndedIterator", Bound::Iterates),
    ("std", "Fn FnMut FnOnce", Bound::Callable),
    ("std rand num_traits", "Read Write Seek Error Rng Float", Bound::Plain),
    ("candle", "WithDType FloatDType IntDType Dim Dims ShapeWithOneHole", Bound::Plain),
    ("candle", "Module ModuleT", Bound::Module),
    ("std shardable", "Shardable", Bound::Shardable),
];

pub(crate) fn bound(krate: &str, name: &str) -> Option<Bound> {
    (BOUNDS.iter())
        .find(|(crates, names, _)| lists(names, name) && is_among(krate, crates))
        .map(|(.., bound)| *bound)
}
