//! Lists the units of a model and what each holds.

use std::collections::{BTreeMap, HashMap};

use candle_core::quantized::QTensor;
use candle_core::{Device, Tensor};

use super::walk::{Cursor, PathSegment, dotted};
use crate::Shardable;
use crate::call::registry::Position;
use crate::visit::{Identity, Node, Role, Visitor};
use crate::weights::Mapped;

/// What one unit holds.
#[derive(Default)]
pub(crate) struct Part {
    pub steps: Vec<PathSegment>,
    /// The steps, dotted. It is the same in every construction of the model.
    pub path: String,
    /// The full name of its type; none for a bare tensor.
    pub whole: Option<&'static str>,
    pub tensors: Vec<Shown>,
    pub quantized: Vec<ShownBlocks>,
    /// The addresses of its locks and cells.
    pub cells: Vec<usize>,
    /// The first device that it shows, which is where a call of it runs.
    pub device: Option<Device>,
    pub is_opaque: bool,
    /// Those of its closures and trait objects.
    pub identities: Vec<Identity>,
    /// A kernel that it calls, and that has no path for the CPU.
    pub gpu_kernel: Option<&'static str>,
    pub children: Vec<ChildPart>,
}

/// A tensor of a unit.
pub(crate) struct Shown {
    /// The named fields that lead to it inside the unit.
    pub fields: Vec<&'static str>,
    pub tensor: Tensor,
    /// The one of the unit's children that holds it.
    pub child: Option<usize>,
}

/// A quantized tensor of a unit.
pub(crate) struct ShownBlocks {
    pub address: usize,
    pub bytes: u64,
    /// The weight that it is, if its blocks are still in their file.
    pub mapped: Option<Mapped>,
    pub child: Option<usize>,
}

/// A field of a unit that is declared `apart`, or one element of it.
pub(crate) struct ChildPart {
    /// The steps from the unit.
    pub steps: Vec<PathSegment>,
    /// Its dotted path in the model.
    pub path: String,
    /// The full name of its type; none for a bare tensor.
    pub whole: Option<&'static str>,
    /// How many matrices it has, if it is a bare tensor of three dimensions.
    pub stacked: Option<usize>,
    /// The addresses of its locks and cells.
    pub cells: Vec<usize>,
    pub gpu_kernel: Option<&'static str>,
    /// Whether it must stay with its unit after all.
    pub is_bound: bool,
}

impl Part {
    /// Makes a part of each child that `is_cut`, with that child's tensors, and gives it with the child's index.
    pub fn cut(&mut self, is_cut: impl Fn(usize, &ChildPart) -> bool) -> BTreeMap<usize, Self> {
        let chosen = self
            .children
            .iter()
            .enumerate()
            .filter(|(index, child)| is_cut(*index, child));
        let part_of = |child: &ChildPart| Self {
            steps: self.steps.clone(),
            path: child.path.clone(),
            whole: child.whole.or(self.whole),
            device: self.device.clone(),
            gpu_kernel: child.gpu_kernel,
            ..Self::default()
        };
        let mut parts: BTreeMap<_, _> = chosen
            .map(|(index, child)| (index, part_of(child)))
            .collect();
        for shown in std::mem::take(&mut self.tensors) {
            let holder = shown.child.and_then(|child| parts.get_mut(&child));
            holder.unwrap_or(self).tensors.push(shown);
        }
        for blocks in std::mem::take(&mut self.quantized) {
            let holder = blocks.child.and_then(|child| parts.get_mut(&child));
            holder.unwrap_or(self).quantized.push(blocks);
        }
        let mut others = self
            .children
            .iter()
            .enumerate()
            .filter(|(index, _)| !parts.contains_key(index));
        self.gpu_kernel = self
            .gpu_kernel
            .or(others.find_map(|(_, child)| child.gpu_kernel));
        parts
    }

    pub fn shown(&self) -> impl Iterator<Item = &Tensor> {
        self.tensors.iter().map(|shown| &shown.tensor)
    }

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
    /// What the type that is entered next has told of itself.
    draws: bool,
    gpu_kernel: Option<&'static str>,
}

impl Collector {
    fn part(&mut self) -> &mut Part {
        let Self {
            cursor,
            parts,
            by_path,
            ..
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

    /// The index of the child that the walk is in, among those of its part.
    fn child_index(&mut self) -> Option<usize> {
        let (steps, whole) = (
            self.cursor.child_steps()?.to_vec(),
            self.cursor.child_type(),
        );
        let part = self.part();
        if part.children.last().is_none_or(|last| last.steps != steps) {
            part.children.push(ChildPart {
                path: dotted(&[&part.steps[..], &steps].concat()),
                steps,
                whole,
                stacked: None,
                cells: Vec::new(),
                gpu_kernel: None,
                is_bound: false,
            });
        }
        Some(part.children.len() - 1)
    }

    fn child(&mut self) -> Option<&mut ChildPart> {
        let index = self.child_index()?;
        Some(&mut self.part().children[index])
    }

    /// Keeps the current child with its unit, if there is one.
    fn bind_child(&mut self) {
        self.child()
            .into_iter()
            .for_each(|child| child.is_bound = true);
    }
}

impl Visitor for Collector {
    fn enter(&mut self, node: Node<'_>) -> bool {
        if let (Node::Cell(cell), Some(_)) = (node, self.cursor.whole())
            && cell.may_hold_tensors()
        {
            self.part().cells.push(cell.address());
            self.child()
                .into_iter()
                .for_each(|child| child.cells.push(cell.address()));
        }
        self.cursor.enter(node);
        // A unit's draws come from one generator.
        if std::mem::take(&mut self.draws) {
            self.bind_child();
        }
        if let Some(kernel) = self
            .gpu_kernel
            .take()
            .filter(|_| self.cursor.whole().is_some())
        {
            match self.child() {
                Some(child) => child.gpu_kernel = Some(kernel),
                None => self.part().gpu_kernel = Some(kernel),
            }
        }
        true
    }

    fn draws(&mut self, _: Role) {
        self.draws = true;
    }

    fn needs_gpu(&mut self, kernel: &'static str) {
        self.gpu_kernel = Some(kernel);
    }

    fn leave(&mut self) {
        self.cursor.leave();
    }

    fn tensor(&mut self, tensor: &Tensor) {
        let (fields, child) = (self.cursor.inner_fields(), self.child_index());
        let part = self.part();
        part.device.get_or_insert_with(|| tensor.device().clone());
        part.tensors.push(Shown {
            fields,
            tensor: tensor.clone(),
            child,
        });
        if let Some(bare) = self.child().filter(|child| child.whole.is_none()) {
            bare.stacked = tensor.dims3().ok().map(|(count, ..)| count);
        }
    }

    fn device(&mut self, device: &Device) {
        if self.cursor.whole().is_some() {
            self.part().device.get_or_insert_with(|| device.clone());
        }
    }

    fn quantized(&mut self, tensor: &QTensor) {
        let mapped = Mapped::behind(tensor);
        match mapped.as_ref().map(|mapped| &mapped.stand_in) {
            Some(Some(stand_in)) => return self.tensor(stand_in),
            Some(None) if self.cursor.child_steps().is_some() => {}
            _ => _ = self.part().device.get_or_insert_with(|| tensor.device()),
        }
        let child = self.child_index();
        self.part().quantized.push(ShownBlocks {
            address: std::ptr::from_ref(tensor).addr(),
            bytes: tensor.storage_size_in_bytes() as u64,
            mapped,
            child,
        });
    }

    fn opaque(&mut self, identity: Option<Identity>) {
        self.part().identities.extend(identity);
        self.part().is_opaque = true;
        self.bind_child();
    }
}
