//! A kind of GPU, and the figures that decide its speed.

mod known;
mod text;

use crate::error::{Result, refuse};
use crate::size::MAX_BYTES;

/// A kind of GPU: its memory, and the figures from which its speed is estimated.
///
/// It parses from a name, as nvidia-smi prints it or without vendor and brand. Figures in brackets describe a card
/// that is not known, or correct one that is.
///
/// ```
/// # use shardable_planner::Card;
/// assert_eq!("4090".parse::<Card>()?.name(), "NVIDIA GeForce RTX 4090");
/// assert_eq!("RTX 3060 (link 6GB/s)".parse::<Card>()?.link(), 6e9);
/// let stated: Card = "Ours (memory 32GiB bandwidth 900GB/s arithmetic 120TFLOPS link 25GB/s)".parse()?;
/// assert_eq!(stated, Card::new("Ours", 32 << 30, 900e9, 120e12, 25e9)?);
/// # Ok::<(), shardable_planner::PlanError>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Card {
    name: String,
    memory: u64,
    /// The rates are in millions a second, so that they compare and print exactly.
    bandwidth: u64,
    flops: u64,
    link: u64,
    compute_cap: Option<u32>,
}

const MILLION: f64 = 1e6;

impl Card {
    /// The share of the peak bandwidth that a kernel reaches. Both shares are fitted in `tests/it/published.rs`.
    #[doc(hidden)]
    pub const BANDWIDTH_SHARE: f64 = 0.9;
    /// The share of the peak arithmetic rate that a kernel reaches.
    #[doc(hidden)]
    pub const ARITHMETIC_SHARE: f64 = 0.5;

    /// A card with these figures, in the units of the methods that return them.
    pub fn new(name: &str, memory: u64, bandwidth: f64, flops: f64, link: f64) -> Result<Self> {
        let name = name.trim();
        if name.is_empty() || name.contains(|c: char| c.is_control() || ",;|=@{}".contains(c)) {
            refuse!("`{name}` cannot name a card; give it one line with none of `,;|=@{{}}`");
        }
        if !(1..=MAX_BYTES).contains(&memory) {
            refuse!("the memory of `{name}` is {memory} bytes; give its size, as in `24GiB`");
        }
        let millions = |what: &str, rate: f64| {
            if !(MILLION..=1e18).contains(&rate) {
                refuse!("the {what} of `{name}` is {rate} a second; give a rate from 1e6 to 1e18");
            }
            Ok((rate / MILLION).round() as u64)
        };
        Ok(Self {
            name: name.into(),
            memory,
            bandwidth: millions("bandwidth", bandwidth)?,
            flops: millions("arithmetic", flops)?,
            link: millions("link", link)?,
            compute_cap: None,
        })
    }

    /// Its name, as nvidia-smi prints it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its memory in bytes, as nvidia-smi counts it. A program gets a little less.
    pub fn memory(&self) -> u64 {
        self.memory
    }

    /// The peak bandwidth of its memory, in bytes a second.
    pub fn bandwidth(&self) -> f64 {
        self.bandwidth as f64 * MILLION
    }

    /// Its peak rate of 16-bit tensor arithmetic that accumulates in f32, in operations a second.
    pub fn flops(&self) -> f64 {
        self.flops as f64 * MILLION
    }

    /// The bytes a second that a copy from pinned host memory reaches over its PCIe link.
    pub fn link(&self) -> f64 {
        self.link as f64 * MILLION
    }

    /// Its compute capability, as in 86 for 8.6.
    pub fn compute_cap(&self) -> Option<u32> {
        self.compute_cap
    }

    /// The budget that its name alone stands for. The driver keeps about 1% of the memory, and a CUDA context and its
    /// kernels take several hundred MiB.
    pub(crate) fn budget(&self) -> u64 {
        self.memory - (self.memory / 100 + (768 << 20)).min(self.memory / 8)
    }
}
