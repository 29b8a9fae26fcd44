//! Reads the values in Cargo.toml with the command line's parsers, so that both take the same words.

use std::fmt::Display;
use std::str::FromStr;

use clap::ValueEnum;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

pub fn choice<'de, D: Deserializer<'de>, T: ValueEnum>(value: D) -> Result<Option<T>, D::Error> {
    let word = String::deserialize(value)?;
    T::from_str(&word, true).map(Some).map_err(|_| {
        let choices = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<_> = choices
            .map(|choice| format!("`{}`", choice.get_name()))
            .collect();
        D::Error::custom(format!(
            "unknown variant `{word}`, expected one of {}",
            names.join(", ")
        ))
    })
}

pub fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    value: D,
) -> Result<Option<T>, D::Error> {
    String::deserialize(value)?
        .parse()
        .map(Some)
        .map_err(D::Error::custom)
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum Words {
    One(String),
    Several(Vec<String>),
}

/// A list, or text with commas.
pub fn list<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<String>, D::Error> {
    Ok(match Words::deserialize(value)? {
        Words::One(text) => text.split(',').map(str::to_owned).collect(),
        Words::Several(items) => items,
    })
}

/// A program and its arguments: a list, or a line as a shell would split it.
pub fn command<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<String>, D::Error> {
    let words = match Words::deserialize(value)? {
        Words::One(line) => shlex::split(&line),
        Words::Several(words) => Some(words),
    };
    (words.filter(|words| !words.is_empty())).ok_or_else(|| {
        D::Error::custom("`described-by` is empty, or has a quote that is not closed")
    })
}
