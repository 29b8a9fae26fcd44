//! Lists the units of a model and what each holds.

use std::collections::HashMap;

use candle_core::quantized::QTensor;
use candle_core::{Device, Tensor};

use super::walk::{Cursor, PathSegment, dotted};
use crate::Shardable;
use crate::call::registry::Position;
use crate::visit::{Identity, Node, Visitor};
use crate::weights::Mapped;

/// What one unit holds.
#[derive(Default)]
pub(crate) struct Part {
    pub steps: Vec<PathSegment>,
    /// The steps, dotted. It is the same in every construction of the model.
    pub path: String,
    /// The full name of its type; none for a bare tensor.
    pub whole: Option<&'static str>,
    /// Each tensor, with the named fields that lead to it inside the unit.
    pub tensors: Vec<(Vec<&'static str>, Tensor)>,
    /// The address and size of each quantized tensor.
    pub quantized: Vec<(usize, u64)>,
    /// The addresses of its locks and cells.
    pub cells: Vec<usize>,
    /// The first device that it shows, which is where a call of it runs.
    pub device: Option<Device>,
    pub is_opaque: bool,
    /// Those of its closures and trait objects.
    pub identities: Vec<Identity>,
}

impl Part {
    /// Its place in its stack, if exactly one list is around it.
    pub fn position(&self) -> Option<Position> {
        let mut lists = self.steps.iter().filter_map(|step| {
            if let PathSegment::Item(position) = step {
                Some(*position)
            } else {
                None
            }
        });
        lists.next().filter(|_| lists.next().is_none())
    }

    /// Whether it is in a list of its own parent, with no split type in between.
    pub fn is_element(&self) -> bool {
        let mut own = self
            .steps
            .iter()
            .rev()
            .take_while(|step| !matches!(step, PathSegment::Owner(_)));
        own.any(|step| matches!(step, PathSegment::Item(_)))
    }
}

/// The parts of a model that hold anything, in the order of their fields.
pub(crate) fn parts_of<M: Shardable + ?Sized>(model: &M) -> Vec<Part> {
    let mut collector = Collector::default();
    model.__visit(&mut collector);
    let mut parts = collector.parts;
    // A hash map's order differs from run to run, and plans must not.
    let is_keyed = |part: &Part| {
        part.steps
            .iter()
            .position(|step| matches!(step, PathSegment::Key(_)))
    };
    for entries in parts.chunk_by_mut(|a, b| {
        is_keyed(a).is_some_and(|at| is_keyed(b) == Some(at) && a.steps[..at] == b.steps[..at])
    }) {
        entries.sort_by_cached_key(|part| {
            let key = is_keyed(part)
                .map(|at| dotted(&part.steps[at..=at]))
                .unwrap_or_default();
            (key.len(), key)
        });
    }
    parts
}

#[derive(Default)]
struct Collector {
    cursor: Cursor,
    parts: Vec<Part>,
    by_path: HashMap<String, usize>,
}

impl Collector {
    fn part(&mut self) -> &mut Part {
        let Self {
            cursor,
            parts,
            by_path,
        } = self;
        if parts.last().is_some_and(|last| last.steps == cursor.steps) {
            let last = parts.len() - 1;
            return &mut parts[last];
        }
        let path = dotted(&cursor.steps);
        let index = *by_path.entry(path.clone()).or_insert_with(|| {
            parts.push(Part {
                steps: cursor.steps.clone(),
                path,
                whole: cursor.whole(),
                ..Part::default()
            });
            parts.len() - 1
        });
        &mut parts[index]
    }
}

impl Visitor for Collector {
    fn enter(&mut self, node: Node<'_>) -> bool {
        if let (Node::Cell(cell), Some(_)) = (node, self.cursor.whole())
            && cell.may_hold_tensors()
        {
            self.part().cells.push(cell.address());
        }
        self.cursor.enter(node);
        true
    }

    fn leave(&mut self) {
        self.cursor.leave();
    }

    fn tensor(&mut self, tensor: &Tensor) {
        let fields = self.cursor.inner_fields();
        let part = self.part();
        part.device.get_or_insert_with(|| tensor.device().clone());
        part.tensors.push((fields, tensor.clone()));
    }

    fn device(&mut self, device: &Device) {
        if self.cursor.whole().is_some() {
            self.part().device.get_or_insert_with(|| device.clone());
        }
    }

    fn quantized(&mut self, tensor: &QTensor) {
        if let Some(stand_in) = Mapped::behind(tensor).and_then(|mapped| mapped.stand_in) {
            return self.tensor(&stand_in);
        }
        self.part().device.get_or_insert_with(|| tensor.device());
        self.part().quantized.push((
            std::ptr::from_ref(tensor).addr(),
            tensor.storage_size_in_bytes() as u64,
        ));
    }

    fn opaque(&mut self, identity: Option<Identity>) {
        self.part().identities.extend(identity);
        self.part().is_opaque = true;
    }
}
