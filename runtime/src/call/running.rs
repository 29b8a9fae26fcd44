//! The routed calls of whole values that are in progress on this thread. One may call its own parts, and its children
//! that live elsewhere.

use std::cell::RefCell;
use std::sync::Arc;

use candle_core::Device;

use super::registry::LoadedUnit;

thread_local! {
    static CALLS: RefCell<Vec<(Device, Option<Arc<LoadedUnit>>)>> = const { RefCell::new(Vec::new()) };
}

/// Lives as long as a callee runs.
pub(super) struct Running(());

impl Running {
    pub fn begin(device: &Device, unit: Option<&Arc<LoadedUnit>>) -> Self {
        CALLS.with_borrow_mut(|calls| calls.push((device.clone(), unit.cloned())));
        Self(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ended = CALLS.with_borrow_mut(Vec::pop);
    }
}

/// The device of the innermost one.
pub(super) fn device() -> Option<Device> {
    CALLS.with_borrow(|calls| calls.last().map(|(device, _)| device.clone()))
}

/// Whether the innermost one is of this unit.
pub(super) fn is_in(unit: &Arc<LoadedUnit>) -> bool {
    CALLS.with_borrow(
        |calls| matches!(calls.last(), Some((_, Some(running))) if Arc::ptr_eq(running, unit)),
    )
}
