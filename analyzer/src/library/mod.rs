//! All that the analysis knows of candle, of std and of a few other crates.
//!
//! Each row is found by what a name was resolved to: a method by its receiver, and a type, a function or a macro by its
//! crate. Whatever has no row is unknown code, however familiar its name.

mod effects;
mod functions;
mod macros;
mod methods;
#[cfg(all(test, feature = "files"))]
mod tests;
mod types;

pub(crate) use effects::{Effect, Gives, Output};
pub(crate) use functions::{Function, function};
pub(crate) use macros::{Macro, macro_named, macro_of};
pub(crate) use methods::{Receiver, method};
pub(crate) use types::{Bound, Class, Layer, bound, class};

/// The name under which the tables list a crate.
fn family(krate: &str) -> &str {
    match krate {
        "core" | "alloc" => "std",
        "candle_core" | "candle_nn" => "candle",
        "candle_flash_attn" | "candle_flash_attn_v3" => "candle",
        other => other,
    }
}

/// Whether a row that lists `crates` is for `krate`. A name that nothing imports by name is std's or candle's.
fn is_among(krate: &str, crates: &str) -> bool {
    match krate {
        "" => lists(crates, "std") || lists(crates, "candle"),
        krate => lists(crates, family(krate)),
    }
}

/// The rows of a table by the names that each lists, in the table's order.
struct ByName<Row: 'static>(foldhash::HashMap<&'static str, Vec<&'static Row>>);

impl<Row> ByName<Row> {
    fn new(rows: &'static [Row], names: fn(&Row) -> &'static str) -> Self {
        let mut by_name = foldhash::HashMap::<_, Vec<_>>::default();
        for row in rows {
            names(row)
                .split_ascii_whitespace()
                .for_each(|name| by_name.entry(name).or_default().push(row));
        }
        Self(by_name)
    }

    fn rows(&self, name: &str) -> impl Iterator<Item = &'static Row> {
        self.0.get(name).into_iter().flatten().copied()
    }
}

fn lists(names: &str, name: &str) -> bool {
    names.contains(name) && names.split_whitespace().any(|listed| listed == name)
}

pub(crate) fn is_candle(krate: &str) -> bool {
    matches!(family(krate), "candle" | "shardable")
}

pub(crate) fn is_std(krate: &str) -> bool {
    family(krate) == "std"
}

/// Whether the crate knows nothing of tensors, so that its items hold only those that they are given.
pub(crate) fn is_tensorless(krate: &str) -> bool {
    const CRATES: &str = "std tracing log serde serde_json rand rand_distr half num_traits tokenizers regex \
        fancy_regex byteorder anyhow eyre indicatif";
    lists(CRATES, family(krate))
}

/// Whether other crates often re-export the crate of this name, so that `other::name` is taken to be that crate.
pub(crate) fn is_often_reexported(name: &str) -> bool {
    lists(
        "candle_core candle_nn candle_transformers tracing tokenizers serde_json anyhow",
        name,
    )
}

/// Whether all that a glob of the crate brings into scope is accounted for.
pub(crate) fn is_known(krate: &str) -> bool {
    is_candle(krate) || is_tensorless(krate) || matches!(krate, "rayon" | "lazy_static" | "cfg_if")
}

pub(crate) fn is_primitive(name: &str) -> bool {
    lists(types::PRIMITIVES, name)
}

/// Whether a method of this name asks a device for its kind.
pub(crate) fn tests_device_kind(name: &str) -> bool {
    method(Receiver::Device, name) == Some(Effect::TestsKind)
}

/// Whether a tensor's method of this name writes into the tensor.
pub(crate) fn writes_in_place(name: &str) -> bool {
    method(Receiver::Tensor, name) == Some(Effect::Joins(crate::report::Purpose::Write))
}

/// Whether a tensor's method of this name is sure to copy nothing.
pub(crate) fn is_view(name: &str) -> bool {
    matches!(
        name,
        "narrow" | "get" | "get_on_dim" | "squeeze" | "unsqueeze" | "t" | "transpose"
    )
}

/// Whether a method of this name is one that writes into a tensor, or may be the program's own.
pub(crate) fn may_write(name: &str) -> bool {
    use Receiver::{Any, Iterator, List, Maybe, Module, Tensor};
    let receivers = [Tensor, Module, Any, List, Iterator, Maybe];
    writes_in_place(name)
        || receivers
            .iter()
            .all(|receiver| method(*receiver, name).is_none())
}

/// Whether a function of candle or a tensor's method of this name draws random numbers on a device.
pub(crate) fn draws(name: &str) -> bool {
    matches!(
        name,
        "rand"
            | "randn"
            | "rand_f64"
            | "randn_f64"
            | "rand_like"
            | "randn_like"
            | "dropout"
            | "gumbel_softmax"
    )
}

/// The kernels of candle that have no path for the CPU.
pub(crate) const GPU_KERNELS: [&str; 3] = ["moe_gemm", "moe_gemm_gguf", "indexed_moe_forward"];

/// The entry of [`GPU_KERNELS`] that has this name.
pub(crate) fn gpu_kernel(name: &str) -> Option<&'static str> {
    GPU_KERNELS.into_iter().find(|kernel| *kernel == name)
}

/// Whether a method of this name gives the shape or the type of a `Tensor` or a `QTensor`.
pub(crate) fn describes_shape(name: &str) -> bool {
    const NAMES: &str = "dim dims dims0 dims1 dims2 dims3 dims4 dims5 shape dtype rank elem_count \
        storage_size_in_bytes";
    lists(NAMES, name)
}

/// Whether a tensor's method of this name may answer differently for a copy.
pub(crate) fn identifies(name: &str) -> bool {
    matches!(name, "id" | "is_variable")
}

/// Whether a container's method of this name copies, moves or dereferences its contents. The runtime finds an opaque
/// child by its address, and cannot find it after that.
pub(crate) fn relocates(name: &str) -> bool {
    matches!(
        name,
        "clone"
            | "cloned"
            | "copied"
            | "to_vec"
            | "to_owned"
            | "take"
            | "replace"
            | "as_deref"
            | "as_deref_mut"
    ) || matches!(method(Receiver::List, name), Some(Effect::Reorders(_)))
}

/// Whether any table has a row for a name that a glob of `krate::owner` would import.
pub(crate) fn has(krate: &str, owner: &str, name: &str) -> bool {
    class(krate, name).is_some()
        || bound(krate, name).is_some()
        || function(krate, owner, name).is_some()
        || macro_of(krate, name)
}

/// Whether std gives every module this name.
pub(crate) fn is_prelude(name: &str) -> bool {
    const NAMES: &str = "Option Result Some None Ok Err Vec Box Default Clone Copy Send Sync \
        Sized Fn FnMut FnOnce From \
        Into TryFrom TryInto AsRef AsMut Iterator IntoIterator ExactSizeIterator DoubleEndedIterator drop";
    is_primitive(name) || lists(NAMES, name)
}
