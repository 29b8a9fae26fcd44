//! Divides the weights that are off the GPUs between host memory and the disk.

use super::plain_account;
use super::{Mode, Search, Spot, slot_sizes};
use crate::{MaxMemory, Place};

/// Stands for the GPU that is chosen later.
const SOME_GPU: Place = Place::Gpu(0);

impl Search<'_> {
    /// Host memory for every offloaded unit that is not pinned to the disk.
    pub(super) fn preferred_stores(&self, modes: &[Mode]) -> Vec<Spot> {
        // The CPU takes a parent with the children that follow it.
        let mode = |unit: usize| match modes[self.model.pieces[unit].parent] {
            Mode::Host if self.follows(unit) => (unit, Mode::Host),
            _ => (unit, modes[unit]),
        };
        let spot = |(unit, mode): (usize, Mode)| Spot {
            stored: match (mode, self.pins[unit]) {
                (Mode::Resident, _) => SOME_GPU,
                (_, Some(Place::Disk)) if self.model.can_wait_on_disk(unit) => Place::Disk,
                _ => Place::Cpu,
            },
            executes: if mode == Mode::Host {
                Place::Cpu
            } else {
                SOME_GPU
            },
        };
        (0..modes.len()).map(mode).map(spot).collect()
    }

    /// Leaves as little on the disk as the host's budgets allow. `None` if they are too small.
    pub(super) fn store(&self, budgets: &MaxMemory, modes: &[Mode]) -> Option<Vec<Spot>> {
        let preferred = self.preferred_stores(modes);
        let free = |&unit: &usize| preferred[unit].stored != SOME_GPU && self.pins[unit].is_none();
        let mut spilled: Vec<usize> = (0..modes.len()).filter(free).collect();
        // Experts are read least, so they are the last to get host memory.
        spilled.sort_by_key(|&unit| self.model.is_sparse(unit));
        let peaks = |spots: &[Spot]| {
            let devices = plain_account(self, budgets, spots);
            let peak = |place| {
                devices
                    .iter()
                    .find(|d| d.device == place)
                    .map_or(0, |d| d.peak)
            };
            (peak(Place::Cpu), peak(Place::Disk))
        };

        // A tier with no budget takes what is pinned to it, and nothing more.
        let mut pinned = preferred.clone();
        spilled
            .iter()
            .for_each(|&unit| pinned[unit] = Spot::on(SOME_GPU));
        let (pinned_cpu, pinned_disk) = peaks(&pinned);
        let has_gpus = budgets.gpus().next().is_some();
        let cpu_budget = budgets.get(Place::Cpu);
        let cpu_budget = cpu_budget.unwrap_or(if has_gpus { pinned_cpu } else { u64::MAX });
        let disk_budget = budgets.get(Place::Disk).unwrap_or(pinned_disk);

        let (cpu, disk) = peaks(&preferred);
        if cpu <= cpu_budget && disk <= disk_budget {
            return Some(preferred);
        }
        if self.training {
            return None;
        }
        let size = |unit: usize| self.model.own[unit].weights;
        let movable = || {
            spilled
                .iter()
                .copied()
                .filter(|&unit| self.model.can_wait_on_disk(unit))
        };
        let with_slot = |slot: u64| {
            let mut spots = preferred.clone();
            let small = || movable().filter(|&unit| self.model.slot(unit) <= slot);
            small().for_each(|unit| spots[unit].stored = Place::Disk);
            let (cpu, mut disk) = peaks(&spots);
            let mut room = cpu_budget.checked_sub(cpu)?;
            for unit in small().filter(|_| budgets.get(Place::Cpu).is_some()) {
                if let Some(left) = room.checked_sub(size(unit)) {
                    (room, disk) = (left, disk - size(unit));
                    spots[unit].stored = Place::Cpu;
                }
            }
            (disk <= disk_budget).then_some((disk, spots))
        };
        // Experts go through no slot, so a limit of zero leaves only them on the disk.
        let slots = movable().map(|unit| self.model.slot(unit));
        let only_experts = slots.clone().find(|&slot| slot == 0);
        let limits = only_experts
            .into_iter()
            .chain(slot_sizes(slots.filter(|&slot| slot > 0)));
        let options = limits.filter_map(with_slot);
        options
            .min_by_key(|&(disk, _)| disk)
            .map(|(_, spots)| spots)
    }
}
