//! Settings of `config.json`. Numbers and flags may have been saved as text.

use serde_json::Value;

/// The first of these settings that the config has, at its top or in its text model's part.
pub(crate) fn setting<'a>(config: Option<&'a Value>, keys: &[&str]) -> Option<&'a Value> {
    let scopes = [config?, &config?["text_config"]].into_iter();
    let mut values = scopes.flat_map(|scope| keys.iter().map(move |&key| &scope[key]));
    values.find(|value| !value.is_null())
}

/// A size or a count.
pub(crate) fn number(config: Option<&Value>, keys: &[&str]) -> Option<f64> {
    let value = setting(config, keys)?;
    let number = value
        .as_f64()
        .or_else(|| value.as_str()?.trim().parse().ok());
    number.filter(|number| number.is_finite() && *number >= 1.0)
}

pub(crate) fn flag(config: Option<&Value>, key: &str) -> Option<bool> {
    let value = setting(config, &[key])?;
    (value.as_bool()).or_else(|| value.as_str()?.trim().to_lowercase().parse().ok())
}
