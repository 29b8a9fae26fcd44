//! Adds up what each device holds under a placement.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::{Search, Spot};
use crate::holdings::Held;
use crate::size::MAX_BYTES;
use crate::{MaxMemory, Usage};

/// The account of every device that has a budget or a unit, in order.
pub(crate) fn account(search: &Search, budgets: &MaxMemory, spots: &[Spot]) -> Vec<Usage> {
    let mut devices = plain_account(search, budgets, spots);
    let (model, demand) = (search.model, search.demand);
    let runner = search.runner_of_offloaded(spots);
    let places: Vec<_> = model.parents().map(|piece| spots[piece].executes).collect();
    let rooms = search.rooms(spots);
    for usage in &mut devices {
        let here = usage.device;
        // A GPU that runs the first unit and has a second turn does receive a hidden state.
        let mut later = spots.iter().skip_while(|spot| spot.executes == here);
        if let Some(first) = spots.first().filter(|first| first.executes == here)
            && later.any(|spot| spot.executes == here)
        {
            usage.activations += search.refund(0, first.stored.gpu().is_some());
        }

        // Each of several models has its own room for offloaded weights.
        let streams = |&unit: &usize| spots[unit].executes == here && spots[unit].stored != here;
        let slots = |part: Range<usize>| part.filter(streams).map(|it| 2 * model.slot(it)).max();
        usage.slots = model.parts().into_iter().filter_map(slots).sum();
        usage.expert_room = rooms
            .iter()
            .filter_map(|it| Some(it.get(&here)?.least))
            .sum();

        if runner == Some(here) {
            let visits =
                |(_, spot): &(usize, &Spot)| spot.stored.gpu().is_none() && spot.executes != here;
            for (unit, _) in spots.iter().enumerate().filter(visits) {
                usage.slots = usage.slots.max(model.unit(unit).weight_bytes());
                usage.retained += search.retained(unit);
                usage.activations = usage.activations.max(search.transient(unit));
            }
        }
        if let Some(buffers) = &demand.buffers {
            // It also sees the GPUs that the budgets skip.
            let gpus = budgets.gpus().last().map_or(0, |(last, _)| last + 1);
            let children = model.pieces.iter().zip(&model.own).zip(spots);
            let apart: Vec<_> = children
                .filter(|((piece, _), spot)| {
                    piece.is_child() && spot.executes != places[piece.unit]
                })
                .map(|((piece, own), _)| (piece.unit, own.weights))
                .collect();
            let bytes = buffers.on(here, &places, &apart, gpus).ceil() as u64;
            usage.activations = usage.activations.max(bytes.min(MAX_BYTES));
        }
        usage.add_up();
        if usage.unlimited {
            usage.budget = usage.peak;
        }
    }
    devices
}

/// The account of one model under the loader's rules, which is what the cuts are chosen by.
pub(crate) fn plain_account(search: &Search, budgets: &MaxMemory, spots: &[Spot]) -> Vec<Usage> {
    let (model, demand) = (search.model, search.demand);
    let used = spots.iter().flat_map(|spot| [spot.stored, spot.executes]);
    let mut devices = BTreeMap::new();
    for place in budgets.places().chain(used) {
        devices.entry(place).or_insert_with(|| Usage::empty(place));
    }
    let mut charge = |spot: Spot, held: Held, slot: u64| {
        if let Some(store) = devices.get_mut(&spot.stored) {
            store.weights += held.weights;
        }
        if let Some(device) = devices.get_mut(&spot.executes) {
            device.buffers += held.buffers;
            device.training_state += demand.training_state(held);
            if spot.stored != spot.executes {
                device.slots = device.slots.max(2 * slot);
            }
        }
    };
    for (unit, &spot) in spots.iter().enumerate() {
        charge(spot, model.own[unit], model.slot(unit));
    }
    for shared in &model.shared {
        let places: BTreeSet<_> = shared.holders.iter().map(|&u| spots[u].executes).collect();
        for place in places {
            charge(Spot::on(place), shared.held, 0);
        }
    }
    for (unit, spot) in spots.iter().enumerate() {
        if let Some(device) = devices.get_mut(&spot.executes) {
            device.retained += search.retained(unit);
            device.activations = device.activations.max(search.transient(unit));
        }
    }
    for (pieces, saved) in search.saved_apart() {
        let mut places: BTreeSet<_> = spots[pieces.clone()].iter().map(|it| it.executes).collect();
        places.remove(&spots[pieces.start].executes);
        for place in places {
            devices.entry(place).and_modify(|it| it.retained += saved);
        }
    }
    for (place, room) in search.rooms(spots).into_iter().flatten() {
        (devices.entry(place)).and_modify(|it| it.expert_room = it.expert_room.max(room.least));
    }
    if let Some(first) = spots.first()
        && let Some(device) = devices.get_mut(&first.executes)
    {
        device.activations -= search.refund(0, first.stored.gpu().is_some());
    }
    if let Some((place, bytes)) = demand.fixed
        && let Some(device) = devices.get_mut(&place)
    {
        device.buffers += bytes;
    }
    for d in devices.values_mut() {
        d.add_up();
        let budget = budgets.get(d.device);
        (d.budget, d.unlimited) = (budget.unwrap_or(d.peak), budget.is_none());
        if d.device.gpu().is_some() {
            d.headroom = search.headroom_of(d.budget);
        }
    }
    devices.into_values().collect()
}
