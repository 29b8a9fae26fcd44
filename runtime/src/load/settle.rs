//! Moves what the constructor did not make on the device of the unit that holds it, such as a table made on the CPU.

use std::collections::{HashMap, HashSet};

use candle_core::{Device, DeviceLocation, Result, Tensor, TensorId, Var};

use super::placement::PlannedDevices;
use crate::Shardable;
use crate::call::model::Mirror;
use crate::hardware::is_same_stream;
use crate::internals::storage_address;
use crate::survey::{Cursor, PathSegment, Survey, dotted};
use crate::transfer::{is_on, transfer};
use crate::visit::{Node, Visitor};

/// Gives each device one copy of what its units share, and corrects stored `Device` fields.
///
/// It returns the copies of variables, which must be refreshed after each step of an optimizer.
pub(super) fn settle<M: Shardable>(
    model: &mut M,
    survey: &Survey,
    placement: &PlannedDevices,
    variables: &[(String, Var)],
) -> crate::error::Result<Vec<Mirror>> {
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
        variables: variables
            .iter()
            .map(|(_, variable)| storage_address(variable))
            .collect(),
        copies: HashMap::new(),
        mirrors: Vec::new(),
        wanted: 0,
        error: None,
    };
    model.__visit_mut(&mut settle);
    settle.error.map_or(Ok(settle.mirrors), Err)
}

struct Settle<'a> {
    cursor: Cursor,
    units: HashMap<&'a str, usize>,
    survey: &'a Survey,
    placement: &'a PlannedDevices,
    /// The addresses of their storage.
    variables: HashSet<usize>,
    copies: HashMap<(TensorId, DeviceLocation), Tensor>,
    mirrors: Vec<Mirror>,
    wanted: usize,
    error: Option<crate::Error>,
}

impl<'a> Settle<'a> {
    /// The current unit. What lies outside any goes with the first unit of the nearest split type that has one.
    fn unit(&self) -> usize {
        let steps = &self.cursor.steps;
        self.units
            .get(dotted(steps).as_str())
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

    fn copy(&mut self, tensor: &Tensor, device: &Device) -> Result<Tensor> {
        let key = (tensor.id(), device.location());
        if let Some(copy) = self.copies.get(&key) {
            return Ok(copy.clone());
        }
        // The caller's variable may be on their own handle of the GPU.
        let is_callers = tensor.is_variable() && tensor.device().location() == device.location();
        let copy = if is_callers || self.variables.contains(&storage_address(tensor)) {
            let copy = transfer(&tensor.contiguous()?, device)?;
            self.mirrors.push(Mirror {
                source: tensor.clone(),
                copy: copy.clone(),
            });
            copy
        } else {
            transfer(&tensor.detach(), device)?
        };
        self.copies.insert(key, copy.clone());
        Ok(copy)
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
        self.device(tensor.device());
    }

    fn tensor_mut(&mut self, tensor: &mut Tensor) {
        let device = self.target();
        if !is_on(tensor, device) && self.error.is_none() {
            match self.copy(tensor, device) {
                Ok(copy) => *tensor = copy,
                Err(error) => self.fail(error),
            }
        }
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
