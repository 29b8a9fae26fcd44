//! Tells the tensors that are on the CPU under every plan from those that are there only with a layer.
//!
//! On one GPU, a bridge from one of the first kind gives a copy, and a bridge from one of the second gives the tensor
//! itself. So it matters only to a model that computes on both the CPU and a GPU.

use std::sync::Mutex;

use candle_core::Tensor;

use crate::internals::{Watch, storage_address};
use crate::sync::lock;

/// What callers have passed on the CPU, and what a model has moved there by name.
static STORAGES: Mutex<Vec<Watch>> = Mutex::new(Vec::new());

pub(super) fn note_on_host(tensor: &Tensor) {
    let (mut storages, address) = (lock(&STORAGES), storage_address(tensor));
    storages.retain(|known| known.holders() > 0 && known.address() != address);
    storages.push(Watch::new(tensor));
}

pub(super) fn is_on_host(tensor: &Tensor) -> bool {
    let address = storage_address(tensor);
    (lock(&STORAGES).iter()).any(|known| known.address() == address)
}
