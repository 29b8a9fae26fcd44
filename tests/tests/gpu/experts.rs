//! Only the chosen experts move, and the room that is left keeps those that are used most.

use std::time::Duration;

use shardable::{Loaded, Place};
use shardable_tests::gpus::{GIB, VirtualGpus, machine};
use shardable_tests::mixture::{
    EXPERT_BYTES, EXPERTS, LAYERS, Mixture, pinned_apart, rows, within,
};
use shardable_tests::random_experts::decode_both_ways;
use shardable_tests::sparse::sparse_checkpoint;
use shardable_tests::speed::{on_threads, seconds, timed_machine};
use shardable_tests::toy::{bits, checkpoint};
use tempfile::TempDir;

/// With all experts offloaded, and room for so many.
fn offloaded(folder: &TempDir, room: u64, place: Place) -> Loaded<Mixture> {
    let budgets = format!("0={}B,cpu=1GiB,disk=1GiB", room * EXPERT_BYTES + 8192);
    let loader = pinned_apart(
        within(folder, &budgets),
        Mixture::new,
        |_| Place::Gpu(0),
        |_, _| place,
    );
    loader.load(Mixture::new).unwrap()
}

/// How many experts a pass uploads.
fn uploaded(gpus: &VirtualGpus, model: &Mixture, chosen: &[usize]) -> u64 {
    gpus.reset();
    model.forward(&rows(1), chosen).unwrap();
    gpus.report().uploads().bytes / EXPERT_BYTES
}

#[test]
fn a_token_uploads_its_experts_alone_and_the_budget_holds() {
    let (gpus, folder) = (machine(1, GIB), checkpoint(Mixture::new));
    let resident = within(&folder, "0=1GiB").load(Mixture::new).unwrap();
    let choices = [[3, 9], [12, 0], [5, 6], [15, 14]];
    let expected = choices.map(|chosen| bits(&resident.forward(&rows(1), &chosen).unwrap()));
    drop(resident);
    for place in [Place::Cpu, Place::Disk] {
        let model = offloaded(&folder, 2, place);
        for (chosen, expected) in choices.iter().zip(&expected) {
            assert_eq!(uploaded(&gpus, &model, chosen), 2 * LAYERS as u64);
            assert!(gpus.report().gpu(0).peak <= 2 * EXPERT_BYTES + 8192);
            assert_eq!(&bits(&model.forward(&rows(1), chosen).unwrap()), expected);
        }
    }
}

#[test]
fn the_most_used_experts_stay_through_rare_ones_and_a_prompt() {
    let (gpus, folder) = (machine(1, GIB), checkpoint(Mixture::new));
    let model = offloaded(&folder, 2 * LAYERS as u64 + 2, Place::Cpu);
    let usual = [2, 7];
    assert_eq!([(); 3].map(|()| uploaded(&gpus, &model, &usual)), [6, 0, 0]);
    for rare in [[0, 10], [4, 13], [15, 9]] {
        uploaded(&gpus, &model, &rare);
    }
    uploaded(&gpus, &model, &Vec::from_iter(0..EXPERTS));
    assert_eq!(uploaded(&gpus, &model, &usual), 0);
}

#[test]
fn experts_that_are_no_longer_used_give_way() {
    let (gpus, folder) = (machine(1, GIB), checkpoint(Mixture::new));
    let model = offloaded(&folder, 2 * LAYERS as u64 + 2, Place::Cpu);
    for (chosen, passes) in [([2, 7], 300), ([4, 11], 150)] {
        (0..passes).for_each(|_| _ = uploaded(&gpus, &model, &chosen));
        assert_eq!(uploaded(&gpus, &model, &chosen), 0);
    }
}

#[test]
fn a_room_that_is_too_small_for_a_token_still_keeps_some() {
    let (gpus, folder) = (machine(1, GIB), checkpoint(Mixture::new));
    let model = offloaded(&folder, 8, Place::Cpu);
    let counts = [(); 5].map(|()| uploaded(&gpus, &model, &[1, 5, 9, 13]));
    assert!(
        counts[2..].iter().all(|count| *count <= 12 - 7),
        "{counts:?}"
    );
}

#[test]
fn a_prompt_has_its_next_expert_brought_ahead() {
    let (gpus, folder) = (machine(1, GIB), checkpoint(Mixture::new));
    let model = offloaded(&folder, 2, Place::Cpu);
    let pass = |chosen: &[usize]| {
        gpus.reset();
        let x = rows(1).to_device(model.input_device()).unwrap();
        model.layers[0].forward(&x, chosen).unwrap();
        std::thread::sleep(Duration::from_millis(300));
        gpus.report().uploads().bytes / EXPERT_BYTES
    };
    assert_eq!(pass(&[1, 2, 3, 4, 6, 7, 8, 9, 10]), 10);
    assert_eq!(pass(&[0, 2, 4, 6, 8, 12, 14]), 7);
}

#[test]
fn the_uploads_of_a_prompt_overlap_its_work() {
    let (gpus, folder) = (timed_machine("RTX 3060"), checkpoint(Mixture::new));
    let budgets = format!("0={}B,cpu=1GiB", 2 * EXPERT_BYTES + 8192);
    let loader = pinned_apart(
        within(&folder, &budgets),
        Mixture::new,
        |_| Place::Gpu(0),
        |_, _| Place::Cpu,
    );
    let (model, all) = (
        loader.load(Mixture::new).unwrap(),
        Vec::from_iter(0..EXPERTS),
    );
    let x = rows(8).to_device(model.input_device()).unwrap();
    let backwards = Vec::from_iter(all.iter().rev().copied());
    let [ahead, on_demand] =
        [all, backwards].map(|order| seconds(&gpus, || model.forward(&x, &order)));
    assert!(ahead < on_demand, "{ahead} and {on_demand}");
}

#[test]
fn threads_that_choose_different_experts_get_their_own_values() {
    let (_gpus, folder) = (machine(1, GIB), checkpoint(Mixture::new));
    let resident = within(&folder, "0=1GiB").load(Mixture::new).unwrap();
    let model = offloaded(&folder, 3, Place::Cpu);
    let work = || {
        for _ in 0..20 {
            let chosen = [(); 3].map(|()| fastrand::usize(..EXPERTS));
            assert_eq!(
                bits(&model.forward(&rows(2), &chosen)?),
                bits(&resident.forward(&rows(2), &chosen)?)
            );
        }
        Ok(())
    };
    on_threads(4, work).unwrap();
}

#[test]
fn a_default_plan_keeps_the_layers_and_sends_experts_away() {
    let (_gpus, folder) = (machine(1, GIB), checkpoint(Mixture::new));
    let budgets = format!("0={}B,cpu=1GiB", (EXPERTS as u64 + 4) * EXPERT_BYTES);
    for on_cpu in [false, true] {
        let model = within(&folder, &budgets)
            .compute_on_cpu(on_cpu)
            .load(Mixture::new)
            .unwrap();
        let units = model.plan().units();
        assert!(
            units.iter().all(|unit| unit.stored == Place::Gpu(0)),
            "{}",
            model.plan()
        );
        let apart = Vec::from_iter(units.iter().flat_map(|unit| &unit.apart));
        assert!(!apart.is_empty() && apart.iter().all(|it| (it.executes == Place::Cpu) == on_cpu));
        assert!(model.forward(&rows(1), &[0, 5]).unwrap().device().is_cuda());
    }
}

#[test]
fn a_mixture_of_30b_on_a_small_card_keeps_every_attention_and_decodes_eight_times_as_fast() {
    let [ours, whole] = decode_both_ways(sparse_checkpoint("qwen3-30b-a3b").path(), "RTX 3060", 1);
    assert!(ours.attentions == 48 && whole.attentions < 8);
    assert!(
        whole.seconds >= 8. * ours.seconds,
        "{} and {}",
        whole.seconds,
        ours.seconds
    );
    assert!(
        (ours.estimated / ours.seconds - 1.).abs() < 0.25,
        "{} and {}",
        ours.estimated,
        ours.seconds
    );
}
