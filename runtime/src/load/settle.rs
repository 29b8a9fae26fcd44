//! Moves what the constructor did not make on the device of the unit that holds it, such as a table made on the CPU.

use std::collections::HashMap;

use candle_core::{Device, Tensor};

use super::placement::PlannedDevices;
use crate::Shardable;
use crate::copies::{self, Region, Request, link_storages, name_of};
use crate::hardware::is_same_stream;
use crate::internals::{Watch, storage_address, stored_elements};
use crate::survey::{Cursor, PathSegment, Survey, dotted};
use crate::transfer::is_on;
use crate::visit::{Node, Visitor};

/// Gives each device one copy of what its units share, and corrects stored `Device` fields.
pub(super) fn settle<M: Shardable>(
    model: &mut M,
    survey: &Survey,
    placement: &PlannedDevices,
) -> crate::error::Result<()> {
    let mut settle = Settle {
        cursor: Cursor::default(),
        units: survey
            .units
            .iter()
            .zip(0..)
            .map(|(unit, index)| (unit.part.path.as_str(), index))
            .chain(
                survey
                    .followers
                    .iter()
                    .map(|(path, unit)| (path.as_str(), *unit)),
            )
            .collect(),
        survey,
        placement,
        wanted: 0,
        error: None,
    };
    model.__visit_mut(&mut settle);
    copies::end_pass();
    settle.error.map_or(Ok(()), Err)
}

struct Settle<'a> {
    cursor: Cursor,
    units: HashMap<&'a str, usize>,
    survey: &'a Survey,
    placement: &'a PlannedDevices,
    wanted: usize,
    error: Option<crate::Error>,
}

impl<'a> Settle<'a> {
    /// The current unit. What lies outside any goes with the first unit of the nearest split type that has one.
    fn unit(&self) -> usize {
        let steps = &self.cursor.steps;
        let child = self
            .cursor
            .child_path()
            .and_then(|path| self.units.get(path.as_str()));
        child
            .or_else(|| self.units.get(dotted(steps).as_str()))
            .copied()
            .unwrap_or_else(|| {
                let mut owners = (0..steps.len())
                    .rev()
                    .filter(|at| matches!(steps[*at], PathSegment::Owner(_)));
                owners
                    .find_map(|at| {
                        self.survey
                            .units
                            .iter()
                            .position(|unit| unit.part.steps.starts_with(&steps[..=at]))
                    })
                    .unwrap_or(0)
            })
    }

    fn target(&self) -> &'a Device {
        self.placement.device(self.unit())
    }

    /// Whether it must be replaced. A variable in a field of a split type may be there for an optimizer, which needs
    /// that very one, and the type's code bridges to wherever it is.
    fn is_astray(&self, tensor: &Tensor) -> bool {
        !is_on(tensor, self.target()) && (self.cursor.whole().is_some() || !tensor.is_variable())
    }

    fn name(&self) -> String {
        let fields = self.cursor.inner_fields().into_iter();
        format!(
            "`{}`",
            fields.fold(dotted(&self.cursor.steps), |name, field| name + "." + field)
        )
    }
}

/// Links a constructor's `variable.to_device(vb.device())`, which on one GPU is the variable itself.
fn link_moved_variable(tensor: &Tensor, name: &dyn Fn() -> String) {
    let steps = tensor.sorted_nodes();
    let Some(variable) = steps
        .last()
        .filter(|it| it.is_variable() && !is_on(it, tensor.device()))
    else {
        return;
    };
    let mut storages: Vec<_> = steps
        .iter()
        .map(|step| (storage_address(step), step.dtype(), stored_elements(step)))
        .collect();
    storages.dedup();
    if let [(_, dtype, Some(count @ 1..)), (_, same, Some(as_many))] = storages[..]
        && (dtype, count) == (same, as_many)
    {
        let name = name_of(tensor, &name());
        link_storages(
            Watch::new(variable),
            Watch::new(tensor),
            Region::run(0..count),
            name,
            false,
        );
    }
}

impl Visitor for Settle<'_> {
    fn enter(&mut self, node: Node<'_>) -> bool {
        self.cursor.enter(node);
        true
    }

    fn leave(&mut self) {
        self.cursor.leave();
    }

    fn tensor(&mut self, tensor: &Tensor) {
        if self.is_astray(tensor) {
            self.wanted += 1;
        } else if tensor.track_op() {
            link_moved_variable(tensor, &|| self.name());
        }
    }

    fn tensor_mut(&mut self, tensor: &mut Tensor) {
        if !self.is_astray(tensor) || self.error.is_some() {
            return self.tensor(tensor);
        }
        let place = || self.name();
        // All of the storage is copied, so that the views of it on one device share their copy.
        let widen = &|tensor: &Tensor| stored_elements(tensor).map(|count| Region::run(0..count));
        match copies::relocate(
            tensor,
            &Request {
                widen,
                ..Request::to(self.target(), &place)
            },
        ) {
            Ok(copy) => *tensor = copy,
            Err(error) => self.fail(error),
        }
    }

    fn destination(&self) -> Option<Device> {
        Some(self.target().clone())
    }

    fn device(&mut self, device: &Device) {
        self.wanted += usize::from(!is_same_stream(device, self.target()));
    }

    fn device_mut(&mut self, device: &mut Device) {
        device.clone_from(self.target());
    }

    fn edits(&self) -> bool {
        true
    }

    fn wanted(&self) -> usize {
        self.wanted
    }

    fn fail(&mut self, error: candle_core::Error) {
        if self.error.is_none() {
            self.error = Some(self.placement.failure(self.unit(), error));
        }
    }
}
