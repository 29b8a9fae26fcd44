//! Seeds the generators of GPUs.
//!
//! candle starts every handle from one seed, so layers on several GPUs would draw the same numbers. Each of the loader's
//! handles therefore gets a seed of its own. A handle whose seed is neither candle's nor ours has been seeded by the
//! user, who wants a run to repeat.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use candle_core::{Device, Result};

use crate::sync::lock;

const CANDLES_SEED: u64 = 299_792_458;

/// For each of the loader's handles, the seed that we last left it with.
static OURS: Mutex<Vec<(Device, u64)>> = Mutex::new(Vec::new());

/// Another seed, which is as good as unrelated to this one and to those with other salts. It is SplitMix64's finaliser.
fn derive(seed: u64, salt: u64) -> u64 {
    let mut bits = seed ^ salt.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ (bits >> 31)
}

/// A seed that this process has not used, and that is the same in each of its runs.
fn unused_seed() -> u64 {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    derive(CANDLES_SEED, COUNT.fetch_add(1, Ordering::Relaxed))
}

/// Gives one of the loader's handles numbers of its own.
pub(super) fn scatter(gpu: &Device) -> Result<()> {
    let (seed, mut ours) = (unused_seed(), lock(&OURS));
    ours.retain(|(known, _)| !known.same_device(gpu));
    ours.push((gpu.clone(), seed));
    gpu.set_seed(seed)
}

/// The seed that the user gave a handle, or the one that has followed from it.
fn users_seed(device: &Device) -> Option<u64> {
    let seed = device
        .is_cuda()
        .then(|| device.get_current_seed().ok())
        .flatten()?;
    let is_ours = lock(&OURS)
        .iter()
        .any(|(known, ours)| *ours == seed && known.same_device(device));
    (seed != CANDLES_SEED && !is_ours).then_some(seed)
}

/// The seeds of one pass. They follow from the user's latest seed and from the order of the calls, and so from no plan.
#[derive(Default)]
pub(crate) struct Seeds {
    /// The caller's handle, and those of the models.
    handles: Vec<Handle>,
    /// The index of the one that the user has seeded, and that seed.
    source: Option<(usize, u64)>,
    count: u64,
    draws_between_calls: bool,
}

struct Handle {
    device: Device,
    is_models: bool,
    /// Its seed when it was last looked at, unless the user had set that.
    known: Option<u64>,
}

impl Seeds {
    /// Adds a model's GPUs. A seed from before the pass counts if it is on one of `entrances`, the first of them first.
    pub fn cover<'d>(
        &mut self,
        entrances: impl Iterator<Item = &'d Device>,
        devices: &'d [Device],
        draws_between_calls: bool,
    ) {
        let mut has_seed = self.source.is_some();
        let all = entrances
            .map(|device| (device, true))
            .chain(devices.iter().map(|device| (device, false)));
        for (device, is_entrance) in all.filter(|(device, _)| device.is_cuda()) {
            let is_models = devices.iter().any(|own| own.same_device(device));
            if let Some(handle) = self
                .handles
                .iter_mut()
                .find(|it| it.device.same_device(device))
            {
                handle.is_models |= is_models;
                continue;
            }
            let is_source = is_entrance && !has_seed && users_seed(device).is_some();
            has_seed |= is_source;
            let known = device.get_current_seed().ok().filter(|_| !is_source);
            self.handles.push(Handle {
                device: device.clone(),
                is_models,
                known,
            });
        }
        self.draws_between_calls |= draws_between_calls;
    }

    pub fn advance_between_calls(&mut self) -> Result<()> {
        if self.draws_between_calls {
            self.advance(None)
        } else {
            Ok(())
        }
    }

    /// Gives the next seed to the one device that may draw next, or to all if that is not known.
    pub fn advance(&mut self, device: Option<&Device>) -> Result<()> {
        self.notice_seed()?;
        let Some((_, seed)) = self.source else {
            return Ok(());
        };
        self.count += 1;
        let may_draw = |it: &&mut Handle| {
            it.is_models && device.is_none_or(|only| only.location() == it.device.location())
        };
        self.handles
            .iter_mut()
            .filter(may_draw)
            .try_for_each(|handle| handle.set(derive(seed, self.count)))
    }

    /// Starts from a seed that the user has set. Their handle gets another, so that the same one is noticed again.
    fn notice_seed(&mut self) -> Result<()> {
        for (at, handle) in self.handles.iter_mut().enumerate() {
            let seed = handle.device.get_current_seed()?;
            if handle.known != Some(seed) {
                (self.source, self.count) = (Some((at, seed)), 0);
                handle.set(derive(seed, 0))?;
            }
        }
        Ok(())
    }

    /// Leaves the user's handle with the seed of the next pass.
    pub fn finish(mut self) -> Result<()> {
        self.notice_seed()?;
        let Some((source, seed)) = self.source else {
            return Ok(());
        };
        let mut handles = self.handles.iter_mut().enumerate();
        handles.try_for_each(|(at, handle)| match handle.is_models {
            _ if at == source => handle.set(derive(seed, u64::MAX / 2)),
            true => scatter(&handle.device),
            false => Ok(()),
        })
    }
}

impl Handle {
    fn set(&mut self, seed: u64) -> Result<()> {
        self.known = Some(seed);
        self.device.set_seed(seed)
    }
}

/// Lets each run of a constructor draw the same numbers on its GPU.
pub(crate) struct SameDraws {
    seed: u64,
    /// Each GPU, with the seed that the user had given it.
    gpus: Vec<(Device, Option<u64>)>,
}

impl SameDraws {
    pub fn on<'d>(gpus: impl Iterator<Item = &'d Device>) -> Self {
        let gpus: Vec<_> = gpus.map(|gpu| (gpu.clone(), users_seed(gpu))).collect();
        let seed = gpus
            .iter()
            .find_map(|(_, seed)| *seed)
            .map_or_else(unused_seed, |seed| derive(seed, 1));
        Self { seed, gpus }
    }

    pub fn begin_run(&self, device: &Device) -> Result<()> {
        match self.gpus.iter().any(|(gpu, _)| gpu.same_device(device)) {
            true => device.set_seed(self.seed),
            false => Ok(()),
        }
    }

    /// Parts the generators again. If the constructor has seeded its device, `first` stays seeded.
    pub fn finish(self, first: &Device) -> Result<()> {
        for (gpu, before) in &self.gpus {
            let own = users_seed(gpu).filter(|seed| *seed != self.seed && gpu.same_device(first));
            match own.or(*before) {
                Some(seed) => gpu.set_seed(derive(seed, 0))?,
                None => scatter(gpu)?,
            }
        }
        Ok(())
    }
}
