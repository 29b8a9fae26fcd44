//! Device maps that users write.

mod keys;
mod patterns;
mod resolve;

use std::ops::RangeInclusive;
use std::str::FromStr;

use serde_json::Value;

use crate::error::{PlanError, Result, refuse};
use crate::json::Object;
use crate::{Place, pasted};

pub(crate) use resolve::{Pins, completed};

/// Pins some or all of a model to devices. The planner balances the rest around the pins.
///
/// ```
/// # use shardable_planner::{DeviceMap, Place};
/// let built = DeviceMap::new().layers(0..=10, Place::Gpu(0)).pin("lm_head", Place::Cpu);
/// assert_eq!(built, r#"{"0": "0-10", "lm_head": "cpu"}"#.parse()?);
/// # Ok::<(), shardable_planner::PlanError>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DeviceMap {
    prefixes: Vec<(String, Place)>,
    layers: Vec<(RangeInclusive<usize>, Place)>,
}

impl DeviceMap {
    /// A map that pins nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Pins everything under a checkpoint prefix. The longest prefix wins, `""` is the whole
    /// model, and a number may be a range or `*`, as in `encoder.block.0-5` and `model.layers.*.mlp.experts`.
    #[must_use]
    pub fn pin(mut self, prefix: impl Into<String>, place: Place) -> Self {
        self.prefixes.push((prefix.into(), place));
        self
    }

    /// Pins layers by index, in the heaviest stack and in any other stack of the same length.
    #[must_use]
    pub fn layers(mut self, layers: RangeInclusive<usize>, place: Place) -> Self {
        self.layers.push((layers, place));
        self
    }

    fn from_json(text: &str) -> Result<Self> {
        let entries = pasted::dict::<Object<Value>>("device map", text)?.0;
        if entries
            .iter()
            .any(|(key, value)| key == "device_map" && value.is_object())
        {
            #[derive(serde::Deserialize)]
            struct Wrapper {
                device_map: Object<Value>,
            }
            return Self::from_entries(pasted::dict::<Wrapper>("device map", text)?.device_map.0);
        }
        Self::from_entries(entries)
    }

    fn from_entries(entries: Vec<(String, Value)>) -> Result<Self> {
        let mut map = Self::new();
        for (key, value) in entries {
            let in_entry = |e| PlanError::invalid(format!("device map entry `{key}`: {e}"));
            let lists_layers = match &value {
                Value::String(text) => {
                    text.contains(['-', '–', ',']) && key.parse::<Place>().is_ok()
                }
                other => other.is_array(),
            };
            if !lists_layers {
                map = map.pin(key.trim(), Place::from_json(&value).map_err(in_entry)?);
                continue;
            }
            let place = key.parse().map_err(in_entry)?;
            for item in value
                .as_array()
                .map_or(std::slice::from_ref(&value), Vec::as_slice)
            {
                let text = item
                    .as_str()
                    .map_or_else(|| item.to_string(), str::to_owned);
                for range in text.split(',') {
                    map = map.layers(parse_range(range).map_err(in_entry)?, place);
                }
            }
        }
        Ok(map)
    }

    fn from_list(text: &str) -> Result<Self> {
        let (mut map, mut place) = (Self::new(), None);
        for entry in text
            .split([',', '\n'])
            .filter(|entry| !entry.trim().is_empty())
        {
            let range = match entry.split_once('=') {
                Some((device, range)) => {
                    place = Some(device.parse()?);
                    range
                }
                None => entry,
            };
            let Some(place) = place else {
                refuse!(
                    "`{}` is not a device map; write a JSON object such as \
                     {{\"model.layers.0\": 0}}, or layers for each device, as in `0=0-15,1=16-31`",
                    entry.trim()
                );
            };
            map = map.layers(parse_range(range)?, place);
        }
        if place.is_none() {
            refuse!("the device map is empty");
        }
        Ok(map)
    }
}

/// Reads `7` or `0-10`, which includes both ends.
fn parse_range(text: &str) -> Result<RangeInclusive<usize>> {
    let text = text.trim();
    let (first, last) = text.split_once(['-', '–']).unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => refuse!("`{text}` is not a range of layers; write first and last, as in `0-10`"),
    }
}

impl FromStr for DeviceMap {
    type Err = PlanError;

    /// Reads accelerate's JSON or Python dict (`{"model.layers.0": 0}`), a plan's JSON, or layers for each
    /// device (`{"0": [0, 1], "1": "2-5"}` or `0=0-1,1=2-5`).
    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        if pasted::is_dict(text) {
            Self::from_json(text)
        } else {
            Self::from_list(text)
        }
    }
}
