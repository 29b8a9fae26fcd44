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

/// The seeds of one pass. They follow from the user's seed and from the order of the calls, and so from no plan.
pub(crate) struct Seeds {
    source: Device,
    seed: u64,
    count: u64,
    gpus: Vec<Device>,
    draws_between_calls: bool,
}

impl Seeds {
    /// `None` if none of `sources` has been seeded.
    pub fn from_first_seeded<'d>(mut sources: impl Iterator<Item = &'d Device>) -> Option<Self> {
        let (source, seed) =
            sources.find_map(|source| Some((source.clone(), users_seed(source)?)))?;
        Some(Self {
            source,
            seed,
            count: 0,
            gpus: Vec::new(),
            draws_between_calls: false,
        })
    }

    /// Adds a model's devices.
    pub fn cover(&mut self, devices: &[Device], draws_between_calls: bool) {
        self.gpus
            .extend(devices.iter().filter(|device| device.is_cuda()).cloned());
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
        self.count += 1;
        let mut gpus = self
            .gpus
            .iter()
            .filter(|gpu| device.is_none_or(|only| only.location() == gpu.location()));
        gpus.try_for_each(|gpu| gpu.set_seed(derive(self.seed, self.count)))
    }

    /// Leaves the user's handle with the next pass's seed. If it then has their own again, they have seeded it again.
    pub fn finish(self) -> Result<()> {
        self.gpus
            .iter()
            .filter(|gpu| !gpu.same_device(&self.source))
            .try_for_each(scatter)?;
        self.source.set_seed(derive(self.seed, 0))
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
