//! The methods of std and of `Tensor` that routing steps through instead of rewriting.
//!
//! A child's own method with one of these names is not routed, which the lint reports.

/// What a method of a container does with its contents.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ContainerMethod {
    /// Gives the contents, or some of them.
    Through,
    /// Gives one element: the first, the last, or the one that its argument names.
    Element,
    /// Gives the contents or those of its arguments.
    Either,
    /// Pairs each element with its index.
    Enumerate,
    /// Pairs each element with one of its argument's.
    Zip,
    /// Gives what its closure makes of the contents.
    Map,
    /// Tells something about the value without reading its data.
    Inspect,
    /// Stores its arguments.
    Store,
}

pub(super) fn step(method: &str, arguments: usize) -> Option<ContainerMethod> {
    Some(match (method, arguments) {
        ("first" | "first_mut" | "last" | "last_mut", 0) | ("get" | "get_mut" | "nth", 1) => {
            ContainerMethod::Element
        }
        (
            "iter" | "iter_mut" | "into_iter" | "values" | "values_mut" | "rev" | "flatten"
            | "peekable" | "peek" | "by_ref" | "next" | "next_back" | "cycle" | "cloned" | "copied"
            | "clone" | "collect" | "to_vec" | "as_ref" | "as_mut" | "as_deref" | "as_deref_mut"
            | "as_slice" | "as_mut_slice" | "deref" | "deref_mut" | "borrow" | "borrow_mut"
            | "lock" | "read" | "write" | "get" | "get_mut" | "unwrap" | "ok" | "take" | "pop"
            | "split_first" | "split_first_mut" | "split_last" | "split_last_mut" | "transpose"
            | "into" | "try_into",
            0,
        )
        | (
            "expect" | "ok_or" | "ok_or_else" | "map_err" | "context" | "with_context" | "skip"
            | "take" | "step_by" | "skip_while" | "take_while" | "filter" | "find" | "chunks"
            | "chunks_mut" | "chunks_exact" | "windows" | "split_at" | "split_at_mut",
            1,
        ) => ContainerMethod::Through,
        ("chain" | "or" | "or_else" | "unwrap_or" | "unwrap_or_else", 1) => ContainerMethod::Either,
        ("enumerate", 0) => ContainerMethod::Enumerate,
        ("zip", 1) => ContainerMethod::Zip,
        (
            "map" | "and_then" | "filter_map" | "flat_map" | "find_map" | "for_each"
            | "try_for_each" | "any" | "all" | "position" | "is_some_and" | "is_none_or",
            1,
        )
        | ("map_or" | "map_or_else" | "fold" | "try_fold", 2) => ContainerMethod::Map,
        (
            "len" | "is_empty" | "is_some" | "is_none" | "count" | "keys" | "clear" | "device"
            | "dtype" | "shape" | "dims" | "dims1" | "dims2" | "dims3" | "dims4" | "dims5" | "rank"
            | "elem_count" | "enter",
            0,
        )
        | ("dim" | "contains" | "contains_key", 1) => ContainerMethod::Inspect,
        // Their results get their types from later code, and a routed call has to know whether it gives a `Result`.
        ("sum" | "product" | "unzip" | "parse", 0) | ("partition", 1) => ContainerMethod::Inspect,
        ("push" | "push_back" | "extend" | "replace" | "entry", 1) | ("insert", 1 | 2) => {
            ContainerMethod::Store
        }
        _ => return None,
    })
}

/// Whether the method gives a view of all of a tensor.
pub(super) fn views_all(method: &str) -> bool {
    matches!(
        method,
        "t" | "transpose"
            | "permute"
            | "reshape"
            | "squeeze"
            | "unsqueeze"
            | "detach"
            | "broadcast_as"
            | "broadcast_left"
            | "expand"
            | "as_tensor"
    )
}

/// Whether the method is one by which candle's layers hand out a weight.
pub(super) fn gives_weight(method: &str) -> bool {
    matches!(
        method,
        "weight" | "bias" | "embeddings" | "weight_and_bias" | "running_mean" | "running_var"
    )
}
