//! Reading a checkpoint's `config.json`.

use std::path::Path;

use candle_core::{Error, Result, bail};
use serde::de::DeserializeOwned;
use shardable_checkpoint::read_json;

/// Reads `config.json` in a checkpoint folder. Errors name the file and the setting.
pub fn read<T: DeserializeOwned>(folder: impl AsRef<Path>) -> Result<T> {
    let path = folder.as_ref().join("config.json");
    let json = read_json(&path).map_err(|error| Error::Msg(error.to_string()))?;
    serde_path_to_error::deserialize(json)
        .map_err(|error| Error::Msg(format!("cannot use {}: {error}", path.display())))
}

/// Rejects a size of zero, by name.
pub(crate) fn require_positive(sizes: &[(&str, usize)]) -> Result<()> {
    match sizes.iter().find(|(_, size)| *size == 0) {
        Some((name, _)) => bail!("config.json: `{name}` must be at least 1"),
        None => Ok(()),
    }
}

/// Rejects a pair of settings whose quotient is not whole, by name.
pub(crate) fn require_multiple(
    (name, value): (&str, usize),
    (divisor_name, divisor): (&str, usize),
) -> Result<()> {
    require_positive(&[(name, value), (divisor_name, divisor)])?;
    if !value.is_multiple_of(divisor) {
        bail!("config.json: `{name}` ({value}) must be a multiple of `{divisor_name}` ({divisor})");
    }
    Ok(())
}

/// For `#[serde(default = ..)]`.
pub(crate) fn yes() -> bool {
    true
}

/// For `#[serde(default = ..)]`.
pub(crate) fn number<const N: usize>() -> usize {
    N
}

/// For `#[serde(deserialize_with = ..)]`, to tell a setting that is null from one that is left out.
pub(crate) fn present<'de, D: serde::Deserializer<'de>, T: serde::Deserialize<'de>>(
    value: D,
) -> std::result::Result<Option<T>, D::Error> {
    T::deserialize(value).map(Some)
}
