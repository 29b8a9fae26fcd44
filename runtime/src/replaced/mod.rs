//! Offloads the tensors that have replaced offloaded weights, so that a device's budget still holds.
//!
//! Nothing tells of an assignment. So the model is looked over whenever it is at hand: as a `#[shardable]` method
//! starts, after the statements in one that may change a layer, and when `Loaded` is used after being lent mutably.

mod weights;

use std::any::type_name;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, RwLock};

pub(crate) use self::weights::{OffloadedUnit, OffloadedWeights};
use crate::Shardable;
use crate::sync::{lock, read, write};
use crate::traits::addresses_of;
use crate::visit::Visitor;

/// The loaded models that have offloaded units.
static MODELS: RwLock<Vec<Arc<Mutex<OffloadedWeights>>>> = RwLock::new(Vec::new());

/// How many there are. It is all that a program without offload ever reads.
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// Offloads the replacements in a value, if it is an offloaded model or a field of one.
#[inline]
pub(crate) fn look_over<T: Shardable + ?Sized>(value: &T) {
    if COUNT.load(Ordering::Relaxed) > 0 {
        // A method's receiver comes behind references, and a field may be a pointer itself.
        let name = type_name::<T>()
            .trim_start_matches('&')
            .trim_start_matches("mut ");
        let addresses = [addresses_of(value).start, value.__addresses().start];
        look_at(addresses, name, &|visitor| value.__visit(visitor));
    }
}

fn look_at(addresses: [usize; 2], name: &'static str, visit: &dyn Fn(&mut dyn Visitor)) {
    for model in read(&MODELS).iter() {
        let mut model = lock(model);
        if let Some(path) = addresses
            .iter()
            .find_map(|address| model.path_of((*address, name)))
        {
            return model.update(&path, visit);
        }
    }
}

/// Has a model looked over until this is dropped.
pub(crate) struct Watched {
    model: Arc<Mutex<OffloadedWeights>>,
    /// Whether it has been lent mutably since `catch_up`.
    is_lent: AtomicBool,
}

impl Watched {
    pub fn new(weights: OffloadedWeights) -> Self {
        let model = Arc::new(Mutex::new(weights));
        write(&MODELS).push(model.clone());
        COUNT.fetch_add(1, Ordering::Relaxed);
        Self {
            model,
            is_lent: false.into(),
        }
    }

    pub fn lend(&mut self) {
        *self.is_lent.get_mut() = true;
    }

    /// Looks over the whole model if it has been lent.
    pub fn catch_up(&self, visit: &dyn Fn(&mut dyn Visitor)) {
        if self.is_lent.swap(false, Ordering::Relaxed) {
            lock(&self.model).update("", visit);
        }
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        write(&MODELS).retain(|model| !Arc::ptr_eq(model, &self.model));
        COUNT.fetch_sub(1, Ordering::Relaxed);
    }
}
