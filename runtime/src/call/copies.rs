//! Remembers the copies of a tensor on other devices.

use candle_core::{Device, Result, Tensor, TensorId};

use crate::transfer::{free_in_order, is_on, transfer};

/// A tensor cannot be weakly referenced, so copies are dropped by age, which is counted in calls.
#[derive(Default)]
pub(super) struct Copies {
    twins: Vec<Twins>,
    now: u64,
}

/// Equal tensors on different devices.
struct Twins {
    source: TensorId,
    held: Vec<Tensor>,
    last_used: u64,
}

impl Drop for Twins {
    fn drop(&mut self) {
        self.held.drain(..).for_each(free_in_order);
    }
}

impl Copies {
    pub const fn new() -> Self {
        Self {
            twins: Vec::new(),
            now: 0,
        }
    }

    /// The twin of `tensor` on `device`. With `keep_source`, a twin can later be exchanged back for `tensor`.
    pub fn get(&mut self, tensor: &Tensor, device: &Device, keep_source: bool) -> Result<Tensor> {
        let id = tensor.id();
        let is_twin = |twins: &Twins| {
            twins.source == id || (keep_source && twins.held.iter().any(|held| held.id() == id))
        };
        let index = self.twins.iter().position(is_twin).unwrap_or_else(|| {
            let held = if keep_source {
                vec![tensor.clone()]
            } else {
                Vec::new()
            };
            self.twins.push(Twins {
                source: id,
                held,
                last_used: 0,
            });
            self.twins.len() - 1
        });
        let twins = &mut self.twins[index];
        twins.last_used = self.now;
        if let Some(twin) = twins.held.iter().find(|held| is_on(held, device)) {
            return Ok(twin.clone());
        }
        let twin = transfer(tensor, device)?;
        if keep_source {
            // It outlives the pass, so another thread's stream may read it.
            device.synchronize()?;
        }
        twins.held.push(twin.clone());
        Ok(twin)
    }

    /// Counts a call, and drops the copies that the last `lifetime` calls did not use.
    pub fn count_call(&mut self, lifetime: u64) {
        self.now += 1;
        self.twins
            .retain(|twins| self.now - twins.last_used <= lifetime);
    }

    pub fn clear(&mut self) {
        self.twins.clear();
    }
}
