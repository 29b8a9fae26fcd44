//! Lists the tensors of a model by where they are, so that two moments or two builds of it can be compared.

use std::collections::HashMap;
use std::fmt::{self, Write};

use candle_core::Tensor;
use candle_core::quantized::QTensor;

use crate::visit::{Identity, Node, Slot, Visitor};

/// Where a tensor is in a model.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TensorPath {
    /// The fields, indices and keys that lead to it, such as `layers.3.gate`.
    pub dotted: String,
    /// How many tensors before it have the same steps, as in a layer that names none of its own.
    pub number: usize,
}

impl fmt::Display for TensorPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.dotted.is_empty() {
            "model"
        } else {
            &self.dotted
        })
    }
}

/// A tensor of a model.
pub(crate) struct Held {
    pub path: TensorPath,
    /// The full name of the innermost type around it.
    pub holder: &'static str,
    pub is_in_cell: bool,
    pub tensor: Tensor,
}

impl Held {
    /// Whether it is a weight whatever its origin, being in one of candle's layers or ours.
    pub fn is_in_layer(&self) -> bool {
        is_layer(self.holder)
    }

    /// Whether it is in one of candle's caches or recurrent states.
    pub fn is_in_cache(&self) -> bool {
        is_cache(self.holder)
    }
}

fn is_cache(name: &str) -> bool {
    name.starts_with("candle_nn::kv_cache::")
        || (name.starts_with("candle_nn::rnn::") && name.ends_with("State"))
}

fn is_layer(name: &str) -> bool {
    let modules = ["candle_nn::", "candle_core::quantized::", "shardable::"];
    modules.iter().any(|module| name.starts_with(module)) && !is_cache(name)
}

/// The address of a value and the name of its type, which tells it from its own first field.
pub(crate) type Location = (usize, &'static str);

/// What a walk over a model, or over a part of one, finds.
#[derive(Default)]
pub(crate) struct Holdings {
    pub tensors: Vec<Held>,
    /// The dotted path and the size of each quantized tensor.
    pub quantized: Vec<(String, u64)>,
    /// The closures and opaque values at each dotted path.
    pub opaque: HashMap<String, Vec<Option<Identity>>>,
    /// The location and the dotted path of each field and element that has a tensor in it.
    pub fields: Vec<(Location, String)>,
    /// The name of the first type that was met.
    pub outermost: Option<&'static str>,
}

impl Holdings {
    /// `dotted` is the path of the value that `visit` walks.
    pub fn of(dotted: &str, visit: impl FnOnce(&mut dyn Visitor)) -> Self {
        let mut walk = Walk {
            dotted: dotted.into(),
            ..Walk::default()
        };
        visit(&mut walk);
        walk.found
    }
}

#[derive(Default)]
struct Walk {
    dotted: String,
    open: Vec<Open>,
    counts: HashMap<String, usize>,
    found: Holdings,
}

/// A node that the walk is inside.
#[derive(Clone, Copy, Default)]
struct Open {
    /// The length of the dotted path outside it.
    outer_length: usize,
    tensors_before: usize,
    holder: &'static str,
    is_in_cell: bool,
    location: Option<Location>,
}

impl Walk {
    fn innermost(&self) -> Open {
        self.open.last().copied().unwrap_or_default()
    }
}

impl Visitor for Walk {
    fn enter(&mut self, node: Node<'_>) -> bool {
        let mut open = Open {
            outer_length: self.dotted.len(),
            tensors_before: self.found.tensors.len(),
            location: None,
            ..self.innermost()
        };
        let dot = if self.dotted.is_empty() { "" } else { "." };
        // Writing to a string cannot fail.
        match node {
            Node::Item { index, .. } => _ = write!(self.dotted, "{dot}{index}"),
            Node::Entry(key) => {
                _ = write!(self.dotted, "{dot}{}", format!("{key:?}").replace('"', ""))
            }
            Node::Type(name, _) => {
                open.holder = name;
                self.found.outermost.get_or_insert(name);
            }
            Node::Cell(_) => open.is_in_cell = true,
            _ => {
                if let Some(name) = node.field_name() {
                    _ = write!(self.dotted, "{dot}{name}");
                }
            }
        }
        self.open.push(open);
        true
    }

    fn leave(&mut self) {
        let Some(open) = self.open.pop() else { return };
        if let Some(location) = open.location
            && self.found.tensors.len() > open.tensors_before
        {
            self.found.fields.push((location, self.dotted.clone()));
        }
        self.dotted.truncate(open.outer_length);
    }

    fn slot(&mut self, slot: Slot) {
        // candle's own types are walked through copies of their fields.
        if let Some(open) = self
            .open
            .last_mut()
            .filter(|open| !is_layer(open.holder) && !is_cache(open.holder))
        {
            open.location = Some((slot.addresses.start, slot.type_name));
        }
    }

    fn tensor(&mut self, tensor: &Tensor) {
        let Open {
            holder, is_in_cell, ..
        } = self.innermost();
        let count = self.counts.entry(self.dotted.clone()).or_default();
        let path = TensorPath {
            dotted: self.dotted.clone(),
            number: *count,
        };
        *count += 1;
        self.found.tensors.push(Held {
            path,
            holder,
            is_in_cell,
            tensor: tensor.clone(),
        });
    }

    fn opaque(&mut self, identity: Option<Identity>) {
        self.found
            .opaque
            .entry(self.dotted.clone())
            .or_default()
            .push(identity);
    }

    fn quantized(&mut self, tensor: &QTensor) {
        self.found
            .quantized
            .push((self.dotted.clone(), tensor.storage_size_in_bytes() as u64));
    }
}
