//! Dotted names, such as `model.layers.0`.

/// Whether `prefix` is `path` or an ancestor of it: `layers.1` is not one of `layers.10`.
pub(crate) fn is_under(path: &str, prefix: &str) -> bool {
    let rest = path.strip_prefix(prefix);
    prefix.is_empty() || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// `a`, `a.b` and `a.b.c` for `a.b.c`.
pub(crate) fn prefixes(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    // Parts are too short to repay the set-up of `match_indices`.
    let dots = path.bytes().enumerate().filter(|&(_, byte)| byte == b'.');
    dots.map(|(end, _)| &path[..end]).chain([path])
}
