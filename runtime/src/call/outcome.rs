//! Keeps a result from pointing into an offload buffer, which the next layers overwrite.

use candle_core::{Error, Result, Tensor};

use super::Call;
use crate::Shardable;
use crate::offload::Lease;
use crate::visit::Visitor;

impl Call {
    /// Copies the views of offloaded weights in a result. A borrowed one cannot be replaced, and is an error.
    pub(super) fn detach<T: Shardable>(&self, result: &mut T) -> Result<()> {
        let Some(lease) = &self.lease else {
            return Ok(());
        };
        let mut detach = Detach {
            lease,
            wanted: 0,
            failed: false,
            error: None,
        };
        result.__visit_mut(&mut detach);
        match detach.error {
            Some(error) => Err(error),
            None if detach.failed => Err(Error::Msg(format!(
                "`{}` is offloaded, and lent out a weight that the next layers overwrite: \
                 return a clone of the tensor, or keep the unit resident in the device map",
                lease.unit_name()
            ))),
            None => Ok(()),
        }
    }

    pub(super) fn take_error(&self) -> Error {
        self.error
            .take()
            .unwrap_or_else(|| Error::Msg("a call was skipped for no reason".into()))
    }
}

struct Detach<'a> {
    lease: &'a Lease,
    wanted: usize,
    failed: bool,
    error: Option<Error>,
}

impl Visitor for Detach<'_> {
    fn tensor(&mut self, tensor: &Tensor) {
        self.wanted += usize::from(self.lease.backs(tensor));
    }

    fn tensor_mut(&mut self, tensor: &mut Tensor) {
        if self.lease.backs(tensor) {
            match tensor.force_contiguous() {
                Ok(copy) => *tensor = copy,
                Err(error) => self.error = Some(error),
            }
        }
    }

    fn wanted(&self) -> usize {
        self.wanted
    }

    fn fail(&mut self, _: Error) {
        self.failed = true;
    }
}
