//! What a known method does with the tensors that it is given.

use crate::report::Purpose;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// It gives something with no tensor, and reads no tensor's data.
    Describes,
    /// It gives the receiver again, or a copy or a reference.
    Same,
    /// It gives the receiver itself, so a mutable reference inside it stays mutable.
    Takes,
    /// It gives the receiver as something to assign to.
    SamePlace,
    /// It overwrites the receiver with its argument.
    Overwrites,
    /// It runs a conversion, whose target is inferred.
    Converts,
    TriesToConvert,
    /// It compares the receiver with its argument.
    Compares,
    /// It formats its operands.
    Prints,

    // Tensors, devices, layers and builders.
    /// It copies a tensor's data to the host.
    Downloads,
    /// It gives a tensor that may share the receiver's buffer.
    Views,
    /// It gives a view, or the rows that an index tensor names. `#[shardable]` moves that index tensor.
    Indexes,
    /// It gives a list of views.
    Chunks,
    /// It computes a tensor from the receiver alone.
    Unary,
    /// It computes two tensors from the receiver alone.
    UnaryPair,
    /// It computes from the receiver and the tensors among its arguments.
    Joins(Purpose),
    GivesDevice,
    /// It moves the receiver to the device that it is given.
    Bridges,
    /// It calls this method of its first argument on the receiver.
    Applies(&'static str),
    TestsKind,
    /// It tells whether two devices are one.
    SameDevice,
    /// It gives a name of a device, which is equal only for that device.
    NamesDevice,
    /// A layer computes with its arguments, or stores them.
    Runs(Output),
    /// A layer hands out what it holds.
    Shows(Output),
    /// A builder reads a tensor.
    Reads,
    /// `Loaded::device_of`
    DeviceOfChild,
    /// `Loaded::for_request`, which gives the same model in a `Result`.
    ForRequest,
    /// `Loader::load`
    Loads,

    // Collections and iterators. None of these computes: they pass elements on, and call their closures with them.
    /// It may call closures with any elements, and gives some of them.
    Looks(Gives),
    /// The same, and what it gives can be assigned to.
    Lends(Gives),
    /// The same, and it compares the elements with each other, or with its argument.
    Searches(Gives),
    /// It changes the order of the elements, or removes some.
    Reorders(Gives),
    /// It reorders by comparing them.
    Sorts(Gives),
    /// It gives the element at this fixed index, or else the one that its argument names.
    Gets(Option<i64>),
    GetsMut(Option<i64>),
    /// It adds its last argument.
    Stores(Gives),
    /// It adds what its last argument returns.
    StoresMade,
    /// It adds the items of its last argument.
    Extends(Gives),
    Concatenates,
    Keys,
    Values,
    ValuesMut,
    Entry,
    /// It gives an iterator over the same items, at the same positions.
    Iterates,
    IteratesMut,
    /// It is like `IteratesMut` if the receiver is a mutable borrow, and otherwise like `Iterates`.
    IntoItems,
    Enumerates,
    Zips,
    Chains,
    Maps,
    /// It maps, and flattens what that gives.
    FlatMaps,
    /// It maps, and gives the first result.
    FindsMapped,
    Scans,
    Flattens,
    ForEach,
    Folds,
    TryFolds,
    Reduces,
    Sums,
    Collects,
    Unzips,

    // Options and results. An entry of a map is an optional borrow of its value.
    Unwraps,
    /// It gives the same contents in another wrapping.
    Keeps,
    /// It keeps the value, and may call a closure with the error.
    MapsError,
    GivesError,
    UnwrapsOr,
    UnwrapsOrElse,
    UnwrapsOrDefault,
    Or,
    OrElse,
    And,
    AndThen,
    MapsOr,
    MapsOrElse,
    /// It calls a closure with the value, and gives what that tells.
    Tests,
    /// It calls a closure with the value, and may keep the value.
    Filters,
    Replaces,
    Inserts,
    /// It fills an empty option with its argument or a default. `FillsWith` uses what a closure returns.
    Fills,
    FillsWith,
    /// The same two, for an entry of a map.
    FillsEntry,
    FillsEntryWith,
    /// `bool::then`
    Then,
    ThenSome,

    // Locks and cells.
    /// It gives the contents.
    Opens,
    TriesToOpen,
    /// It may call a closure to make the contents, and gives them.
    Initialises,
    /// It calls a closure with the contents.
    With,
}

/// What a method of a collection gives, of the collection's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gives {
    Nothing,
    Element,
    MaybeElement,
    /// A key and its value, perhaps.
    MaybeEntry,
    Items,
    List,
    MaybeList,
    /// An iterator over lists.
    Lists,
    TwoLists,
    MaybeTwoLists,
    MaybeElementAndList,
    /// Any of them, in a shape that is not followed.
    Any,
}

/// What a method of a layer gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Output {
    Nothing,
    Tensor,
    MaybeTensor,
    MaybeTwoTensors,
    Device,
    /// Tensors in a shape that is not followed.
    Any,
}
