//! What the name of a GGUF file says of it.

/// The stem and the number of parts of `stem-00001-of-00004.gguf`.
pub(crate) fn split_of(name: &str) -> Option<(&str, usize)> {
    let (rest, count) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
    let (stem, number) = rest.rsplit_once('-')?;
    number.parse::<usize>().ok()?;
    Some((stem, count.parse().ok()?))
}

/// What the parts of one model have in common, and no other model has.
pub(crate) fn model_of(name: &str) -> (&str, usize) {
    split_of(name).unwrap_or((name, 0))
}

/// Whether a file is a projector or an importance matrix, which come with a model and are none themselves.
pub(crate) fn is_accessory(name: &str) -> bool {
    name.contains("mmproj") || name.starts_with("imatrix")
}
