//! What the stored formats share.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::{PlanError, Result, refuse};

fn parse<T: DeserializeOwned>(what: &str, text: &str) -> Result<T> {
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|e| PlanError::invalid(format!("not a valid {what}: {e}")))
}

/// Reads a stored file of this kind, checking before anything else that its format is at most `newest`.
pub(crate) fn read<T: DeserializeOwned>(kind: &str, newest: u64, text: &str) -> Result<T> {
    #[derive(Deserialize)]
    #[serde(expecting = "a JSON object")]
    struct Head {
        format: Option<u64>,
        kind: Option<String>,
    }
    let head: Head = parse(kind, text)?;
    match (head.format, head.kind) {
        (None, _) => refuse!("not a {kind}: it has no `format` field"),
        (_, Some(other)) if other != kind => refuse!("this is a {other}, not a {kind}"),
        (Some(format), _) if (1..=newest).contains(&format) => parse(kind, text),
        (Some(other), _) => refuse!(
            "this {kind} has format {other}, and this release reads up to format {newest}; \
             upgrade shardable, or write the {kind} again"
        ),
    }
}

pub(crate) fn write(kind: &str, format: u64, body: &impl Serialize) -> String {
    #[derive(Serialize)]
    struct File<'a, T> {
        format: u64,
        kind: &'a str,
        #[serde(flatten)]
        body: &'a T,
    }
    pretty(&File { format, kind, body })
}

pub(crate) fn pretty(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("every key is a string") + "\n"
}

/// A JSON object that keeps its order and its repeated keys.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Object<V>(pub Vec<(String, V)>);

impl<V: Serialize> Serialize for Object<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Object<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries<V>(PhantomData<V>);
        impl<'de, V: Deserialize<'de>> Visitor<'de> for Entries<V> {
            type Value = Object<V>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a JSON object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Object<V>, A::Error> {
                let entries = std::iter::from_fn(|| map.next_entry().transpose());
                entries.collect::<Result<_, _>>().map(Object)
            }
        }
        deserializer.deserialize_map(Entries(PhantomData))
    }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
