//! The room for offloaded experts. It keeps those that were used most, so it gets whatever a plan leaves over.

use std::collections::BTreeMap;

use super::{Search, Spot};
use crate::piece::Room;
use crate::{ChildKind, Place, Usage};

impl Search<'_> {
    /// What the offloaded experts of each device take, for each of the models that are planned together.
    pub fn rooms(&self, spots: &[Spot]) -> Vec<BTreeMap<Place, Room>> {
        let model = self.model;
        let of_model = |pieces: std::ops::Range<usize>| {
            let mut rooms = BTreeMap::<Place, Room>::new();
            for piece in pieces.filter(|&piece| model.is_sparse(piece)) {
                let Spot { stored, executes } = spots[piece];
                // The CPU reads a fused weight in the mapped file.
                let is_fused = matches!(model.children(piece)[0].kind, ChildKind::Fused { .. });
                if stored != executes && !(is_fused && executes == Place::Cpu) {
                    let room = rooms.entry(executes).or_default();
                    *room = room.and(model.rooms[piece]);
                }
            }
            rooms
        };
        model.parts().into_iter().map(of_model).collect()
    }

    /// Adds what is left of each budget to its `expert_room`, and gives each model's share of that room.
    pub fn grow_rooms(&self, spots: &[Spot], devices: &mut [Usage]) -> Vec<BTreeMap<Place, u64>> {
        let rooms = self.rooms(spots);
        let mut shares = vec![BTreeMap::new(); rooms.len()];
        for usage in devices.iter_mut().filter(|usage| usage.expert_room > 0) {
            let here = usage.device;
            let each = || (rooms.iter()).map(|it| it.get(&here).copied().unwrap_or_default());
            let more = |room: Room| u128::from(room.most.saturating_sub(room.least));
            let wanted: u128 = each().map(more).sum();
            let limit = self.room_limits.get(&here).copied().unwrap_or(u64::MAX);
            let spare = (usage.budget.saturating_sub(usage.peak + usage.headroom))
                .min(limit.saturating_sub(usage.expert_room));
            usage.expert_room = 0;
            for (share, room) in shares.iter_mut().zip(each()) {
                let extra = wanted.min(spare.into()) * more(room) / wanted.max(1);
                share.insert(here, room.least + extra as u64);
                usage.expert_room += share[&here];
            }
            usage.add_up();
        }
        shares
    }
}
