//! What the planner knows of a model.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::context_limit;
use crate::error::{Result, refuse};
use crate::json::{self, is_default};
use crate::size::MAX_BYTES;
use crate::{Child, Gguf};

/// A model's indivisible units in execution order, with the size of every tensor.
///
/// The loader writes one; `cargo shard-lint plan` plans from it without building the model.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Description {
    /// The units come from tensor names, not from the model's declarations.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) assumed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) element_bytes: Option<u8>,
    pub(crate) units: Vec<Unit>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) unused: Vec<TensorSpec>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) config: Option<Value>,
    /// The models that it is made of, if it is several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) parts: Vec<(String, Description)>,
    /// What the Python package says of a PyTorch model. With this, every name is one in the loaded model.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) python: Option<Value>,
    /// What llama.cpp reads in the file.
    #[serde(skip)]
    pub(crate) gguf: Option<Gguf>,
    /// The positions of units that share a GPU.
    #[serde(skip)]
    pub(crate) bonds: Vec<Vec<usize>>,
}

/// A part of a model that lives on one device.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Unit {
    /// Its checkpoint prefix, or its field path if it owns no weight. Unique in the model.
    pub name: String,
    /// The name of its Rust type.
    #[serde(rename = "type", default, skip_serializing_if = "String::is_empty")]
    pub type_name: String,
    /// The name of the list that it is an element of, and its index there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stack: Option<(String, usize)>,
    /// It must execute on the same device as the unit before it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub glued: bool,
    /// Its weights cannot be streamed, so it is stored where it executes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resident: bool,
    /// The bytes that its constructor needs besides its tensors, while it converts a weight.
    #[serde(default, skip_serializing_if = "is_default")]
    pub converting: u64,
    /// What it holds. A key that several units hold is charged once on each of their devices.
    pub tensors: Vec<TensorSpec>,
    /// The parts of it that may be placed apart.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Child>,
}

impl Unit {
    /// A unit outside any stack, that may be cut off and offloaded.
    pub fn new(name: impl Into<String>, tensors: Vec<TensorSpec>) -> Self {
        Self {
            name: name.into(),
            type_name: String::new(),
            stack: None,
            glued: false,
            resident: false,
            converting: 0,
            tensors,
            children: Vec::new(),
        }
    }

    pub(crate) fn weights(&self) -> impl Iterator<Item = &TensorSpec> + Clone {
        (self.tensors.iter()).filter(|tensor| tensor.kind != TensorKind::Buffer)
    }

    pub(crate) fn weight_bytes(&self) -> u64 {
        (self.weights().map(|weight| weight.bytes)).fold(0, u64::saturating_add)
    }
}

/// The stack with the most bytes, given the stack and the bytes of each unit.
pub(crate) fn heaviest_stack<'a>(
    units: impl Iterator<Item = (&'a Option<(String, usize)>, u64)>,
) -> Option<&'a str> {
    let mut stacks = BTreeMap::<&str, u64>::new();
    for (stack, bytes) in units {
        if let Some((stack, _)) = stack {
            let total = stacks.entry(stack).or_default();
            *total = total.saturating_add(bytes);
        }
    }
    let heaviest = stacks.into_iter().max_by_key(|&(_, bytes)| bytes);
    heaviest.map(|(stack, _)| stack)
}

/// One tensor of a unit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TensorSpec {
    /// A weight's checkpoint name, or any name that is unique to a buffer.
    pub key: String,
    /// Its size once loaded.
    pub bytes: u64,
    /// Its dimensions.
    pub shape: Vec<usize>,
    /// Where it comes from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kind: TensorKind,
    /// Whether another unit holds it, and this one is given it as an argument.
    #[serde(default, skip_serializing_if = "is_default")]
    pub borrowed: bool,
    /// The one of its unit's children that holds it, if any does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub child: Option<usize>,
}

impl TensorSpec {
    /// Describes a tensor.
    pub fn new(key: impl Into<String>, bytes: u64, shape: &[usize], kind: TensorKind) -> Self {
        Self {
            key: key.into(),
            bytes,
            shape: shape.to_vec(),
            kind,
            borrowed: false,
            child: None,
        }
    }
}

/// Where a tensor comes from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TensorKind {
    /// Read from the checkpoint.
    #[default]
    Weight,
    /// A weight that is loaded as a variable. It is never offloaded.
    Trainable,
    /// Computed by the constructor. It is never offloaded.
    Buffer,
}

impl Description {
    /// Describes a model by its units, in execution order.
    #[doc(hidden)]
    pub fn new(units: Vec<Unit>) -> Self {
        Self {
            assumed: false,
            element_bytes: None,
            units,
            unused: Vec::new(),
            config: None,
            parts: Vec::new(),
            python: None,
            gguf: None,
            bonds: Vec::new(),
        }
    }

    /// Lists the checkpoint's tensors that no unit holds, so that device maps can cover them.
    #[doc(hidden)]
    #[must_use]
    pub fn with_unused(mut self, unused: Vec<TensorSpec>) -> Self {
        self.unused = unused;
        self
    }

    /// Adds `config.json`, for estimates of a workload.
    #[doc(hidden)]
    #[must_use]
    pub fn with_config(mut self, config: Option<Value>) -> Self {
        self.config = config;
        self
    }

    /// Adds what a GGUF file says of its model, which a plan for llama.cpp needs.
    #[doc(hidden)]
    #[must_use]
    pub fn with_gguf(mut self, file: Gguf) -> Self {
        self.gguf = Some(file);
        self
    }

    /// Keeps the units of each bond on one GPU, however far apart they are, unless a device map parts them.
    #[doc(hidden)]
    #[must_use]
    pub fn with_bonds(mut self, bonds: Vec<Vec<usize>>) -> Self {
        self.bonds = bonds;
        self
    }

    /// What the Python package says of the model, if that described it.
    #[doc(hidden)]
    pub fn python(&self) -> Option<&Value> {
        self.python.as_ref()
    }

    /// Whether the model does as its config says. A Rust model's code may not.
    pub(crate) fn follows_config(&self) -> bool {
        self.assumed || self.python.is_some()
    }

    /// Sets the size of an element of the type that the model computes in.
    #[doc(hidden)]
    #[must_use]
    pub fn with_element_bytes(mut self, bytes: usize) -> Self {
        self.element_bytes = u8::try_from(bytes).ok();
        self
    }

    /// The units, in execution order.
    #[doc(hidden)]
    pub fn units(&self) -> &[Unit] {
        &self.units
    }

    /// The description as versioned JSON.
    pub fn to_json(&self) -> String {
        json::write("model description", 1, self)
    }

    /// Reads what [`to_json`](Self::to_json) wrote.
    pub fn from_json(text: &str) -> Result<Self> {
        let description: Self = json::read("model description", 1, text)?;
        description.validate()?;
        if !description.agrees_with_parts() {
            refuse!("the description's units are not those of its parts; write it again");
        }
        Ok(description)
    }

    /// The most tokens that the model takes, if its config says. Of several models, the longest counts.
    #[doc(hidden)]
    pub fn context_limit(&self) -> Option<usize> {
        let models = self.parts.iter().map(|(_, part)| part).chain([self]);
        models
            .filter_map(|model| context_limit(model.config.as_ref()))
            .max()
    }

    /// The stack with the most bytes.
    pub(crate) fn main_stack(&self) -> Option<&str> {
        heaviest_stack((self.units.iter()).map(|unit| (&unit.stack, unit.weight_bytes())))
    }

    pub(crate) fn tensor_count(&self) -> usize {
        self.units.iter().map(|unit| unit.tensors.len()).sum()
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let mut names = HashSet::with_capacity(self.units.len());
        let (mut sizes, mut total) = (HashMap::with_capacity(self.tensor_count()), 0u64);
        for unit in &self.units {
            if !names.insert(&unit.name) {
                refuse!("the description has two units named `{}`", unit.name);
            }
            for TensorSpec { key, bytes, .. } in &unit.tensors {
                if sizes.insert(key, bytes).is_some_and(|other| other != bytes) {
                    refuse!("the description gives `{key}` two different sizes");
                }
                total = total.saturating_add(*bytes);
            }
        }
        if total > MAX_BYTES {
            refuse!("the description's tensors add up to more than 4096 TiB");
        }
        self.validate_children()
    }
}
