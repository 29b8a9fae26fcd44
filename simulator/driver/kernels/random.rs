//! Random numbers. They follow from the seed and the offset, as cuRAND's do, but are not the same ones.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rand_distr::{OpenClosed01, StandardNormal};

#[derive(Clone, Copy)]
pub enum Distribution {
    /// Any 32 bits.
    Bits,
    /// Above 0 and up to 1.
    Uniform,
    /// With this mean and deviation.
    Normal(f64, f64),
    /// Its logarithm has this mean and deviation.
    LogNormal(f64, f64),
}

#[derive(Clone, Copy, Default)]
pub struct Generator {
    pub seed: u64,
    /// How many numbers it has given.
    pub offset: u64,
}

impl Generator {
    /// Moves past `count` numbers, and returns the state that gives them.
    pub fn advance(&mut self, count: usize) -> Self {
        let start = *self;
        self.offset = self.offset.wrapping_add(count as u64);
        start
    }

    pub fn sample(self, distribution: Distribution, count: usize) -> Vec<f64> {
        let scrambled_seed: u64 = SmallRng::seed_from_u64(self.seed).random();
        let mut source = SmallRng::seed_from_u64(scrambled_seed ^ self.offset);
        let mut next = || match distribution {
            Distribution::Bits => source.random::<u32>().into(),
            Distribution::Uniform => source.sample(OpenClosed01),
            Distribution::Normal(mean, deviation) => {
                mean + deviation * source.sample::<f64, _>(StandardNormal)
            }
            Distribution::LogNormal(mean, deviation) => {
                (mean + deviation * source.sample::<f64, _>(StandardNormal)).exp()
            }
        };
        (0..count).map(|_| next()).collect()
    }
}
