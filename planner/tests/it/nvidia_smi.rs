//! What nvidia-smi prints, in the layouts of several drivers, and which card each of its numbers means.

use shardable_planner::{Description, MaxMemory, Plan, Planner, bus_id};

use crate::common::{assert_says, decoder, gpus, plan};

const MIB: u64 = 1 << 20;

/// The lines of one card, as drivers since 450 print them.
fn card(number: usize, bus: &str, memory: &str, mig: &str) -> String {
    format!(
        "|   {number}  NVIDIA RTX 6000 Ada Gene...    On  |   {bus} Off |                  Off |\n\
         | 30%   31C    P8             18W /  300W |  {memory} |      0%      Default |\n\
         |                                         |                        |   {mig} |\n\
         +-----------------------------------------+------------------------+----------------------+\n"
    )
}

fn table(cards: &[String]) -> String {
    format!(
        "| NVIDIA-SMI 570.86.15              Driver Version: 570.86.15      CUDA Version: 12.8     |\n\
         | GPU  Name                 Persistence-M | Bus-Id          Disp.A | Volatile Uncorr. ECC |\n\
         | Fan  Temp   Perf          Pwr:Usage/Cap |           Memory-Usage | GPU-Util  Compute M. |\n\
         |                                         |                        |               MIG M. |\n\
         {}| Processes:                                                                              |\n\
         |    0   N/A  N/A            2019      G   /usr/lib/xorg/Xorg                       24MiB |\n",
        cards.concat()
    )
}

fn two_cards() -> String {
    table(&[
        card(0, "00000000:17:00.0", "288MiB /  12288MiB", "N/A"),
        card(1, "00000000:B3:00.0", "0MiB /  49140MiB", "Disabled"),
    ])
}

/// CUDA's number for a GPU, where it shows the cards on these buses.
fn ordinal(text: &str, gpu: usize, buses: &[u32]) -> Result<usize, shardable_planner::PlanError> {
    let visible: Vec<_> = buses.iter().map(|&bus| bus_id(0, bus, 0)).collect();
    text.parse::<MaxMemory>()?
        .cards()
        .unwrap()
        .ordinal(gpu, &visible)
}

#[test]
fn each_layout_gives_the_sizes_and_the_buses() {
    let old = "|   0  GeForce GTX TITAN  WDDM  | 0000:17:00.0      On |      N/A |\n\
               | 31%   44C  N/A     N/A /  N/A |      288MB / 12288MB |  N/A  Default |\n\
               |   1  Quadro   Off  | 0000:b3:00.0     N/A |      N/A |\n\
               |ERR!   35C  N/A    ERR! /  N/A |        0MB / 49140MB |  N/A  Default |";
    for text in [
        &two_cards(),
        &two_cards().replace('\n', " "),
        old,
        "pci.bus_id, memory.free [MiB]\n00000000:17:00.0, 12000\n00000000:B3:00.0, 49140",
        "1, 00000000:B3:00.0, [N/A], 49140 MiB\n0, 00000000:17:00.0, [N/A], 12000 MiB",
    ] {
        let budgets: Vec<_> = text.parse::<MaxMemory>().unwrap().gpus().collect();
        assert_eq!(budgets, [(0, 12000 * MIB), (1, 49140 * MIB)], "{text}");
        assert_eq!(ordinal(text, 0, &[0xb3, 2, 0x17]), Ok(2), "{text}");
        assert_eq!(ordinal(text, 1, &[0xb3]), Ok(0), "{text}");
        assert_says(
            ordinal(text, 0, &[0xb3, 2]),
            "add that card to CUDA_VISIBLE_DEVICES",
        );
    }
}

#[test]
fn a_table_of_some_cards_keeps_their_numbers() {
    let text = table(&[card(2, "00000000:17:00.0", "0MiB / 100MiB", "N/A")]);
    assert!(
        text.parse::<MaxMemory>()
            .unwrap()
            .gpus()
            .eq([(2, 100 * MIB)])
    );
    assert_says(ordinal(&text, 0, &[0x17]), "did not list GPU 0");
}

#[test]
fn without_known_buses_the_order_is_that_of_the_bus_if_no_card_is_hidden() {
    let text = "memory.free [MiB]\n12000 MiB\n49140 MiB";
    assert_eq!(ordinal(text, 0, &[9, 3]), Ok(1));
    assert_eq!(ordinal(&two_cards(), 1, &[9, 3]), Ok(0));
    assert_says(ordinal(text, 0, &[9]), "add pci.bus_id");
    assert_says(ordinal(text, 0, &[9, 3, 4]), "add pci.bus_id");
}

#[test]
fn mig_is_refused_by_name() {
    let slices = "|  0    1   0   0  |     19MiB / 19968MiB    | 42      0 |  3   0    2    0    0 |\n\
                  |                  |      0MiB / 32767MiB    |           |                       |\n";
    let whole = |memory| table(&[card(0, "00000000:17:00.0", memory, "Enabled")]);
    assert_says(slices.parse::<MaxMemory>(), "as in `19968MiB`");
    for text in [
        &(whole("48MiB / 81920MiB") + slices),
        &(whole("N/A") + slices),
        &whole("0MiB / 81920MiB"),
        "memory.total [MiB], mig.mode.current\n81920 MiB, Enabled",
        "GPU 0: NVIDIA A30 (UUID: GPU-1)\n  MIG 1g.6gb Device 0: (UUID: MIG-2)",
    ] {
        assert_says(text.parse::<MaxMemory>(), "nvidia-smi shows MIG");
    }
}

#[test]
fn a_card_with_no_size_gets_a_short_error() {
    let sound = |number| card(number, "00000000:17:00.0", "0MiB / 100MiB", "N/A");
    let sizeless = |number, bus, memory| card(number, bus, memory, "N/A");
    for (text, gpu) in [
        (
            &*table(&[sizeless(0, "0000000F:01:00.0", "Not Supported")]),
            0,
        ),
        (&table(&[sizeless(0, "N/A", "Not Supported")]), 0),
        (
            &table(&[sizeless(0, "00000000:01:00.0", "ERR!"), sound(1)]),
            0,
        ),
        (
            &table(&[sound(0), sizeless(1, "00000000:21:00.0", "N/A")]),
            1,
        ),
        ("memory.total [MiB]\n[N/A]", 0),
        ("index, memory.free [MiB]\n3, [Insufficient Permissions]", 3),
        ("[N/A]", 0),
        ("0, Orin (nvgpu), [N/A]", 0),
        ("100 MiB\n[Not Supported]", 1),
    ] {
        let error = text.parse::<MaxMemory>().unwrap_err().to_string();
        assert!(
            error.contains(&format!("no size for GPU {gpu},")) && error.len() < 200,
            "{error}"
        );
    }
    assert_says(
        "GPU 0: NVIDIA A31 (UUID: GPU-1)".parse::<MaxMemory>(),
        "--query-gpu",
    );
}

#[test]
fn a_stored_plan_remembers_whose_numbers_it_has() {
    let model = Description::new(decoder(MIB, 4, MIB));
    let listed: MaxMemory = two_cards().parse().unwrap();
    let made = Planner::new(&model, listed.clone()).plan().unwrap();
    let stored = Plan::from_json(&made.to_json()).unwrap();
    let typed = gpus(&[100 * MIB; 2]);
    let replayed = Planner::new(&model, typed.clone()).replay(&stored).unwrap();
    assert_eq!(replayed.cards(), listed.cards());
    assert_eq!(replayed.environment(), Some("CUDA_DEVICE_ORDER=PCI_BUS_ID"));

    let in_cudas_order = plan(decoder(MIB, 4, MIB), typed);
    assert_eq!(in_cudas_order.environment(), None);
    let replayed = Planner::new(&model, listed.clone()).replay(&in_cudas_order);
    assert_eq!(replayed.unwrap().cards(), listed.cards());
}
