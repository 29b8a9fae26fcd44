//! Remembers the copies of a tensor on other devices, and keeps them equal to it.

use candle_core::{Device, Error, Result, Tensor};

use crate::internals::{Watch, check_assumptions, has_no_clone};
use crate::transfer::{is_on, transfer};

/// Tensors and their copies on other devices. An entry is dropped when nothing else holds any of its tensors, or when
/// it has gone unused for a given number of calls.
#[derive(Default)]
pub(super) struct Copies {
    twins: Vec<Twins>,
    now: u64,
}

/// Equal tensors on different devices, the source first. On one device they would be one tensor.
struct Twins {
    held: Vec<(Tensor, Watch)>,
    last_used: u64,
}

fn watched(tensor: &Tensor) -> (Tensor, Watch) {
    (tensor.clone(), Watch::new(tensor))
}

impl Twins {
    fn contains(&self, tensor: &Tensor) -> bool {
        self.held.iter().any(|(held, _)| held.id() == tensor.id())
    }

    /// If one of them has been written in place, writes its values to the others.
    fn reconcile(&mut self) -> Result<()> {
        // A write elsewhere in the source's storage also marks the source as written, so a written copy is preferred.
        let Some(written) = self.held.iter().rposition(|(_, watch)| watch.is_written()) else {
            return Ok(());
        };
        let all: Vec<_> = self.held.drain(..).map(|(tensor, _)| tensor).collect();
        let values = all[written].detach();
        for (index, tensor) in all.into_iter().enumerate() {
            if index != written {
                // An unused copy, and one that cannot be written, are made again when they are next needed.
                if has_no_clone(&tensor) && index > 0 || !tensor.is_contiguous() && written == 0 {
                    continue;
                }
                overwrite(&tensor, &values)?;
            }
            self.held.push(watched(&tensor));
        }
        Ok(())
    }
}

fn overwrite(target: &Tensor, values: &Tensor) -> Result<()> {
    if !target.is_contiguous() {
        return Err(Error::Msg(format!(
            "a layer on another device wrote in place to a {:?} argument that is not contiguous, so the write cannot \
             be carried back: pass the whole tensor, and take the view inside the layer",
            target.shape()
        )));
    }
    let values = transfer(values, target.device())?
        .flatten_all()?
        .contiguous()?;
    target.detach().flatten_all()?.slice_set(&values, 0, 0)
}

impl Copies {
    pub const fn new() -> Self {
        Self {
            twins: Vec::new(),
            now: 0,
        }
    }

    /// The copy of `tensor` on `device`, made if there is none.
    pub fn get(&mut self, tensor: &Tensor, device: &Device) -> Result<Tensor> {
        check_assumptions()?;
        self.reconcile(tensor)?;
        let known = self.twins.iter().position(|twins| twins.contains(tensor));
        let index = known.unwrap_or_else(|| {
            self.twins.push(Twins {
                held: vec![watched(tensor)],
                last_used: 0,
            });
            self.twins.len() - 1
        });
        let twins = &mut self.twins[index];
        twins.last_used = self.now;
        if let Some((twin, _)) = twins.held.iter().find(|(held, _)| is_on(held, device)) {
            return Ok(twin.clone());
        }
        let twin = transfer(tensor, device)?;
        twins.held.push(watched(&twin));
        Ok(twin)
    }

    /// Makes a tensor and its twins equal again after a write, and tells whether it has any.
    pub fn reconcile(&mut self, tensor: &Tensor) -> Result<bool> {
        let twins = self.twins.iter_mut().find(|twins| twins.contains(tensor));
        twins.map_or(Ok(false), |twins| twins.reconcile().map(|()| true))
    }

    /// Counts a call, and drops the copies that nothing can ask for, or that the last `lifetime` calls did not.
    pub fn count_call(&mut self, lifetime: u64) {
        self.now += 1;
        self.twins.retain(|twins| {
            self.now - twins.last_used <= lifetime
                && !twins.held.iter().all(|(held, _)| has_no_clone(held))
        });
    }

    pub fn clear(&mut self) {
        self.twins.clear();
    }
}
