//! From the numbers of a plan's GPUs to CUDA's, which differ if the budgets came from nvidia-smi.

use shardable_planner::{Bytes, Card, ListedGpus, MaxMemory, Place, Plan};

use super::{driver, free_memory};
use crate::error::{Error, Result};

/// The plan's cards and the bus ids that CUDA shows, or nothing if the plan has CUDA's numbers.
pub(crate) struct Numbering(Option<(ListedGpus, Vec<String>)>);

impl Numbering {
    pub fn new(cards: Option<&ListedGpus>) -> Self {
        // Planning needs no GPU, and opening one says what is wrong with the driver.
        let buses = || {
            (0..driver::count()?)
                .map(driver::bus_id)
                .collect::<Result<Vec<_>>>()
        };
        Self(cards.and_then(|cards| {
            let visible = buses().ok().filter(|buses| !buses.is_empty())?;
            Some((cards.clone(), visible))
        }))
    }

    /// What CUDA calls a place of the plan.
    pub fn in_cuda(&self, place: Place) -> Result<Place> {
        match (place, &self.0) {
            (Place::Gpu(gpu), Some((cards, visible))) => (cards.ordinal(gpu, visible))
                .map(Place::Gpu)
                .map_err(|error| Error::refused_device(place, error.to_string())),
            _ => Ok(place),
        }
    }

    /// The free memory, under the numbers of a stored plan.
    pub fn free_memory(&self, plan: &Plan) -> Result<MaxMemory> {
        let free = free_memory()?;
        let Some((cards, _)) = &self.0 else {
            return Ok(free);
        };
        for unit in plan
            .units()
            .iter()
            .flat_map(|unit| unit.apart.iter().chain([unit]))
        {
            self.in_cuda(unit.executes)?;
        }
        Ok(cards.numbers().fold(MaxMemory::new(), |budgets, gpu| {
            let place = self.in_cuda(Place::Gpu(gpu)).ok();
            match place.and_then(|place| free.get(place)) {
                Some(bytes) => budgets.gpu(gpu, bytes),
                None => budgets,
            }
        }))
    }

    /// The card that the driver says a GPU of the plan is, if that is a known one.
    fn card(&self, gpu: usize) -> Option<Card> {
        let Ok(Place::Gpu(ordinal)) = self.in_cuda(Place::Gpu(gpu)) else {
            return None;
        };
        driver::count().ok().filter(|count| ordinal < *count)?;
        let name = driver::name(ordinal).ok()?;
        // A virtual GPU's name may state its figures.
        Card::reported(&name, driver::total(ordinal).ok()).or_else(|| name.parse().ok())
    }

    /// Adds the driver's card for each GPU that the budgets give none.
    pub fn with_cards(&self, budgets: MaxMemory) -> MaxMemory {
        let unnamed = budgets
            .gpus()
            .filter(|(gpu, _)| budgets.card(*gpu).is_none());
        let cards = unnamed.filter_map(|(gpu, _)| Some((gpu, self.card(gpu)?)));
        cards.fold(budgets.clone(), |all, (gpu, card)| all.with_card(gpu, card))
    }

    /// Warns if a GPU is another card than the budgets say. The plan is then right, but not as quick as it could be.
    pub fn check_cards(&self, budgets: &MaxMemory) {
        let other = budgets.gpus().find_map(|(gpu, _)| {
            let (named, real) = (budgets.card(gpu)?, self.card(gpu)?);
            (named.name() != real.name()).then_some((gpu, named, real))
        });
        if let Some((gpu, named, real)) = other {
            crate::log::warn(format_args!(
                "the budgets call GPU {gpu} `{}`, but it is `{}`, so the plan's speed is for other cards; list them \
                 in CUDA's order, which has the fastest first, or give sizes and let the loader ask the driver",
                named.name(),
                real.name()
            ));
        }
    }

    /// Refuses a budget that was meant for a larger card than the one that the plan would fill.
    pub fn check_sizes(&self, budgets: &MaxMemory, plan: &Plan) -> Result<()> {
        for (gpu, budget) in budgets.gpus() {
            let place = Place::Gpu(gpu);
            let peak = plan.device(place).map_or(0, |usage| usage.peak);
            let (1.., Ok(Place::Gpu(ordinal))) = (peak, self.in_cuda(place)) else {
                continue;
            };
            let total = driver::total(ordinal)?;
            // People write the size that a card is sold as, and CUDA may get a tenth less than that.
            if budget <= total + total / 8 && peak <= total {
                continue;
            }
            let advice = match self.0 {
                Some(_) => "The budgets may be of another machine: run nvidia-smi on this one",
                None => {
                    "A likely cause is the order of the cards: CUDA puts the fastest first, and nvidia-smi counts \
                     along the bus. Set CUDA_DEVICE_ORDER=PCI_BUS_ID, give what nvidia-smi prints as the budgets, \
                     or lower this one"
                }
            };
            return Err(Error::refused_device(
                place,
                format!(
                    "{place} has a budget of {}, but its card, at {}, has only {}. {advice}",
                    Bytes(budget),
                    driver::bus_id(ordinal)?,
                    Bytes(total)
                ),
            ));
        }
        Ok(())
    }
}
