//! The known macros, by crate and name.

use super::{is_among, lists};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Macro {
    List,
    /// It gives its arguments back.
    Debugs,
    Matches,
    /// It panics, or returns an error.
    Fails,
    /// It formats its arguments.
    Prints,
    /// It compares its first two, and formats them all.
    Compares,
    /// It reads no variable.
    Constant,
    /// It declares statics whose contents are made on first use.
    Statics,
    /// It holds items for several configurations.
    Configures,
    Includes,
}

#[rustfmt::skip]
pub(super) const MACROS: &[(&str, &str, Macro)] = &[
    ("std", "vec", Macro::List),
    ("std", "dbg", Macro::Debugs),
    ("std", "matches", Macro::Matches),
    ("std", "panic unreachable todo unimplemented", Macro::Fails),
    ("candle anyhow eyre", "bail", Macro::Fails),
    ("std", "format format_args print println eprint eprintln write writeln assert debug_assert", Macro::Prints),
    ("anyhow eyre candle", "ensure anyhow eyre format_err", Macro::Prints),
    ("log tracing", "trace debug info warn error event span trace_span debug_span info_span", Macro::Prints),
    ("std", "assert_eq assert_ne debug_assert_eq debug_assert_ne", Macro::Compares),
    ("std", "cfg concat stringify env option_env line column file module_path include_str include_bytes \
        compile_error", Macro::Constant),
    ("std", "thread_local", Macro::Statics),
    ("lazy_static", "lazy_static", Macro::Statics),
    ("std", "cfg_select", Macro::Configures),
    ("cfg_if", "cfg_if", Macro::Configures),
    ("std", "include", Macro::Includes),
];

/// What a macro of this name does if it is the known one. [`macro_of`] tells whether it is.
pub(crate) fn macro_named(name: &str) -> Option<Macro> {
    (MACROS.iter()).find_map(|(_, names, known)| lists(names, name).then_some(*known))
}

/// Whether the macro of this name in `krate` is the known one. With no crate, whether it is in std's prelude.
pub(crate) fn macro_of(krate: &str, name: &str) -> bool {
    match krate {
        "" => (MACROS.iter()).any(|(crates, names, _)| *crates == "std" && lists(names, name)),
        krate => {
            (MACROS.iter()).any(|(crates, names, _)| lists(names, name) && is_among(krate, crates))
        }
    }
}
