//! How much memory each device may use.

mod text;

use std::collections::BTreeMap;

use crate::error::{Result, refuse};
use crate::size::MAX_BYTES;
use crate::{Card, ListedGpus, Place};

pub(crate) const MAX_GPUS: usize = 1024;

/// A budget in bytes for each device. Only the devices named here are used.
///
/// With no GPU the model runs on the CPU, without limit unless `cpu` has a budget.
///
/// GPUs have CUDA's numbers. Budgets that were parsed from what nvidia-smi prints keep its numbers, and the loader
/// finds their cards by the PCI bus.
///
/// A GPU that is given by the name of its [`Card`] gets the card's memory, less 1% and 768 MiB for the driver and the
/// CUDA context. Plans for known cards estimate their [speed](crate::Plan::speed).
///
/// ```
/// # use shardable_planner::MaxMemory;
/// let built = MaxMemory::new().gpu(0, 24 << 30).gpu(1, 24 << 30).cpu(64_000_000_000);
/// assert_eq!(built, "0=24GiB,1=24GiB,cpu=64GB".parse()?);
/// assert_eq!(built, "2x24GiB,cpu=64GB".parse()?);
///
/// let named: MaxMemory = "2xRTX 4090,RTX 3060@8GiB".parse()?;
/// assert_eq!(named.card(1), Some(&"4090".parse()?));
/// assert_eq!(named.gpus().last(), Some((2, 8 << 30)));
/// # Ok::<(), shardable_planner::PlanError>(())
/// ```
#[derive(Debug, Clone, Default, Eq)]
pub struct MaxMemory {
    bytes: BTreeMap<Place, u64>,
    cards: Option<ListedGpus>,
    /// The card of each GPU, or the name that nvidia-smi gave one that is not known.
    kinds: BTreeMap<usize, Result<Card, String>>,
}

/// Compares the budgets, whichever cards their GPUs are and however those are numbered.
impl PartialEq for MaxMemory {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

impl MaxMemory {
    /// No budgets yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the budget of one GPU. Zero leaves it unused.
    #[must_use]
    pub fn gpu(self, ordinal: usize, bytes: u64) -> Self {
        self.with(Place::Gpu(ordinal), bytes)
    }

    /// Sets the budget of host memory, which allows offload to it.
    #[must_use]
    pub fn cpu(self, bytes: u64) -> Self {
        self.with(Place::Cpu, bytes)
    }

    /// Sets how much may be left on disk, which allows offload to it.
    #[must_use]
    pub fn disk(self, bytes: u64) -> Self {
        self.with(Place::Disk, bytes)
    }

    /// Says which card a GPU is, and leaves its budget as it is.
    #[must_use]
    pub fn with_card(mut self, gpu: usize, card: Card) -> Self {
        self.kinds.insert(gpu, Ok(card));
        self
    }

    /// Which card a GPU is, if that is known.
    pub fn card(&self, gpu: usize) -> Option<&Card> {
        self.kinds.get(&gpu)?.as_ref().ok()
    }

    pub(crate) fn has_cards(&self) -> bool {
        self.gpus().any(|(gpu, _)| self.card(gpu).is_some())
    }

    /// Says that the card of one of these GPUs is not known, and how to give it.
    pub(crate) fn unknown_card(&self, mut gpus: impl Iterator<Item = usize>) -> Option<String> {
        let gpu = gpus.find(|&gpu| self.card(gpu).is_none())?;
        Some(match self.kinds.get(&gpu) {
            Some(Err(name)) => format!(
                "GPU {gpu} is `{name}`, which is not a known card; give the GPUs by their whole names, \
                 and an unknown one with its figures, as in `{gpu}=Ours {}`",
                Card::FIGURES
            ),
            _ => format!(
                "the card of GPU {gpu} is not known; give it by name, as in `{gpu}=RTX 4090`"
            ),
        })
    }

    /// The same for the GPUs that a plan may use.
    pub(crate) fn unknown_usable_card(&self) -> Option<String> {
        self.unknown_card(self.usable_gpus())
    }

    /// Why no plan has a speed, if nvidia-smi named the cards and none of them is known.
    #[doc(hidden)]
    pub fn only_unknown_cards(&self) -> Option<String> {
        (self.unknown_card(self.kinds.keys().copied())).filter(|_| !self.has_cards())
    }

    /// These budgets, for GPUs that are the cards of `other`.
    pub(crate) fn with_cards_of(mut self, other: &Self) -> Self {
        self.kinds.clone_from(&other.kinds);
        self
    }

    /// The budget of one device.
    pub fn get(&self, place: Place) -> Option<u64> {
        self.bytes.get(&place).copied()
    }

    /// The ordinal and the budget of each GPU, in order.
    pub fn gpus(&self) -> impl Iterator<Item = (usize, u64)> + '_ {
        (self.bytes.iter()).filter_map(|(place, &bytes)| Some((place.gpu()?, bytes)))
    }

    /// The cards that the GPUs' numbers mean, if those are nvidia-smi's.
    #[doc(hidden)]
    pub fn cards(&self) -> Option<&ListedGpus> {
        self.cards.as_ref()
    }

    /// No budgets yet, for GPUs with these numbers.
    pub(crate) fn of_cards(cards: Option<&ListedGpus>) -> Self {
        Self {
            cards: cards.cloned(),
            ..Self::new()
        }
    }

    /// The GPUs whose budgets are not zero.
    pub(crate) fn usable_gpus(&self) -> impl Iterator<Item = usize> + '_ {
        self.gpus()
            .filter_map(|(gpu, bytes)| (bytes > 0).then_some(gpu))
    }

    pub(crate) fn places(&self) -> impl Iterator<Item = Place> + '_ {
        self.bytes.keys().copied()
    }

    /// The budgets of the devices that pass a test.
    pub(crate) fn only(&self, keep: impl Fn(Place) -> bool) -> Self {
        let mut kept = self.clone();
        kept.bytes.retain(|&place, _| keep(place));
        kept
    }

    pub(crate) fn with(mut self, place: Place, bytes: u64) -> Self {
        self.bytes.insert(place, bytes.min(MAX_BYTES));
        self
    }

    fn add(&mut self, place: Place, bytes: u64) -> Result<()> {
        if self.bytes.insert(place, bytes.min(MAX_BYTES)).is_some() {
            refuse!("{place} is listed twice; give each device one budget");
        }
        Ok(())
    }

    /// These budgets and those of other devices.
    #[doc(hidden)]
    pub fn and(mut self, others: Self) -> Result<Self> {
        for (place, bytes) in others.bytes {
            self.add(place, bytes)?;
        }
        self.cards = self.cards.or(others.cards);
        self.kinds.extend(others.kinds);
        Ok(self)
    }
}
