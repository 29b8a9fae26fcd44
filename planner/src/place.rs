//! The places where a unit can be.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use crate::error::{PlanError, Result, refuse};

/// A GPU, host memory or the disk. In JSON it is a number, `"cpu"` or `"disk"`, as in accelerate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Place {
    /// The GPU with this ordinal.
    Gpu(usize),
    /// Host memory.
    Cpu,
    /// The checkpoint's own files.
    Disk,
}

impl Place {
    #[doc(hidden)]
    pub fn gpu(self) -> Option<usize> {
        match self {
            Self::Gpu(ordinal) => Some(ordinal),
            Self::Cpu | Self::Disk => None,
        }
    }

    pub(crate) fn from_json(value: &Value) -> Result<Self> {
        match value {
            Value::String(text) => text.parse(),
            other => {
                let text = other.to_string();
                text.strip_suffix(".0").unwrap_or(&text).parse()
            }
        }
    }
}

impl FromStr for Place {
    type Err = PlanError;

    /// Reads `0`, `cuda:0`, `gpu0`, `cpu` or `disk`.
    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        let ordinal = match name.strip_prefix("cuda").or(name.strip_prefix("gpu")) {
            Some("") => "0",
            Some(rest) => rest.trim_start_matches([':', ' ']),
            None => &name,
        };
        match (name.as_str(), ordinal.parse()) {
            ("cpu", _) => Ok(Self::Cpu),
            ("disk", _) => Ok(Self::Disk),
            (_, Ok(ordinal)) => Ok(Self::Gpu(ordinal)),
            _ => refuse!("`{text}` is not a device; write a GPU's number, `cpu` or `disk`"),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gpu(ordinal) => f.pad(&format!("GPU {ordinal}")),
            Self::Cpu => f.pad("CPU"),
            Self::Disk => f.pad("disk"),
        }
    }
}

impl Serialize for Place {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Gpu(ordinal) => ordinal.serialize(serializer),
            Self::Cpu => serializer.serialize_str("cpu"),
            Self::Disk => serializer.serialize_str("disk"),
        }
    }
}

impl<'de> Deserialize<'de> for Place {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_json(&Value::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
